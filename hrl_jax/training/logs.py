"""The metrics of a learner's updates, averaged on the device over each stretch of the budget."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.errors import InputError
from hrl_jax.core.tables import write

COUNTS = ("frames", "episodes", "updates")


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

    sums: dict[str, jax.Array]
    opened: jax.Array  # the updates before the open one
    closed: jax.Array  # how many have been, ever
    means: Any  # [logs, metrics], in the order of their names
    counts: Any  # [logs, COUNTS] at the end of each

    @classmethod
    def empty(cls, names: list[str], logs: int) -> "Log":
        sums, zero = dict.fromkeys(names, jnp.float32(0)), jnp.int32(0)
        return cls(sums, zero, zero, jnp.zeros((logs, len(names)), jnp.float32), jnp.zeros((logs, 3), jnp.int32))

    def add(self, metrics: dict[str, jax.Array], active: jax.Array) -> "Log":
        return self._replace(
            sums={name: total + jnp.where(active, metrics[name], 0) for name, total in self.sums.items()}
        )

    def close(self, due: jax.Array, frames: jax.Array, episodes: jax.Array, updates: jax.Array) -> "Log":
        """Begins a new log if one is `due`. Until then the open one stands in the next free row."""
        due, row = due & (updates > self.opened), (self.closed % len(self.means),)
        means = jnp.stack([self.sums[name] for name in sorted(self.sums)]) / (updates - self.opened)
        tables = write([self.means, self.counts], [(row, means), (row, jnp.stack([frames, episodes, updates]))])
        sums = {name: jnp.where(due, 0, total) for name, total in self.sums.items()}
        return Log(sums, jnp.where(due, updates, self.opened), self.closed + due, *tables)
