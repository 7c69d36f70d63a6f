"""A ring of past transitions, kept in the types that they arrive in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.tables import read, write


class Replay(NamedTuple):
    """Each slot holds one batch. The slot at `head` is the next to be written, and is never sampled."""

    slots: Any  # [slots, batch, ...]
    head: jax.Array
    filled: jax.Array

    @classmethod
    def empty(cls, example: Any, capacity: int, batch: int) -> "Replay":
        shape = (-(-capacity // batch) + 1, batch)
        return cls(
            jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), example), jnp.int32(0), jnp.int32(0)
        )

    @property
    def shape(self) -> tuple[int, int]:
        return jax.tree.leaves(self.slots)[0].shape[:2]

    def add(self, batch: Any, keep: jax.Array) -> "Replay":
        """Always writes, and moves on only if `keep`: choosing between two buffers would copy one."""
        tables, structure = jax.tree.flatten(self.slots)
        tables = write(tables, [((self.head,), leaf) for leaf in jax.tree.leaves(batch)])
        count = self.shape[0]
        return Replay(
            jax.tree.unflatten(structure, tables),
            (self.head + keep) % count,
            jnp.minimum(self.filled + keep, count - 1),
        )

    def sample(self, key: jax.Array, size: int) -> Any:
        count, batch = self.shape
        age, column = jnp.divmod(
            jax.random.randint(key, (size,), 0, jnp.maximum(self.filled, 1) * batch, jnp.int32), batch
        )
        row = (self.head - 1 - age) % count * batch + column
        return jax.tree.map(lambda table: read(jax.lax.collapse(table, 0, 2), row), self.slots)
