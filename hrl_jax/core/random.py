"""Keys for SplitMix64 (Steele, Lea and Flood 2014), usable with all of `jax.random` but `poisson`.

A tabular frame does so little that JAX's own generators would take most of its time.
A key is a 64-bit state. Its i-th output is both the i-th random word and the state of its i-th child.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

_WORD = np.uint64(32)


def _output(key: jax.Array, index: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The high and low word of output number `index`."""
    with jax.enable_x64(True):
        state = key[0].astype(np.uint64) << _WORD | key[1].astype(np.uint64)
        count = jnp.asarray(index).astype(np.uint64) + np.uint64(1)
        z = state + count * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z = z ^ (z >> np.uint64(31))
        return (z >> _WORD).astype(np.uint32), z.astype(np.uint32)


def _indices(shape: tuple[int, ...]) -> jax.Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: jax.Array, index: ArrayLike) -> jax.Array:
    return jnp.stack(_output(key, index), axis=-1)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    high, low = _output(key, _indices(shape))
    if width == 64:
        return high.astype(np.uint64) << _WORD | low.astype(np.uint64)
    return high.astype(f"uint{width}")


RULES: dict[str, Any] = {
    "seed": lambda seed: jnp.stack([jnp.zeros((), np.uint32), seed.astype(np.uint32)]),
    "split": lambda key, shape: _fold_in(key, _indices(shape)),
    "random_bits": _bits,
    "fold_in": _fold_in,
}
SPLITMIX = define_prng_impl(key_shape=(2,), name="splitmix64", tag="splitmix", **RULES)


def is_key(dtype: Any) -> bool:
    """Whether arrays of this type are random keys, of any generator."""
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def seed_key(seed: ArrayLike) -> jax.Array:
    """The key of a seed: a function of its number alone."""
    return jax.random.fold_in(jax.random.key(0, impl=SPLITMIX), seed)  # type: ignore[arg-type]


def split(key: jax.Array, count: int = 2) -> list[jax.Array]:
    """Like `jax.random.split`, but never builds the array of keys, so the compiler drops unused ones."""
    return [jax.random.fold_in(key, index) for index in range(count)]


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """[count, size] random orders."""
    if size > 2**16:
        return jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, count))
    # Sorting one array, with each index in the low bits of its random word, is several times faster on a CPU.
    low = np.uint32(2 ** (size - 1).bit_length() - 1)
    words = jax.random.bits(key, (count, size), np.uint32) & ~low | _indices((size,))
    return (lax.sort(words, is_stable=False) & low).astype(np.int32)
