import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import slow
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.envs import AntMaze, PointMaze
from hrl_jax.envs.robots.arena import CLEARANCE

U = "#####\n#G..#\n###.#\n#S..#\n#####"


def starts(env, params, count=5000):
    keys = jax.random.split(seed_key(0), count)
    return jax.device_get(jax.jit(jax.vmap(env.reset_env, (0, None)))(keys, params))


def deployed(env):
    return env.deployment_params(env.default_params)


def touches_a_wall(grid, cell_size, places):
    """From the text alone: whether any corner of the body's square lies off the floor."""
    rows = np.pad(np.array([list(row) for row in grid.splitlines()]), 1, constant_values="#")
    row, column = np.argwhere(rows == "S")[0]
    corners = places[..., None, :2] + (CLEARANCE - 0.02) * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    x, y = np.moveaxis(np.round(corners / cell_size).astype(int), -1, 0)
    return (rows[row - y, column + x] == "#").any(-1)


@pytest.mark.parametrize("name", ["point-umaze", "point-bottleneck", "point-large-maze", slow("ant-umaze")])
def test_it_keeps_the_contract(name):
    assert hrl.envs.check(name) is None


@pytest.mark.parametrize("name", ["point-umaze", "ant-umaze"])
def test_the_u_follows_the_published_protocol(name):
    env = hrl.envs.make(name)
    training, test = (starts(env, params)[0] for params in (env.default_params, deployed(env)))
    assert all(stats.kstest(axis, stats.uniform(-4, 24).cdf).pvalue > 0.001 for axis in training["goal"].T)
    assert (test["goal"] == [0, 16]).all()
    assert 0.09 < np.abs(test["state"][:, :2]).max() <= 0.1
    assert (env.max_steps, env.success_radius) == (500, 5)


def test_goals_and_teleports_cover_the_floor_that_has_a_way_to_the_goal():
    env = PointMaze(grid="S.#.\n#G#.", cell_size=4, teleport=1)
    first, states = starts(env, env.default_params)
    keys, states = jax.random.split(seed_key(1), 5000), states.replace(time=states.time + 9)
    moved = jax.vmap(env.step_env, (0, 0, None, None))(keys, states, np.zeros(2), deployed(env))[0]["state"]
    for places in (first["goal"], np.asarray(moved[:, :2])):
        cells, counts = np.unique(np.round(places / 4), axis=0, return_counts=True)
        assert cells.tolist() == [[0, 0], [1, -1], [1, 0]]
        assert stats.chisquare(counts).pvalue > 0.001
        assert not touches_a_wall(env.grid, 4, places).any()


@pytest.mark.parametrize(
    ("changes", "deploys", "offset", "expected"),
    [
        ({}, False, 0.4, (0, True, True)),
        ({}, True, 0.4, (0, True, True)),
        ({}, True, 0.6, (-1, False, False)),
        ({"success_radius": 5}, False, 0.4, (0, True, True)),
        ({"success_radius": 5}, True, 0.4, (0, False, True)),
        ({"success_radius": 5}, True, 3.5, (-1, False, True)),
        ({"success_radius": 5}, True, 3.6, (-1, False, False)),
        ({"reward": "dense"}, False, 0.25, (-0.25 * 2**0.5, False, True)),
        ({"reward": "dense", "success_radius": 5}, True, 3, (-3 * 2**0.5, False, True)),
    ],
)
def test_a_frames_reward_end_and_success(changes, deploys, offset, expected):
    env = PointMaze(**changes)
    params = deployed(env) if deploys else env.default_params
    state = env.reset_env(seed_key(0), params)[1]
    *_, reward, ended, info = env.step_env(
        seed_key(1), state.replace(goal=state.body[:2] + offset), np.zeros(2), params
    )
    assert (reward, ended, info["success"]) == pytest.approx(expected)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([2.0, 3.3, 100.0]), st.sampled_from([0.1, 1, 30]))
