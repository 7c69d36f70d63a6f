"""Actions that fit their space, whether its bounds are far from zero, unlike, infinite or whole numbers."""

import collections
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from hrl_jax.core.errors import InputError

# Spaces often write "no bound" as the largest number of their type.
_NO_REAL_BOUND, _NO_WHOLE_BOUND = 1e30, 2**31 - 1


class ActionRange(NamedTuple):
    """A Box in units in which a coordinate's bounds are -1 and 1.

    A coordinate with an infinite bound keeps its own scale. Its 0 lies one unit inside its other bound, if it has one.
    Whole numbers each have an equal part of the range.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    half: np.ndarray  # the width of one unit
    bounded: np.ndarray  # on both sides
    dtype: Any

    @classmethod
    def of(cls, space: spaces.Box) -> "ActionRange":
        low, high = (np.broadcast_to(np.asarray(bound, float), space.shape) for bound in (space.low, space.high))
        if not (low <= high).all():
            raise InputError(f"an action space's low bounds must not be above its high ones, as they are in {space}")
        whole = not jnp.issubdtype(space.dtype, jnp.floating)
        below, above = (np.abs(bound) < (_NO_WHOLE_BOUND if whole else _NO_REAL_BOUND) for bound in (low, high))
        first, last = np.where(below, low, 0), np.where(above, high, 0)
        centre = np.select([below & above, below, above], [(first + last) / 2, first + 1, last - 1], 0)
        half = np.where(below & above, (last - first + whole) / 2, 1)
        arrays = (np.where(below, low, -np.inf), np.where(above, high, np.inf), centre, half)
        low, high, centre, half = (np.asarray(array, np.float32) for array in arrays)
        return cls(low, high, centre, half, below & above, jax.dtypes.canonicalize_dtype(space.dtype))

    @property
    def whole(self) -> bool:
        return not jnp.issubdtype(self.dtype, jnp.floating)

    @property
    def is_unit(self) -> bool:
        """Whether the units are the environment's own."""
        return not self.whole and bool(((self.centre == 0) & (self.half == 1)).all())

    def action(self, unit: jax.Array) -> jax.Array:
        """The action in the space that is nearest to a point in these units."""
        action = self.centre + self.half * unit
        if self.whole:
            return jnp.clip(jnp.round(action), self.low, self.high).astype(self.dtype)
        return jnp.clip(action, self.low, self.high)


def random_action(space: Any, key: jax.Array) -> Any:
    """Uniform over a space, and normal along a coordinate that has an infinite bound."""
    if isinstance(space, spaces.Dict):
        parts = map(random_action, space.spaces.values(), jax.random.split(key, space.num_spaces))
        return collections.OrderedDict(zip(space.spaces, parts, strict=True))
    if isinstance(space, spaces.Tuple):
        return tuple(map(random_action, space.spaces, jax.random.split(key, space.num_spaces)))
    if type(space).sample is not spaces.Box.sample:
        return space.sample(key)
    reach = ActionRange.of(space)
    if reach.bounded.all() and not reach.whole:
        return space.sample(key)
    uniform_key, normal_key = jax.random.split(key)
    uniform = jax.random.uniform(uniform_key, space.shape, jnp.float32, -1, 1)
    return reach.action(jnp.where(reach.bounded, uniform, jax.random.normal(normal_key, space.shape, jnp.float32)))
