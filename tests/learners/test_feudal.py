import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CORRIDOR, Counter, small, spaces_of

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.learners import Transition

LEARNER, SPACES = small("feudal", horizon=3, unroll=8, num_envs=2, goal_size=4), spaces_of(CORRIDOR)


def batch(seed=0):
    rng = np.random.default_rng(seed)
    cells, ends = rng.integers(10, size=(2, 8, 2)), rng.random((2, 8, 2)) < 0.15
    noise = np.zeros((8, 2, 4), np.float32)
    return Transition(cells[0], cells[0] % 4, np.float32(ends[0]), cells[1], *ends, np.ones((8, 2), bool), noise)


def test_the_lstm_is_dilated_and_goals_pool_its_outputs():
    params, memory = LEARNER.init(seed_key(0), SPACES).network.params, LEARNER.init_memory(SPACES)
    cells, outputs = np.zeros((2, 3, 4))
    for time in range(7):
        percept = LEARNER._perceive(params, jnp.int32(time), SPACES)
        memory, goal, _ = LEARNER._think(params, memory, percept, jnp.zeros(4))
        gates = np.split(percept.to_manager + outputs[time % 3] @ params["manager"], 4)
        enter, forget, _, leave = 1 / (1 + np.exp(-np.array(gates)))
        cells[time % 3] = forget * cells[time % 3] + enter * np.tanh(gates[2])
        outputs[time % 3] = leave * np.tanh(cells[time % 3])
        np.testing.assert_allclose(goal, outputs.sum(0) / np.linalg.norm(outputs.sum(0)), atol=2e-3)


def test_the_intrinsic_reward_matches_a_worked_example():
    goals, places = np.float32([[0, 0], [1, 0], [0.6, 0.8]]), np.float32([[0, 0], [0, 0], [3, 0]])
    memory = LEARNER.init_memory(SPACES)._replace(goals=goals, places=places)
    assert LEARNER._intrinsic_reward(memory, np.float32([3, 4])) == pytest.approx((0 + 0.6 + 0.8) / 3)


@pytest.mark.parametrize("seed", range(3))
def test_changes_of_state_stop_at_the_end_of_an_episode(seed):
    frames, (places, following) = batch(seed), np.float32(np.random.default_rng(seed).normal(size=(2, 8, 2, 4)))
    changes, known = LEARNER._changes(places, following, frames)
    for time, env in np.ndindex(8, 2):
        ends = [t for t in range(time, 8) if frames.terminated[t, env] or frames.truncated[t, env] or t == time + 2]
        assert known[time, env] == bool(ends)
        if ends:
            np.testing.assert_allclose(changes[time, env], following[ends[0], env] - places[time, env])


def test_only_the_transition_gradient_trains_the_goals():
    state = LEARNER.init(seed_key(0), SPACES)
    memory = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), LEARNER.init_memory(SPACES))

    @jax.jit
    def gradient(learner, params, frames):
        return jax.grad(lambda params: learner._loss(params, memory, frames, SPACES)[0])(params)

    params = state.network.params
    params["biases"]["place"] += 1  # of four rectified units, none might be active
    assert np.abs(gradient(LEARNER, params, batch())["to_manager"]).max() > 1e-5
    # Without rewards or values the manager has no advantage, and the worker still has its intrinsic reward.
    unpaid = gradient(LEARNER, params | {"values": 0 * params["values"]}, batch()._replace(reward=0 * batch().reward))
    assert not unpaid["to_manager"].any()
    assert unpaid["embed"].any()
    still = batch()._replace(observation=0 * batch().observation, next_observation=0 * batch().observation)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient(LEARNER, params, still)))


@pytest.mark.slow
def test_it_learns_fourrooms_and_its_goals_come_to_predict_its_changes():
    runs = hrl.sweep(hrl.FeUdal(intrinsic_weight=0.03), "fourrooms-deterministic", seeds=8, frames=150_000, evals=1)
    assert runs.summary("excess_steps")["mean"].item() < 3
    first, later = (runs.episodes.isel(episode=part).sum() for part in (slice(50), slice(1000, None)))
    assert abs(first["goal_cosine"] / first["goals_judged"]) < 0.05 < later["goal_cosine"] / later["goals_judged"]


def test_a_framework_is_refused_with_the_reason(no_compiling):
    with pytest.raises(hrl.InputError, match="feudal's manager sets a new goal in every frame"):
        hrl.sweep("feudal", Counter(), grid={"framework": ["esif"]}, frames=10)
