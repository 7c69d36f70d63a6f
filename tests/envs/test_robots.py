import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import finish, python, slow
from scipy import stats

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.envs.registry import GOAL_ENVS
from hrl_jax.envs.robots.arena import CLEARANCE, FOUR_ROOMS


def resets(env, count=20_000):
    keys = jax.random.split(seed_key(0), count)
    return jax.device_get(jax.jit(jax.vmap(env.reset_env, (0, None)))(keys, env.default_params))


def play(env, actions, params=None):
    """States [frames + 1, episodes, size] under actions [frames, episodes, size], whatever the episodes reach."""
    params, (first, states) = params or env.default_params, resets(env, actions.shape[1])

    def frame(states, inputs):
        observation, states, *_ = jax.vmap(env.step_env, (0, 0, 0, None))(inputs[0], states, inputs[1], params)
        return states, observation["state"]

    later = jax.lax.scan(frame, states, (jax.random.split(seed_key(1), actions.shape[:2]), actions))[1]
    return np.concatenate([first["state"][None], later])


def uniform_actions(env, frames, episodes):
    space = env.action_space()
    return np.float32(np.random.default_rng(0).uniform(space.low, space.high, (frames, episodes, *space.shape)))


def in_a_wall(arena, places):
    depth = arena.walls[:, 2:] + CLEARANCE - np.abs(places[..., None, :2] - arena.walls[:, :2])
    return (depth > 1e-4).all(-1).any(-1) | (np.abs(places[..., :2]) > arena.half_width - CLEARANCE + 1e-4).any(-1)


@pytest.mark.parametrize(
    "name", ["point-fourrooms", "pendulum", slow("ur5"), slow("ant-fourrooms"), slow("brax:hopper")]
)
def test_it_keeps_the_contract(name):
    assert hrl.envs.check(name) is None


@pytest.mark.parametrize("name", GOAL_ENVS)
def test_every_episode_draws_a_start_and_a_goal_by_the_stated_rules(name):
    first = resets(hrl.envs.make(name))[0]
    state, goal = first["state"], first["goal"]
    assert min(len(np.unique(rows, axis=0)) for rows in (state, goal)) > 19_900
    if name.endswith("reacher"):
        assert stats.kstest(goal[:, 0], stats.uniform(-9.5, 19).cdf).pvalue > 0.001
        assert 8 < np.linalg.norm(state[:, :2] - goal[:, :2], axis=1).min() < 8.01
    elif name.endswith("fourrooms"):
        rooms = [(place[:, :2] > 0) @ [1, 2] for place in (state, goal)]
        np.testing.assert_allclose(stats.contingency.crosstab(*rooms).count / 20_000, (1 - np.eye(4)) / 12, atol=0.008)
        assert stats.kstest(np.abs(state[:, 1]), stats.uniform(3, 3.5).cdf).pvalue > 0.001
    elif name == "ur5":
        elbow = 0.089159 - 0.425 * np.sin(goal[:, 1])
        assert 0.15 < (elbow - 0.39225 * np.sin(goal[:, 1] + goal[:, 2])).min() < 0.16
        assert np.abs(state[:, 0]).max() < np.pi / 8 < np.pi / 4 < np.abs(goal[:, 0]).min()
    else:
        assert state[:, 0].max() < np.cos(np.pi / 4) + 1e-6
        assert not resets(hrl.envs.Pendulum(goal_spread=0), 4)[0]["goal"].any()


def test_a_goal_on_the_last_step_terminates_and_idling_is_truncated():
    env = hrl.envs.PointReacher(max_steps=1)
    params, (_, state) = env.default_params, env.reset_env(seed_key(0), env.default_params)
    for offset, arrives in (([0.49, -0.49], True), ([0.51, 0], False)):
        near = state.replace(goal=state.body[:2] + np.float32(offset))
        _, after, reward, terminated, info = env.step_env(seed_key(1), near, np.zeros(2), params)
        assert (reward, terminated, info["success"], env.is_truncated(after, params)) == (
            arrives - 1,
            arrives,
            arrives,
            True,
        )


def test_a_point_never_enters_a_wall_and_gets_through_the_doors():
    env = hrl.envs.PointFourRooms()
    states = play(env, np.sign(uniform_actions(env, 40, 500)).repeat(25, 0))
    assert not in_a_wall(FOUR_ROOMS, states).any()
    assert np.abs(np.diff(states[..., :2], axis=0)).max() < 0.6  # a step, and as much again around a corner
    assert (np.sign(states[0, :, :2]) != np.sign(states[..., :2])).any((0, 2)).mean() > 0.5


@pytest.mark.medium
def test_teleports_happen_only_once_deployed_and_every_tenth_frame():
    env, idle = hrl.envs.PointReacher(teleport=0.1), np.zeros((40, 4000, 2), np.float32)
    assert not np.diff(play(env, idle), axis=0).any()
    moved = np.diff(play(env, idle, env.deployment_params(env.default_params)), axis=0).any(-1).mean(1)
    np.testing.assert_allclose(moved, 0.1 * (np.arange(1, 41) % 10 == 0), atol=0.015)
    runs = hrl.sweep("random", env.replace(max_steps=100), grid={"env.teleport": [0, 1]}, seeds=8, episodes=50, evals=1)
    np.testing.assert_array_equal(*runs.episodes["steps"].values)
    assert runs.main_metric == "success"
    assert runs.summary("success")["mean"].diff().iloc[1] > 0.02


def in_c(model, position, controls, steps):
    import mujoco

    data = mujoco.MjData(model)
    data.qpos[:] = position
    states = []
    for data.ctrl[:] in controls:
        mujoco.mj_step(model, data, steps)
        states.append(np.concatenate([data.qpos, data.qvel]))
    return np.array(states)


