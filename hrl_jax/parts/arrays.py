"""Small operations on batches that losses share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def batched_index(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[n, index[n]]` for each n. A mask, because the gradient of a gather is a slow scatter."""
    mask = jax.nn.one_hot(index, table.shape[index.ndim], dtype=table.dtype)
    return (table * mask.reshape(mask.shape + (1,) * (table.ndim - mask.ndim))).sum(index.ndim)


def masked_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The mean of the `values` that are `valid`, or 0 if none is."""
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def masked_means(valid: jax.Array, **values: Any) -> dict[str, jax.Array]:
    """The `masked_mean` of each of `values` over the `valid` entries, by name, in one pass."""
    sums = jnp.where(valid, jnp.stack([jnp.float32(each) for each in values.values()]), 0).reshape(len(values), -1)
    return dict(zip(values, sums.sum(1) / jnp.maximum(valid.sum(), 1), strict=True))


def prefixed(prefix: str, metrics: dict[str, Any]) -> dict[str, Any]:
    """The `metrics` of one of a learner's networks, with `prefix` before each name."""
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def hashed(words: jax.Array) -> jax.Array:
    """One number for a vector of 32-bit words, each mixed with its place by MurmurHash3's finaliser."""

    def mixed(x: jax.Array) -> jax.Array:
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            x = (x ^ x >> shift) * np.uint32(factor)
        return x

    return mixed(words + mixed(jnp.arange(1, len(words) + 1, dtype=jnp.uint32))).sum(dtype=jnp.uint32)
