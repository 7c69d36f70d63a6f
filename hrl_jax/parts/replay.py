"""A ring of past transitions, kept in the types that they arrive in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.tables import read


class Replay(NamedTuple):
    rows: Any  # [capacity, ...]
    added: jax.Array

    @classmethod
    def empty(cls, example: Any, capacity: int) -> "Replay":
        return cls(jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), example), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    def add(self, batch: Any, valid: jax.Array) -> "Replay":
        """Adds the valid rows. The rest are dropped: choosing between buffers would copy one."""
        places = jnp.where(valid, (self.added + jnp.cumsum(valid, dtype=jnp.int32) - 1) % self.capacity, self.capacity)

        def written(table: jax.Array, new: jax.Array) -> jax.Array:
            return table.at[places].set(new.astype(table.dtype), mode="drop", wrap_negative_indices=False)

        return Replay(jax.tree.map(written, self.rows, batch), self.added + valid.sum(dtype=jnp.int32))

    def row(self, number: jax.Array) -> Any:
        """What was added as this number, counting from 0, if it is still kept."""
        return jax.tree.map(lambda table: read(table, number % self.capacity), self.rows)

    def sample(self, key: jax.Array, size: int) -> Any:
        return self.row(jax.random.randint(key, (size,), 0, jnp.minimum(self.added, self.capacity), jnp.int32))
