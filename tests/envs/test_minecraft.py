import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import slow
from PIL import Image
from scipy import stats

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.envs import Minecraft
from hrl_jax.envs.spec import still_holds

TABLE_1 = {
    "get-wood": 80.77,
    "build-plank": 438.70,
    "build-bridge": 494.23,
    "build-bed": 830.36,
    "get-gold": 1539.17,
    "get-gem": 1721.10,
}
TASK = 'goal = "sword"\nresources = { wood = 2, iron = 3 }\n'
TASK += 'workshops = [["wood -> hilt"], ["hilt + iron + iron -> sword"]]\n'


def after(env, state, action):
    """The rules in plain Python, on (cells, position, facing, inventory)."""
    (cells, position, facing, inventory), rules = state, env.rules
    held, facing = (
        collections.Counter(dict(zip(rules.items, inventory, strict=True))),
        facing if action == 4 else action,
    )
    ahead = position + [-env.size, env.size, -1, 1][facing]
    kind, emptied = rules.kinds[cells[ahead]], (*cells[:ahead], 0, *cells[ahead + 1 :])
    if action < 4:
        position = ahead if kind == "empty" else position
    elif kind.startswith("workshop"):
        for inputs, output, _ in rules.workshops[int(kind.split()[1])]:
            if collections.Counter(inputs) <= held:
                held.subtract(inputs)
                held[output] += 1
    elif kind in rules.items:
        cells, held[kind] = emptied, held[kind] + 1
    elif rules.barrier and kind == rules.barrier.name and held[rules.barrier.tool]:
        cells = emptied
        held[rules.barrier.tool] -= rules.barrier.consumed
    return cells, position, facing, tuple(held[item] for item in rules.items)


def plain(state):
    return tuple(state.cells.tolist()), int(state.position), int(state.facing), tuple(state.inventory.tolist())


def shortest(env, start):
    layer, seen, goal = {start}, {start}, env.rules.items.index(env.task.goal)
    for length in range(1, 200):
        layer = {after(env, state, action) for state in layer for action in range(5)} - seen
        if any(state[3][goal] for state in layer):
            return length
        seen |= layer
    return None


def resets(env, count, params=None):
    states = jax.device_get(
        jax.jit(jax.vmap(env.reset_env, (0, None)))(jax.random.split(seed_key(0), count), params or env.default_params)[
            1
        ]
    )
    return states, [jax.tree.map(lambda leaf, n=n: leaf[n], states) for n in range(count)]


@pytest.mark.parametrize("task", [task if task in ("build-bed", "get-gold") else slow(task) for task in TABLE_1])
@pytest.mark.medium
def test_a_random_agent_takes_as_long_as_in_the_paper(task):
    env = Minecraft(task=task, fixed_map=False)
    runs = hrl.sweep("random", env, seeds=64, episodes=160, evals=0)
    assert runs.episodes["steps"].mean() == pytest.approx(TABLE_1[task], rel=0.1 if task == "get-gem" else 0.05)
    assert runs.episodes["success"].all()
    times = np.stack([runs.episodes[f"time_{name}"] for name in env.task.subgoals])
    assert len(times) == list(TABLE_1).index(task) + 1
    assert (times[:-1] < times[-1]).all()
    np.testing.assert_array_equal(times[-1], runs.episodes["steps"])
    np.testing.assert_allclose(runs.episodes["return"], 1 - runs.episodes["steps"] / 20_000, atol=1e-4)


def test_the_map_of_figure_5_takes_20_actions():
    env = hrl.envs.make("minecraft-figure5")
    (state,) = resets(env, 1)[1]
    assert shortest(env, plain(state)) == 20
    assert env.render(state).splitlines()[7] == "# . ^ 2 . . . . . #"


@pytest.mark.parametrize(
    "env",
    [
        Minecraft(task="get-gold", size=7, destructive=True),
        Minecraft(size=7, resource_count=2, distractors=2, encoding="egocentric"),
    ],
    ids=["destructive", "distractors"],
)
def test_steps_follow_the_rules_and_observations_are_markov(env):
    env = env.replace(fixed_map=False)
    params, actions = env.default_params, np.random.default_rng(0).integers(5, size=(24, 1200))

    def frame(state, action):
        observation, state, *_ = env.step_env(seed_key(0), state, action, params)
        return state, (observation, state)

    firsts, listed = resets(env, 24)
    observations, states = jax.device_get(
        jax.vmap(lambda first, row: jax.lax.scan(frame, first, row)[1])(firsts, actions)
    )
    seen = {}
    for run, first in enumerate(listed):
        state = plain(first)
        for time, action in enumerate(actions[run]):
            state = after(env, state, action)
            assert state == (
                tuple(states.cells[run, time]),
                states.position[run, time],
                states.facing[run, time],
                tuple(states.inventory[run, time]),
            )
            assert seen.setdefault(observations[run, time].tobytes(), state) == state
    # One observation for each state, so neither the time nor the subgoals show in it.
    assert len(set(seen.values())) == len(seen)
    assert states.inventory.any((0, 1)).all()
    features = env.observation_space().features(np.frombuffer(b"".join(seen), np.uint8).reshape(len(seen), -1))
    assert len(np.unique(features, axis=0)) == len(seen)


