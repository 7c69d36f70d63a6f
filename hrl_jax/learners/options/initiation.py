"""A chain of initiation sets, grown backwards from the goal one option at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.parts.arrays import masked_mean

REFINEMENTS = 2  # successes after which a new set is final
_LEAST_VARIANCE = 1e-3  # so a feature that never varied, such as an item held, must match
_MARGIN = 0.1  # keeps rounding from deciding about the states on a set's edge


class InitiationSets(NamedTuple):
    """An ellipsoid in feature space for each option. Option 0 is the global one, and has none."""

    centre: jax.Array  # [slots, features]
    precision: jax.Array  # [slots, features]
    radius: jax.Array  # [slots] the largest squared distance inside; negative until the option exists

    @classmethod
    def empty(cls, slots: int, features: int) -> "InitiationSets":
        zeros = jnp.zeros((slots, features), jnp.float32)
        return cls(zeros, zeros, jnp.full(slots, -1, jnp.float32))

    def contain(self, point: jax.Array) -> jax.Array:
        """[..., slots] from features [..., features]."""
        # `_distance` multiplied out, which is ten times faster on a CPU. From near the sets, it keeps its precision.
        point, centre = point - self.centre[1], self.centre - self.centre[1]
        weights = jnp.concatenate([self.precision, -2 * self.precision * centre], 1)
        varying = jnp.matmul(jnp.concatenate([point**2, point], -1), weights.T, precision="highest")
        return varying + _distance(0, centre, self.precision) <= self.radius

    def arrived(self, point: jax.Array) -> jax.Array:
        """Whether a state is in each option's target, the set before its own. Option 1's is the goal itself."""
        return jnp.roll(self.contain(point), 1, -1) & (jnp.arange(len(self.radius)) > 1)

    def available(self, point: jax.Array) -> jax.Array:
        return (self.contain(point) & ~self.arrived(point)) | (jnp.arange(len(self.radius)) == 0)


def _distance(point: Any, centre: jax.Array, precision: jax.Array) -> jax.Array:
    return (precision * (point - centre) ** 2).sum(-1)


class GestationBuffer(NamedTuple):
    """The examples of the one option that is being made."""

    slot: jax.Array
    hits: jax.Array
    successes: jax.Array
    positives: jax.Array  # [gestation + REFINEMENTS, trail, features]
    filled: jax.Array  # [gestation + REFINEMENTS, trail]
    negative: jax.Array  # the latest start from which it timed out; NaN if there is none

    @classmethod
    def empty(cls, slot: Any, gestation: int, trail: int, features: int) -> "GestationBuffer":
        rows, zero = (gestation + REFINEMENTS, trail), jnp.int32(0)
        positives, negative = jnp.zeros((*rows, features), jnp.float32), jnp.full(features, jnp.nan, jnp.float32)
        return cls(jnp.int32(slot), zero, zero, positives, jnp.zeros(rows, bool), negative)

    def add(self, states: jax.Array, filled: jax.Array) -> "GestationBuffer":
        row = self.hits + self.successes
        return self._replace(positives=self.positives.at[row].set(states), filled=self.filled.at[row].set(filled))

    def fit(self, sets: InitiationSets, outliers: Any) -> InitiationSets:
        """Leaves out a share of the positives, and the negative too unless that would lose half of them."""
        points, filled = self.positives.reshape(self.filled.size, -1), self.filled.ravel()
        mean = jax.vmap(masked_mean, (1, None))
        centre = points[0] + mean(points - points[0], filled)
        precision = 1 / (mean((points - centre) ** 2, filled) + _LEAST_VARIANCE)
        distances = jnp.where(filled, _distance(points, centre, precision), jnp.nan)
        half, most = jnp.nanquantile(distances, jnp.stack([0.5, 1 - outliers]), method="higher") + _MARGIN
        radius = jnp.fmin(most, jnp.maximum(half, _distance(self.negative, centre, precision) - _MARGIN))
        return jax.tree.map(
            lambda table, row: table.at[self.slot].set(row), sets, InitiationSets(centre, precision, radius)
        )
