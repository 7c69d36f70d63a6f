"""Observations made of small whole numbers, which are stored compactly and expanded only for a network."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces


class Group(NamedTuple):
    """A run of entries, each from 0 to `high`, and how a network sees one. An entry of 0 sets no feature."""

    length: int
    high: int
    seen_as: Literal["one-hot", "count", "number"] = "one-hot"  # a count sets the features up to its own


class Symbols(spaces.Box):
    def __init__(self, *groups: Group) -> None:
        self.groups = groups
        high = np.repeat([group.high for group in groups], [group.length for group in groups])
        super().__init__(0, high, high.shape, jnp.uint8 if high.max() < 256 else jnp.int16)

    def features(self, observation: Any) -> jax.Array:
        """For observations with any leading axes."""
        parts, start = [], 0
        for length, high, seen_as in self.groups:
            entries, levels = (
                observation[..., None, start : start + length],
                np.arange(1, high + 1, dtype=self.dtype)[:, None],
            )
            part = {"one-hot": entries == levels, "count": entries >= levels, "number": entries / high}[seen_as]
            parts.append(part.reshape(*observation.shape[:-1], -1).astype(jnp.float32))
            start += length
        return jnp.concatenate(parts, -1)
