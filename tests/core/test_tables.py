import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from hrl_jax.backend.tuning import Backend
from hrl_jax.core.random import seed_key
from hrl_jax.core.tables import best, sample, softmax, write


@given(st.sampled_from([1, 4, 40]).flatmap(lambda size: st.lists(st.integers(-3, 3), min_size=size, max_size=size)))
def test_rows_agree_with_numpy(values):
    row = np.float32(values)
    assert tuple(best(row)) == (row.argmax(), row.max())
    np.testing.assert_allclose(softmax(row), special.softmax(row), rtol=1e-5)


@pytest.mark.parametrize("size", [4, 40])
def test_samples_follow_their_probabilities_and_skip_zeros(size):
    chances = np.random.default_rng(0).dirichlet(np.full(size - 2, 5.0))
    keys = jax.random.split(seed_key(0), 100_000)
    counts = np.bincount(jax.vmap(lambda key: sample(key, np.float32([0, *chances, 0])))(keys), minlength=size)
    assert counts[0] == counts[-1] == 0
    assert stats.chisquare(counts[1:-1], chances * len(keys)).pvalue > 0.001


@pytest.mark.parametrize("tuned", [True, False])
def test_vmapped_writes_change_one_entry_for_each_seed(tuned):
    tables, rows, values = np.zeros((3, 4, 2), np.float32), np.array([2, 0, 2]), np.float32([[1, 2], [3, 4], [5, 6]])
    with Backend(tuple(jax.devices("cpu")), tuned).tracing():
        written = jax.vmap(lambda table, row, value: write([table], [((row,), value)])[0])(tables, rows, values)
    tables[np.arange(3), rows] = values
    np.testing.assert_array_equal(written, tables)
