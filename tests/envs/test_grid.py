import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.envs.finite import as_model

ROOMS = [
    "#############",
    "#     #     #",
    "#     #     #",
    "#           #",
    "#     #     #",
    "#     #     #",
    "## ####     #",
]
ROOMS += ["#     ### ###", "#     #     #", "#     #     #", "#           #", "#     #     #", "#############"]
GRIDS = [name for name in hrl.envs.presets() if isinstance(hrl.envs.make(name), hrl.envs.Grid)]
MAP = 'slip = "1/3"\nmax_steps = 50\ngrid = """\n#####\n#S..#\n#.#G#\n#####\n"""\n'


def dense(model):
    matrix = np.zeros((*model.reward.shape, len(model.start)))
    for branch, column in enumerate(model.successor.T):
        matrix[np.arange(len(column)), :, column] += model.probability[:, :, branch]
    return matrix


def test_fourrooms_has_the_stated_transitions():
    cells = [(r, c) for r, row in enumerate(ROOMS) for c, symbol in enumerate(row) if symbol == " "]
    stated = np.zeros((104, 4, 104))
    for state, (r, c) in enumerate(cells):
        for direction, reached in enumerate([(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)]):
            stated[state, :, cells.index(reached) if reached in cells else state] += np.where(
                np.arange(4) == direction, 2 / 3, 1 / 9
            )
    model = as_model(hrl.envs.FourRooms(slip=1 / 3, goal=(7, 9)))
    np.testing.assert_allclose(dense(model), stated, atol=1e-12)
    np.testing.assert_allclose(model.start, (np.arange(104) != 62) / 103)
    assert np.flatnonzero(model.terminal).tolist() == [62]


@pytest.mark.parametrize("name", GRIDS)
def test_sampling_follows_the_model(name):
    env = hrl.envs.make(name)
    model, params, keys = as_model(env), env.default_params, jax.random.split(seed_key(0), 400_000)
    starts, states = jax.jit(jax.vmap(env.reset_env, (0, None)))(keys, params)
    counts = np.bincount(starts, minlength=len(model.start))
    assert not counts[model.start == 0].any()
    assert counts.max() == len(keys) or stats.chisquare(counts[model.start > 0]).pvalue > 0.001

    cells, actions = np.random.default_rng(0).integers(model.reward.shape, size=(len(keys), 2)).T
    step = jax.jit(jax.vmap(env.step_env, (0, 0, 0, None)))
    reached, _, rewards, ended, _ = step(
        jax.random.split(seed_key(1), len(keys)), states.replace(cell=cells), actions, params
    )
    seen = np.zeros_like(dense(model))
    np.add.at(seen, (cells, actions, reached), 1)
    expected = dense(model) * seen.sum(-1, keepdims=True)
    assert not seen[expected == 0].any()
    freedom = (expected > 0).sum() - model.reward.size
    assert ((seen - expected)[expected > 0] ** 2 / expected[expected > 0]).sum() <= stats.chi2.ppf(0.999, freedom + 1)
    np.testing.assert_array_equal(ended, model.terminal[reached])
    assert rewards.mean() == pytest.approx(model.reward[cells, actions].mean(), abs=3e-4)


@pytest.mark.parametrize("name", GRIDS)
def test_idling_is_truncated_and_types_do_not_drift(name):
    env = hrl.envs.make(name).replace(slip=0, max_steps=3)
    first = env.reset(seed_key(0))
    state = first[1].replace(cell=jnp.int32(1))
    for frame in (1, 2, 3):
        observation, state, _, terminated, truncated, _ = env.step(seed_key(frame), state, 0)
        assert (terminated, truncated) == (False, frame == 3)
    assert jax.tree.map(jax.typeof, (observation, state)) == jax.tree.map(jax.typeof, first)


def test_the_deterministic_preset_allows_15_shortest_paths():
    env = hrl.envs.make("fourrooms-deterministic")
    limits = as_model(env).limit
    assert [limits[env.layout.number[cell]] for cell in ((6, 9), (1, 1))] == [15, 15 * 14]


def test_the_goal_moves_once_for_each_seed_into_the_lower_right_room():
    env = hrl.envs.make("fourrooms-transfer")

    def goals(episode):
        reset = jax.vmap(
            lambda seed: env.reset_env(
                seed_key(seed + 1), env.episode_params(seed_key(seed), env.default_params, episode)
            )[1]
        )
        states = reset(jnp.arange(2000))
        assert (states.cell != states.goal).all()
        return env.layout.cells[states.goal]

    assert (goals(999) == (7, 9)).all()
    assert {tuple(cell) for cell in goals(1000)} == {(r, c) for r in range(8, 12) for c in range(7, 12)}
    np.testing.assert_array_equal(goals(1000), goals(5000))


@pytest.mark.parametrize(
    "saved",
    [
        MAP.replace("\n", "\r\n"),
        "\ufeff" + MAP,
        MAP.replace("slip", "Slip").replace("max_steps", "MAX-STEPS"),
        MAP.lower(),
        MAP.replace("\n", "  \n\n"),
        MAP.replace("\n#", "\n    #").replace("..", "  "),
    ],
)
def test_a_map_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "Map.TOML").write_bytes(saved.encode())
    assert hrl.envs.make(tmp_path / "Map.TOML") == hrl.envs.Grid(
        grid="#####\n#S..#\n#.#G#\n#####", slip=1 / 3, max_steps=50
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAP.replace("G", "."), r"no goal; mark exactly one free cell with G, such as \(2, 3\)"),
        (MAP.replace("S", "G"), "2 goals"),
        (
            MAP.replace("S..", "S.#"),
            r"the goal \(2, 3\) cannot be reached from the start \(1, 1\); the nearest cell that can be is",
        ),
        (MAP.replace("S..", "S.x"), r"unknown symbol 'x' at \(1, 3\)"),
        (MAP.replace("S..", "S."), "row 1 of the grid has 4 cells"),
        (MAP.replace("slip", "slipp"), "did you mean 'slip'"),
        (MAP + "goal = [0, 0]", r"not a free cell; the nearest one is \(1, 1\)"),
        (MAP + "slip", "not valid TOML"),
        (MAP.replace("slip =", "slip =\xa0"), r"not valid TOML.*'slip =\\xa0"),
        ("", "there is no grid"),
    ],
)
def test_a_bad_map_gets_one_line_with_the_cause(tmp_path, text, message):
    (tmp_path / "map.toml").write_text(text, encoding="utf-8")
    with pytest.raises(hrl.InputError, match=message) as caught:
        hrl.envs.make(tmp_path / "map.toml")
    assert "map.toml" in str(caught.value)
    assert "\n" not in str(caught.value)
