import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import spaces_of

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.envs import GoalEnv, GoalSpace, box
from hrl_jax.learners import Context
from hrl_jax.learners.goals.hiro import likeliest
from hrl_jax.learners.goals.two_levels import Played
from hrl_jax.parts import Frame


class Rail(GoalEnv):
    """A worker sees only how far off its subgoal is."""

    states, actions = box([-100], 100), box([-1], 1)
    goals = GoalSpace(lambda state: state, -100, 100, 0.1, speed=1)

    def begin(self, key, params):
        return jnp.zeros(1), jnp.full(1, 50.0)

    def view(self, state, goal, space, lowest):
        return goal - state


def test_the_correction_matches_a_worked_example():
    """At 0, 1 and 2 a worker took 0.9, 0.7 and 0.2. Today it takes a quarter of the way to its subgoal."""
    actions, places = jnp.float32([[0.9], [0.7], [0.2]]), jnp.float32([[0], [1], [2]])
    candidates = jnp.float32([[8], [3], [3.4], [3.7], [-2]])

    def corrected(valid):
        return likeliest(candidates, actions, np.bool_(valid), lambda subgoal: (subgoal - places) / 4).item()

    # Least squares give the mean of place + 4 × action: 3.6, 3.8 and 2.8.
    assert [corrected(valid) for valid in ([1, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 0])] == pytest.approx(
        [3.4, 3.7, 3, 8]
    )


@pytest.fixture(scope="module")
def played():
    """Five frames of one environment: a subgoal of 8 for three, and one of -4 until the episode ends."""
    learner, spaces = hrl.HIRO(hidden=(), period=3, reach=10, num_envs=1, unroll=5, capacity=8), spaces_of(Rail())
    state = learner.init(seed_key(0), spaces)
    places = np.float32([0, 1, 2, 3, 2, 1])[:, None]
    choice = Played(
        np.tanh(np.float32([3, 2, 1, -7, -6])[:, None] / 4),
        np.float32([8, 8, 8, -4, -4])[:, None],
        np.full((5, 1), 50, np.float32),
        np.int32([0, 1, 2, 0, 1]),
    )
    frames = Frame(places[:-1], choice, np.float32([1, 2, 4, 8, 16]), places[1:], np.arange(5) == 4, np.zeros(5, bool))
    actor = state.worker.pair.actor
    actor = actor._replace(params=jax.tree.map(lambda x: jnp.full_like(x, 0.25 * (x.ndim - 1)), actor.params))
    worker = state.worker._replace(pair=state.worker.pair._replace(actor=actor))
    replay = state.replay.add(jax.tree.map(lambda leaf: leaf[:, None], frames), np.ones((5, 1), bool))
    return (
        learner.replace(manager_discount=0.125, reward_scale=0.1),
        spaces,
        state._replace(worker=worker, replay=replay),
    )


@pytest.mark.parametrize(
    ("settings", "markov", "number", "expected"),
    [
        ({}, False, 1, (50, 0.3, 47, 0.3, False, 0.125)),  # today's worker would do that for the 3 that it achieved
        ({"correction": False}, False, 2, (50, 0.8, 47, 0.3, False, 0.125)),
        ({}, False, 4, (47, -0.7, 49, 1.6, True, 0.25)),  # and this for the -4 that it was given
        ({"correction": False}, True, 1, (49, 0.7, 48, 0.2, False, 0.5)),
    ],
)
def test_the_managers_transition_spans_its_command(played, settings, markov, number, expected):
    learner, spaces, state = played
    learner = learner.replace(**settings)
    batch, discount = learner._managers(learner._levels(spaces), state, markov, seed_key(0), 0, jnp.int32(number))
    assert [each.item() for each in (*batch[:5], discount)] == pytest.approx(expected, abs=1e-5)


def test_the_worker_is_paid_minus_its_distance_and_never_ends(played):
    learner, spaces, state = played
    batch = learner._workers(learner._levels(spaces), state.replay.at(0, 4))
    assert [each.item() for each in (batch.view, batch.next_view, batch.reward, batch.done)] == [-6, -5, -0.5, False]


def test_a_subgoal_stays_in_its_place_for_a_period_unless_execution_is_markov(played):
    learner, spaces, state = played

    def subgoals(mode):
        def frame(memory, place):
            observation = {"state": place, "goal": jnp.full(1, 50.0)}
            memory = learner.act(state, memory, observation, seed_key(0), Context(spaces, False, mode.masks(2))).memory
            return memory, learner.subtask(memory)

        return jax.lax.scan(frame, learner.init_memory(spaces), jnp.arange(7.0)[:, None])[1].ravel()

    fresh = subgoals(hrl.hierarchy.ME)
    assert len(np.unique(fresh)) == 7
    np.testing.assert_array_equal(subgoals(hrl.hierarchy.SME), fresh[np.arange(7) // 3 * 3])


@pytest.mark.slow
def test_it_learns_a_u_that_its_reward_leads_astray_in():
    env = hrl.envs.make("point-umaze").replace(reward="dense")
    assert hrl.sweep("hiro", env, seeds=1, frames=150_000, evals=1, eval_episodes=8).evals["success"].min() == 1
