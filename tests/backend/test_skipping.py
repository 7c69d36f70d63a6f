import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrl_jax.backend.skipping import only_if, only_where
from hrl_jax.backend.tuning import Backend


@pytest.mark.parametrize("tuned", [True, False])
def test_only_the_wanted_rows_are_made_under_nested_vmaps(tuned):
    made, wanted = [], np.array([[True, False, False], [False, False, True]])

    def make(number):
        jax.debug.callback(made.append, number)
        return jnp.stack([number, -number])

    def one(wanted, number):
        return only_where(wanted, make, number, jnp.zeros(2, jnp.int32))

    with Backend(tuple(jax.devices("cpu")), tuned).tracing():
        rows = jax.jit(jax.vmap(jax.vmap(one), (0, None)))(wanted, jnp.arange(1, 4))
    assert rows[..., 0].tolist() == [[1, 0, 0], [0, 0, 3]]
    jax.effects_barrier()
    assert sorted(made) == ([1, 3] if tuned else [1, 1, 2, 2, 3, 3])


@pytest.mark.parametrize("wanted", [[[False, False], [False, False]], [[False, False], [True, False]]])
def test_work_that_no_row_wants_is_not_done(wanted):
    calls = []

    def one(wanted, number):
        def compute():
            jax.debug.callback(lambda: calls.append(1))
            return -number

        return only_if(wanted, compute, lambda: number)

    numbers = np.arange(1, 5).reshape(2, 2)
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(jax.vmap(one)))(np.array(wanted), numbers), np.where(wanted, -numbers, numbers)
    )
    jax.effects_barrier()
    assert bool(calls) == np.any(wanted)
