"""The networks that every deep learner shares."""

import math
import re
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces as gymnax_spaces

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.envs.symbols import Symbols
from hrl_jax.learners.base import Spaces

_MOST_FEATURES = 100_000


def as_widths(widths: Any) -> tuple[int, ...]:
    """Hidden layers from their widths, or from text such as "64:64"."""
    listed = (
        widths.strip("()[] ").replace(",", ":").split(":")
        if isinstance(widths, str)
        else np.atleast_1d(widths).tolist()
    )
    if isinstance(widths, str) and re.search(r",0\d\d", widths):
        raise InputError(f"a comma parts the layers of {widths!r}; write a thousand as 1000")
    if len(listed) > 32:
        raise InputError(f"{len(listed)} hidden layers are too many; the limit is 32")
    return tuple(as_number("a hidden layer's width", width, int, 1, 16_384) for width in listed if width != "")


def _features(space: Any, observation: Any, leading: tuple[int, ...]) -> jax.Array:
    if isinstance(space, gymnax_spaces.Dict):
        parts = [_features(part, observation[name], leading) for name, part in space.spaces.items()]
    elif isinstance(space, gymnax_spaces.Tuple):
        parts = [_features(part, entry, leading) for part, entry in zip(space.spaces, observation, strict=True)]
    elif isinstance(space, gymnax_spaces.Discrete):
        if space.n > _MOST_FEATURES:
            raise InputError(
                f"{space.n:,} discrete observations are too many to encode; the limit is {_MOST_FEATURES:,}"
            )
        parts = [jax.nn.one_hot(observation, space.n)]
    else:
        parts = [space.features(observation)] if isinstance(space, Symbols) else jax.tree.leaves(observation)
    return jnp.concatenate([jnp.asarray(part, jnp.float32).reshape(*leading, -1) for part in parts], -1)


def features(spaces: Spaces, observation: Any) -> jax.Array:
    """Observations, with any leading axes, as flat vectors: one-hot where they are discrete."""
    shape, own = jnp.shape(jax.tree.leaves(observation)[0]), jax.tree.leaves(spaces.example)[0].shape
    return _features(spaces.observation, observation, shape[: len(shape) - len(own)])


def _uniform(bound: float) -> dict[str, Any]:
    def draw(key: jax.Array, shape: Any, dtype: Any) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return {"kernel_init": draw, "bias_init": draw}


class MLP(nn.Module):
    """Weights start as PyTorch's do. With `gain` they are orthogonal, and that is the last layer's scale."""

    LAST_LAYER: ClassVar[str] = "Einsum_0"  # its parameters have a row for each output

    hidden: tuple[int, ...]
    outputs: int
    activation: Literal["tanh", "relu"]
    gain: float | None = None
    last_bound: float | None = None  # of the last layer's uniform weights

    def _initialisers(self, inputs: int, last: bool) -> dict[str, Any]:
        if self.gain is None:
            return _uniform(self.last_bound if last and self.last_bound is not None else inputs**-0.5)
        return {"kernel_init": nn.initializers.orthogonal(self.gain if last else math.sqrt(2))}

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = getattr(nn, self.activation)(nn.Dense(width, **self._initialisers(x.shape[-1], False))(x))
        # With its few outputs as rows, the last layer's gradient fills a CPU's vectors.
        return nn.Einsum((self.outputs, x.shape[-1]), "...i,oi->...o", **self._initialisers(x.shape[-1], True))(x)

    def create(self, key: jax.Array, spaces: Spaces) -> Any:
        """New parameters for an environment's observations."""
        return self.init(key, features(spaces, jax.tree.map(jnp.zeros_like, spaces.example)))


def batched_index(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[n, index[n]]` for each n. A mask, because the gradient of a gather is a slow scatter."""
    mask = jax.nn.one_hot(index, table.shape[index.ndim], dtype=table.dtype)
    return (table * mask.reshape(mask.shape + (1,) * (table.ndim - mask.ndim))).sum(index.ndim)


def masked_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)