def test_the_pendulum_is_mujocos():
    import mujoco

    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint name="j" axis="0 1 0" damping="0.1"/>'
        '<geom pos="0 0 0.5" size="0.05" mass="1"/></body></worldbody><actuator><motor joint="j"/></actuator></mujoco>'
    )
    env = hrl.envs.Pendulum()
    states = play(env, actions := uniform_actions(env, 100, 1))[:, 0]
    angle, speed = in_c(model, np.arctan2(states[0, 1], states[0, 0]), actions[:, 0], 10).T
    np.testing.assert_allclose(states[1:], np.stack([np.cos(angle), np.sin(angle), speed], 1), atol=0.06)


def test_the_arm_has_the_stated_torques_and_rests_on_the_floor():
    import mujoco

    from hrl_jax.envs.robots.physics import ur5_model

    data = mujoco.MjData(model := ur5_model())
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(data.qfrc_bias, [0, -38.1, -5.58], atol=0.03)
    resting = in_c(model, 0, np.zeros((200, 3)), 6)[-1]
    assert 0.05 < 0.089159 - 0.425 * np.sin(resting[1]) < 0.061
    assert in_c(model, [0, -np.pi / 2, 0], [[3, 0, 0]] * 20, 6)[-1, 3] == pytest.approx(1.5, abs=0.02)


@pytest.mark.slow
def test_the_arm_follows_mujoco_in_c():
    from hrl_jax.envs.robots.physics import ur5_model

    states = play(env := hrl.envs.UR5(), actions := uniform_actions(env, 30, 1))[:, 0]
    np.testing.assert_allclose(states[1:, :3], in_c(ur5_model(), states[0, :3], actions[:, 0], 6)[:, :3], atol=0.01)


@pytest.mark.parametrize("physics", ["mjx", slow("spring")])
@pytest.mark.medium
def test_an_ant_walks_upright_within_the_walls(physics):
    from hrl_jax.envs.robots.physics import ant_model

    env = hrl.envs.AntFourRooms(physics=physics)
    states = play(env, actions := uniform_actions(env, 250, 32))
    assert np.isfinite(states).all()
    assert not in_a_wall(FOUR_ROOMS, states).any()
    assert in_a_wall(FOUR_ROOMS, states * 1.001).any()
    assert 0.2 < states[..., 2].min() < states[..., 2].max() < 1.5
    assert 0.03 < np.linalg.norm(np.diff(states[..., :2], axis=0), axis=-1).mean() < 0.2
    if physics == "mjx":
        np.testing.assert_allclose(
            states[1, 0, :15], in_c(ant_model(0.03), states[0, 0, :15], 15 * actions[:1, 0], 10)[0, :15], atol=0.01
        )


def test_an_ants_lowest_level_sees_the_same_at_every_heading():
    env, state = hrl.envs.AntReacher(), np.float32(np.random.default_rng(0).normal(size=29))
    state[3:7], goal = [1, 0, 0, 0], np.float32([3, 1, 0.5, 0.2, -0.4])
    turned, turned_goal = state.copy(), goal.copy()
    turned[3:7] = [0.5**0.5, 0, 0, 0.5**0.5]
    for vector, x in ((turned, 0), (turned, 15), (turned_goal, 0), (turned_goal, 3)):
        vector[x : x + 2] = -vector[x + 1], vector[x]
    views = (env.view(*map(jnp.asarray, pair), env.subgoals, True) for pair in ((state, goal), (turned, turned_goal)))
    np.testing.assert_allclose(*views, atol=1e-5)


def test_brax_environments_run_without_their_wrappers():
    env = hrl.envs.make("Brax:Fast").replace(max_steps=7)
    runs = hrl.sweep("random", env, seeds=2, episodes=3, evals=0)
    assert (runs.episodes["steps"] == 7).all()
    assert runs.main_metric == "return"
    assert hrl.load(runs.path).agent().env == env
    with pytest.raises(hrl.InputError, match="did you mean 'hopper'"):
        hrl.envs.make("brax:hoper")


@pytest.mark.slow
def test_a_brax_state_may_hold_python_numbers():
    episodes = hrl.sweep("random", "brax:inverted_pendulum", seeds=1, episodes=3, evals=0).episodes
    np.testing.assert_array_equal(episodes["return"], episodes["steps"])


@pytest.mark.medium
def test_no_simulator_is_imported_until_one_is_used():
    code = """
import sys, hrl_jax as hrl, hrl_jax.cli
[getattr(hrl, name) for name in hrl.__all__]
hrl.cli.listing.list_names()
assert not {"brax", "mujoco"} & set(sys.modules)
"""
    assert "ant-reacher" in finish(python(code))


def test_a_goal_space_is_checked():
    with pytest.raises(hrl.InputError, match="low below high"):
        hrl.envs.GoalSpace(abs, [0, 1], 1, 0.1)
    with pytest.raises(hrl.InputError, match=r"have \[2, 3, 1, 1\] entries"):
        hrl.envs.GoalSpace(abs, [0, 0], [1, 1, 1], 0.1)


@pytest.mark.parametrize("name", [slow("ant-reacher"), slow("brax:halfcheetah"), "brax:inverted_pendulum"])
def test_physics_keeps_full_precision_on_any_device(name):
    env, key = hrl.envs.make(name), jax.random.key(0)

    def step():
        state = env.reset_env(key, env.default_params)[1]
        return env.step_env(key, state, env.action_space(env.default_params).sample(key), env.default_params)

    precisions = re.findall(r"dot_general\[.*?(precision=\S+|\] )", str(jax.make_jaxpr(step)()), re.S)
    assert set(precisions) == {"precision=(Precision.HIGHEST,"}