def test_no_step_however_long_enters_or_jumps_a_wall(seed, cell_size, stride):
    rng = np.random.default_rng(seed)
    rows = rng.choice(list("#.."), (7, 9))
    rows[3, 4:6] = "S", "G"
    env = PointMaze(grid="\n".join(map("".join, rows)), cell_size=cell_size)

    def step(place, move):
        return (env.arena.confine(place, place + move, move)[0],) * 2

    moves = np.float32(stride * cell_size * rng.normal(size=(3000, 2)))
    places = np.asarray(jax.lax.scan(step, np.zeros(2, np.float32), moves)[1])
    before, after = places[:-1], places[1:]
    bend, shares = np.stack([after[:, 0], before[:, 1]], 1), np.linspace(0, 1, 9)[:, None, None]
    for begin, end in ((before, bend), (bend, after)):
        assert not touches_a_wall(env.grid, cell_size, begin + shares * (end - begin)).any()
    free = ~touches_a_wall(env.grid, cell_size, before + np.clip(moves[1:], -0.1, 0.1)) & (stride == 0.1)
    assert np.ptp(places[:, 0]) > cell_size
    assert not free.any() or np.isclose(after, before + moves[1:], atol=1e-3).all(1)[free].mean() > 0.5


def test_a_body_slides_along_the_u_to_its_goal():
    env = PointMaze()

    def frame(state, action):
        return (env.step_env(seed_key(0), state, action, deployed(env))[1],) * 2

    actions = np.float32([[1, -1]] * 100 + [[1, 1]] * 100 + [[-1, 1]] * 100)
    places = jax.lax.scan(frame, env.reset_env(seed_key(0), deployed(env))[1], actions)[1].body[99::100, :2]
    low, high = CLEARANCE - 4, 20 - CLEARANCE
    np.testing.assert_allclose(places, [[high, low], [high, high], [low, high]], atol=1e-4)


def test_a_map_reads_as_people_save_it(tmp_path):
    text = 'BASE = "point-umaze"\n\ngrid = """\n  #####  \n\n  #g  #\n  ### #\n  #s..#\n  #####\n"""\n'
    (tmp_path / "maze.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert hrl.envs.make(tmp_path / "maze.toml") == hrl.envs.make("point-umaze")
    assert PointMaze().grid == U


@pytest.mark.parametrize("body", [PointMaze, AntMaze])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"grid": "S#G"}, "cannot be reached from the start"),
        ({"grid": "S..\n.G"}, "row 1 of the grid has 2 cells"),
        ({"grid": "S" + "." * 99 + "G"}, "1 rows of 101 cells; the limit is 100"),
        ({"grid": "S.."}, "no goal"),
        ({"grid": ""}, "at least 2 free cells"),
        ({"grid": "S?G"}, "unknown symbol"),
        ({"cell_size": 1}, "cell_size"),
        ({"reward": "shaped"}, "reward"),
        ({"success_radius": -1}, "success_radius"),
    ],
)
def test_a_bad_maze_is_refused_with_the_cause(body, changes, cause):
    with pytest.raises(hrl.InputError, match=cause):
        body(**changes)


@pytest.mark.parametrize("kind", [AntMaze, hrl.envs.AntFourRooms])
def test_only_an_egocentric_view_is_the_same_at_every_heading(kind):
    state = starts(AntMaze(), AntMaze().default_params, 1)[0]["state"][0] * (np.arange(29) < 15)
    turned = np.concatenate([state[:3], [0.5**0.5, 0, 0, 0.5**0.5], state[7:]])
    for egocentric in (False, True):
        env = kind(egocentric=egocentric)
        views = [
            env.view(each, env.subgoals.project(each).at[:2].add(np.float32(way)), env.subgoals, True)
            for each, way in ((jnp.float32(state), [3, 0]), (jnp.float32(turned), [0, 3]))
        ]
        assert np.allclose(*views, atol=1e-5) == egocentric


def test_a_stored_run_in_a_maze_learns_with_hindsight_and_opens_again(tmp_path):
    env = PointMaze(grid="S.\n#G", cell_size=2, max_steps=50)
    learner = hrl.SAC(hidden=(32, 32), batch_size=64, learning_starts=500)
    hrl.sweep(learner, env, seeds=1, frames=8000, evals=1, eval_episodes=10, out=tmp_path / "run")
    runs = hrl.load(tmp_path / "run")
    assert runs.scores("success").to_numpy().item() > 0.8
    assert (agent := runs.agent()).env == env
    assert agent.learner.hindsight_goals > 0
    assert hrl.analysis.animate(agent, tmp_path / "maze.gif", frames=3).exists()