def test_even_crowded_maps_can_be_solved_from_their_start():
    env = Minecraft(size=6, resource_count=1, fixed_map=False)
    assert all(shortest(env, plain(state)) for state in resets(env, 300)[1])


def test_maps_have_the_stated_objects_and_are_fixed_for_each_seed():
    env = Minecraft(task="get-gold", size=12, resource_count=3, distractors=5, destructive=True)
    states, _ = resets(env, 200)
    counts = dict(zip(env.rules.kinds, np.bincount(states.cells[0]), strict=True))
    assert counts.items() >= {"boundary": 44, "wood": 3, "iron": 3, "flower": 5, "workshop 2": 1, "gold": 1}.items()
    assert counts["water"] in (3, 5)
    assert len(np.unique(states.cells, axis=0)) == 1
    assert len(np.unique(states.position)) > 50
    other, _ = resets(env, 200, env.episode_params(seed_key(1), env.default_params, 0))
    assert (other.cells != states.cells).any()


def test_a_prepared_map_is_the_seeds_own_and_a_subclass_keeps_its_rule_for_maps():
    class NewMaps(Minecraft):
        def episode_params(self, key, params, episode):
            return params.replace(map_seed=episode)

    env, key = Minecraft(task="get-gold"), seed_key(3)
    plain, prepared = env.episode_params(key, env.default_params, 0), env.prepared_params(key, env.default_params)
    jax.tree.map(np.testing.assert_array_equal, resets(env, 20, plain), resets(env, 20, prepared))
    assert not still_holds(NewMaps(), "prepared_params")


def test_starts_are_uniform_over_the_empty_cells():
    states, _ = resets(Minecraft(task="get-wood", size=6), 3000)
    counts, empty = np.bincount(states.position, minlength=36), states.cells[0] == 0
    assert not counts[~empty].any()
    assert stats.chisquare(counts[empty]).pvalue > 0.001


@pytest.mark.parametrize(("action", "reached"), [(4, True), (0, False)])
def test_only_the_goal_is_a_true_end_on_the_last_step(action, reached):
    env = Minecraft(task="get-wood", size=6, max_steps=1)
    (state,), params = resets(env, 1)[1], env.default_params
    cells = np.where(np.arange(36) == state.position - 6, env.rules.kinds.index("wood"), state.cells).astype(np.int8)
    _, state, _, terminated, _ = jax.jit(env.step_env)(seed_key(0), state.replace(cells=cells), action, params)
    assert terminated == reached
    assert env.is_truncated(state, params)


def test_a_slip_replaces_the_action_with_a_random_one():
    env = hrl.envs.make("minecraft-figure5").replace(slip=0.5)
    (state,) = resets(env, 1)[1]
    facings = jax.vmap(lambda key: env.step_env(key, state, 1, env.default_params)[1].facing)(
        jax.random.split(seed_key(0), 20_000)
    )
    np.testing.assert_allclose(jnp.bincount(facings) / 20_000, [0.2, 0.6, 0.1, 0.1], atol=0.015)


@pytest.mark.slow
def test_a_task_of_ones_own_trains_and_is_watched_from_its_folder(tmp_path):
    (tmp_path / "sword.toml").write_bytes(("\ufeff" + TASK.upper() + "size = 6").replace("\n", "\r\n").encode())
    env = hrl.envs.make(tmp_path / "sword.toml")
    assert env.task.subgoals == ["wood", "hilt", "iron", "sword"]
    hrl.sweep("random", env, seeds=2, episodes=2, evals=1, out=tmp_path / "runs")
    (tmp_path / "sword.toml").unlink()
    runs = hrl.load(tmp_path / "runs")
    assert runs.agent().env == env
    assert (runs.evals["time_sword"] == runs.evals["steps"]).all()
    with Image.open(hrl.analysis.animate(runs.agent(), tmp_path / "agent.gif", frames=3)) as animation:
        assert animation.n_frames == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TASK.replace("iron = 3", "iron = 1"), "cannot be completed: its resources and recipes can never make 'sword'"),
        (TASK.replace('"hilt + ', '"hlit + '), "nothing provides 'hlit'; did you mean 'hilt'"),
        (
            TASK.replace('["wood -> hilt"]', '["wood -> ash", "wood -> hilt"]').replace("wood = 2", "wood = 1"),
            "can never make",
        ),
        (TASK.replace("wood -> hilt", "wood = hilt"), "a recipe is written as"),
        (TASK + "resource_count = 1", "can never make"),
        (TASK + "resource_count = 50", "do not fit a map of size 10; use size 13"),
        (TASK + 'barrier = { name = "moat", tool = "hilt" }', "need names of their own"),
        (TASK.replace("workshops", "workshop"), "did you mean 'workshops'"),
        ('task = "get-jem"', "did you mean 'get-gem'"),
        ('task = "get-wood"\nlayout = """\n1 1 1 1\n1 0 1 1\n1 1 2 1\n1 1 1 1"""', "walled in"),
    ],
)
def test_a_task_that_cannot_be_completed_is_refused(text, message, tmp_path):
    (tmp_path / "task.toml").write_text(text)
    with pytest.raises(hrl.InputError, match=message):
        hrl.envs.make(tmp_path / "task.toml")
