"""The metrics of a learner's updates, averaged on the device over each stretch of the budget."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.tables import write

COUNTS = ("frames", "episodes", "updates")
FRAMES_PER_SUM = 2**13


def as_metrics(returned: Any, learner: str) -> dict[str, jax.Array]:
    """What `update` gave beside the state, as float scalars by name."""
    metrics = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    for name, value in metrics.items():
        if not isinstance(name, str) or not name or "/" in name or name in (*COUNTS, "seed", "log"):
            raise InputError(f"{learner}'s update has a metric called {name!r}, which results cannot use; rename it")
        if not jax.tree_util.all_leaves([value]) or isinstance(value, str) or jnp.shape(value):
            found = jax.tree.map(jnp.shape, value)
            raise InputError(f"{learner}'s update must give one number for {name}, not {found}; take a mean")
    return {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}


def is_finite(metrics: dict[str, jax.Array]) -> jax.Array:
    """Of the loss, or of all the metrics if none has that name."""
    return jnp.isfinite(metrics.get("loss", sum(metrics.values())))


class Log(NamedTuple):
    """The sums of the open log, and a ring of the closed ones, which the host empties after every call."""

    sums: dict[str, jax.Array]  # of the latest frames: one float32 sum of millions would lose its precision
    earlier: dict[str, jax.Array]  # of the rest of the open log
    opened: jax.Array  # the updates before the open log
    closed: jax.Array  # how many have been, ever
    ring: Any  # int32 [logs, COUNTS + metrics]: the counts at a log's end, then the bits of its means, by name

    @classmethod
    def empty(cls, names: list[str], logs: int) -> "Log":
        sums, zero = dict.fromkeys(names, jnp.float32(0)), jnp.int32(0)
        # The open log stands in the next free row. A power of two makes finding that cheap.
        return cls(sums, sums, zero, zero, jnp.zeros((2 ** logs.bit_length(), len(COUNTS) + len(names)), jnp.int32))

    def add(self, metrics: dict[str, jax.Array], active: jax.Array) -> "Log":
        sums = {name: total + jnp.where(active, metrics[name], 0) for name, total in self.sums.items()}
        return self._replace(sums=sums)

    def settle(self, full: jax.Array, due: jax.Array, frames: Any, episodes: Any, updates: Any) -> "Log":
        """Sets the latest sums aside if they are `full`, and begins a new log if one is `due`."""
        due, totals = due & (updates > self.opened), jax.tree.map(jnp.add, self.earlier, self.sums)
        means = [lax.bitcast_convert_type(totals[name] / (updates - self.opened), jnp.int32) for name in sorted(totals)]
        (ring,) = write(
            [self.ring], [((self.closed & len(self.ring) - 1,), jnp.stack([frames, episodes, updates, *means]))]
        )
        sums = {name: jnp.where(full | due, 0, total) for name, total in self.sums.items()}
        earlier = {name: jnp.where(due, 0, jnp.where(full, totals[name], old)) for name, old in self.earlier.items()}
        return Log(sums, earlier, jnp.where(due, updates, self.opened), self.closed + due, ring)
