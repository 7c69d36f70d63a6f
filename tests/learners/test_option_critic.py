import jax
import numpy as np
import pytest
from helpers import CORRIDOR, FRAMEWORKS, update_once
from scipy.special import expit

import hrl_jax as hrl
from hrl_jax.learners.options.levels import OptionTables

LEARNER = hrl.OptionCritic(num_options=2, discount=0.5, temperature=1)
FRAME = {"observation": 0, "action": 1, "reward": 1.0, "next_observation": 1, "extras": 0}


def tables():
    """In state 1 the root prefers option 1, and option 0 ends with probability 1/4."""
    return OptionTables(
        high=np.float32([[1, 0], [2, 6]]),
        low=np.float32([[2, 0], [8, 4]]),
        action_value=np.float32([[[0, 3], [0, 0]], [[0, 0], [0, 0]]]),
        preference=np.zeros((2, 2, 2), np.float32),
        termination=np.float32([[0, 0], [np.log(1 / 3), 0]]),
    )


def assert_tables(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), actual, expected)


# The root's SME target is 1 + (6/4 + 2·3/4)/2 = 2.5, and its ME target 1 + 6/2 = 4.
@pytest.mark.parametrize(
    ("framework", "episodes", "high", "options_learn"),
    [
        ("baseline", 900, 1 + 0.5 * 1.5, True),
        ("esif", 900, 1 + 0.5 * 1.5, True),
        ("psif-2s", 499, 1 + 0.5 * 1.5, True),
        ("psif-2s", 500, 1 + 0.2 * 3, False),
        ("psif-1s", 0, 1 + 0.2 * 3, True),
    ],
)
def test_one_update_matches_a_worked_example(framework, episodes, high, options_learn):
    expected = tables()
    expected.high[0, 0] = high
    if options_learn:
        # The options' target is 1 + (4/4 + 8·3/4)/2 = 4.5, and the advantage then 3.75 − 3.25.
        expected.low[0, 0], expected.action_value[0, 0, 1] = 3.25, 3.75
        expected.preference[0, 0] = 0.25 * 0.5 * np.array([-0.5, 0.5])
        expected.termination[1, 0] -= 0.25 * (1 / 4) * (3 / 4) * (8 - 4)
    assert_tables(update_once(LEARNER, tables(), CORRIDOR, framework, episodes, **FRAME), expected)


def test_a_self_transition_with_a_switch_uses_the_values_from_before():
    expected = tables()
    expected.high[1, 0], expected.low[1, 0], expected.action_value[1, 0, 1] = 2.25, 6.25, 2.25
    expected.preference[1, 0] = 0.25 * (2.25 - 6.25) * np.array([-0.5, 0.5])
    expected.termination[1, 0] -= 0.25 * (1 / 4) * (3 / 4) * (8 - 4)
    assert_tables(update_once(LEARNER, tables(), CORRIDOR, **FRAME | {"observation": 1}), expected)


def test_only_the_termination_of_the_next_state_moves_and_by_its_gradient():
    before = tables()._replace(high=np.float32([[0, 1], [0, 1]]), low=np.float32([[0, 5], [8, 4]]))
    change = update_once(LEARNER, before, CORRIDOR, **FRAME).termination - before.termination

    def arriving(logit):
        return expit(logit) * 4 + (1 - expit(logit)) * 8

    slope = (arriving(np.log(1 / 3) + 1e-5) - arriving(np.log(1 / 3) - 1e-5)) / 2e-5
    np.testing.assert_allclose(change, [[0, 0], [0.25 * slope, 0]], rtol=1e-5)


@pytest.mark.slow
def test_learning_agrees_with_an_independent_implementation():
    """The reference is scalar C with another generator: means of 2,000 seeds, with errors up to 0.23."""
    reference = [  # training in the last 100 episodes, deployed under SME, deployed under ME
        [[25.3, 23.8, 22.7], [25.3, 23.8, 22.7], [22.4, 23.0, 20.4], [23.4, 21.7, 19.6]],
        [[24.5, 22.3, 21.3], [24.5, 22.3, 21.3], [21.9, 21.6, 19.5], [22.7, 20.4, 18.5]],
    ]
    grid = {"num_options": [4, 8], "framework": FRAMEWORKS}
    runs = hrl.sweep(hrl.OptionCritic(), hrl.envs.FourRooms(), grid=grid, seeds=1000, episodes=1000, evals=1)
    scores = np.stack([runs.scores("steps", mode=mode) for mode in ("training", "sme", "me")], -1).reshape(
        1000, 2, 4, 3
    )
    error = scores.std(0) * np.sqrt(1 / 1000 + 1 / 2000)
    assert (np.abs(scores.mean(0) - reference) < 3 * error + 0.05).all()
    assert runs.summary("steps").loc[4, "mean"].is_monotonic_decreasing
