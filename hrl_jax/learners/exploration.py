"""ε-greedy exploration: how ε falls, random actions that last (Dabney, Ostrovski and Barreto 2021), futile ones."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.random import split
from hrl_jax.core.settings import added, as_number, setting
from hrl_jax.core.tables import best, scale_to_index
from hrl_jax.learners.policies import epsilon_greedy
from hrl_jax.parts.arrays import hashed

_LONGEST = 10_000  # frames of one repeated action
_PERSISTENCE = 0.75  # the chance that a walk repeats its last action


def falling(first: Any, last: Any, fraction: Any, progress: Any) -> jax.Array:
    """A straight line from `first` to `last` over a `fraction` of the budget, of which `progress` is spent."""
    return first + jnp.where(progress < fraction, progress / fraction, 1) * jnp.subtract(last, first)


def optional_zeta() -> Any:
    """The field `zeta` of a learner."""
    return added(setting(None, convert=lambda value: as_number("zeta", value, float, 1, 100)))


class Repeat(NamedTuple):
    """A random action, and the frames that it still lasts."""

    action: jax.Array
    left: jax.Array

    @classmethod
    def none(cls) -> "Repeat":
        return cls(jnp.int32(0), jnp.int32(0))


@functools.cache
def _chances_of_ending_by(zeta: float) -> np.ndarray:
    weights = np.arange(1.0, _LONGEST + 1) ** -zeta
    return (weights.cumsum() / weights.sum())[:-1].astype(np.float32)


def explore(
    key: jax.Array, choose: Callable[[jax.Array, Any], jax.Array], epsilon: Any, zeta: Any, repeat: Any, actions: int
) -> tuple[jax.Array, Any]:
    """An action, and the `repeat` after it.

    Args:
        key: for the random numbers.
        choose: from a key and ε to an ε-greedy action.
        epsilon: the chance of a random action.
        zeta: if it is not None, such an action lasts n frames with a probability in proportion to n^−zeta.
        repeat: from the frame before.
        actions: how many there are.
    """
    if zeta is None:
        return choose(key, epsilon), repeat
    greedy_key, coin_key, duration_key = split(key, 3)
    coin, draw = (jax.random.uniform(each, dtype=jnp.float32) for each in (coin_key, duration_key))
    duration = 1 + jnp.searchsorted(_chances_of_ending_by(zeta), draw, "right", method="scan_unrolled")
    begins = (repeat.left == 0) & (coin < epsilon)
    action = jnp.where(begins, scale_to_index(coin / epsilon, actions), repeat.action)
    left = jnp.where(begins, jnp.int32(duration), repeat.left)
    return jnp.where(left > 0, action, choose(greedy_key, 0.0)), Repeat(action, jnp.maximum(left - 1, 0))


def epsilon_z_greedy(key: jax.Array, values: jax.Array, epsilon: Any, zeta: Any, repeat: Any) -> tuple[jax.Array, Any]:
    """`explore`, where the greedy action is the first with the best of the `values`."""
    return explore(key, lambda key, epsilon: epsilon_greedy(key, values, epsilon), epsilon, zeta, repeat, len(values))


class Futile(NamedTuple):
    """The actions that have just left the observation as it was. A greedy policy would repeat one for ever.

    Attributes:
        seen: a hash of the last observation.
        tried: [actions] those that have been taken in it, since it last changed.
        last: the latest action.
    """

    seen: jax.Array
    tried: jax.Array
    last: jax.Array

    @classmethod
    def none(cls, actions: int) -> "Futile":
        return cls(jnp.uint32(0), jnp.zeros(actions, bool), jnp.int32(-1))

    def at(self, entries: jax.Array) -> "Futile":
        """In an observation with these `entries`. Once every action has been tried, all may be again."""
        seen = hashed(entries.view(jnp.uint32))
        return Futile(seen, self.tried & (seen == self.seen) & ~self.tried.all(), self.last)

    def retrying(self, values: jax.Array, lead: float) -> "Futile":
        """With the latest action allowed again, if among the `values` it has such a `lead` over all the others."""
        is_last = jnp.arange(len(values)) == self.last
        return self._replace(
            tried=self.tried & ~(is_last & (values > jnp.where(is_last, -jnp.inf, values).max() + lead))
        )

    def wandering(self, key: jax.Array, causes: jax.Array) -> jax.Array:
        """Values for a walk, which mostly goes straight on, and once stopped tries what `causes` [actions] favours."""
        draws = jax.random.uniform(key, (len(causes) + 1,), jnp.float32)
        straight_on = (jnp.arange(len(causes)) == self.last) & (draws[-1] < _PERSISTENCE)
        return draws[:-1] + straight_on + self.tried.any() * causes / jnp.maximum(causes.max(), 1)

    def choose(self, key: jax.Array, values: jax.Array, epsilon: Any) -> tuple[jax.Array, "Futile"]:
        """An ε-greedy action among the others, and the state after it."""
        draws = jax.random.uniform(key, (len(values) + 1,), jnp.float32)
        action = best(jnp.where(self.tried, -jnp.inf, jnp.where(draws[-1] < epsilon, draws[:-1], values)))[0]
        return action, Futile(self.seen, self.tried | (jnp.arange(len(values)) == action), action)
