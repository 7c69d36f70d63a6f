import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from hrl_jax.core.random import SPLITMIX, permutations, seed_key, split


def test_outputs_are_those_of_the_published_generator():
    key = jax.random.key(1234567, impl=SPLITMIX)
    words = [int(high) << 32 | int(low) for high, low in map(jax.random.key_data, split(key, 3))]
    assert words == [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert jax.random.bits(key, (3,)).tolist() == [word >> 32 for word in words]


def test_streams_are_uniform_and_independent_across_seeds_and_frames():
    def draws(seed):
        return jax.vmap(lambda frame: jax.random.uniform(jax.random.fold_in(seed_key(seed), frame)))(jnp.arange(2048))

    table = np.asarray(jax.vmap(draws)(jnp.arange(512)))
    assert stats.kstest(table.ravel(), "uniform").pvalue > 0.001
    correlations = np.corrcoef(table)[np.triu_indices(512, 1)] * np.sqrt(2048)
    assert abs(correlations.std() - 1) < 0.01
    assert np.abs(correlations).max() < 5.5
    for first, second in ((table[:-1], table[1:]), (table[:, :-1], table[:, 1:]), (table[:-1, 1:], table[1:, :-1])):
        assert stats.chisquare(np.histogram2d(first.ravel(), second.ravel(), 16)[0].ravel()).pvalue > 0.001


def test_every_order_is_as_likely_as_any_other():
    orders = np.asarray(permutations(seed_key(0), 60_000, 5))
    assert (np.sort(orders) == np.arange(5)).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 120
    assert stats.chisquare(counts).pvalue > 0.001
