import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hrl_jax import parts


def frames(seed):
    """Rewards, values, next values, and 0 for no end, 1 for a true end or 2 for a time limit."""
    rng = np.random.default_rng(seed)
    return *rng.normal(size=(3, 6, 3)).astype(np.float32), rng.choice(3, (6, 3), p=[0.6, 0.2, 0.2])


def n_step(rewards, next_values, end, first, n):
    last = next(t for t in range(first, 6) if end[t] or t == 5 or t == first + n - 1)
    ahead = 0 if end[last] == 1 else next_values[last]
    return sum(0.9 ** (t - first) * rewards[t] for t in range(first, last + 1)) + 0.9 ** (last + 1 - first) * ahead


@given(st.integers(0, 10**6))
def test_advantages_equal_a_plain_loop_for_any_pattern_of_ends(seed):
    reward, values, next_values, end = frames(seed)
    valid, expected = np.arange(18).reshape(6, 3) < 10 + seed % 15, np.zeros((6, 3))
    for first, env in np.ndindex(6, 3):
        for time in itertools.takewhile(lambda time, env=env: valid[time, env], range(first, 6)):
            ahead = 0 if end[time, env] == 1 else next_values[time, env]
            expected[first, env] += 0.72 ** (time - first) * (reward[time, env] + 0.9 * ahead - values[time, env])
            if end[time, env]:
                break
    found = jax.jit(parts.advantages)(reward, values, next_values, end == 1, end == 2, 0.9, 0.8, valid)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 9]))
def test_n_step_returns_equal_their_definition(seed, n):
    rewards, _, next_values, end = frames(seed)
    expected = [[n_step(rewards[:, e], next_values[:, e], end[:, e], t, n) for e in range(3)] for t in range(6)]
    found = jax.jit(parts.n_step_returns, static_argnums=5)(rewards, next_values, end == 1, end == 2, 0.9, n)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(st.integers(0, 10**6), st.floats(0, 1, width=32))
def test_a_lambda_return_is_the_weighted_mean_of_n_step_returns(seed, decay):
    rewards, _, next_values, end = (each[:, 0] for each in frames(seed))
    weights = [*((1 - decay) * decay**n for n in range(6)), decay**6]
    expected = [np.dot(weights, [n_step(rewards, next_values, end, t, n) for n in range(1, 8)]) for t in range(6)]
    found = jax.jit(parts.lambda_returns)(rewards, next_values, end == 1, end == 2, 0.9, decay)
    np.testing.assert_allclose(found, expected, atol=1e-5)
