"""A policy's distribution over actions: categorical, Gaussian, or one of those for each part of a Tuple or Dict."""

import collections
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.tables import best, sample, softmax
from hrl_jax.envs.actions import ActionRange
from hrl_jax.parts.arrays import batched_index

_FORBIDDEN = -1e9  # the logit of a masked action; minus infinity would make the entropy NaN


class Categorical(NamedTuple):
    """A distribution over numbered choices. `sample` and `mode` are for a single one; the rest take leading axes.

    Attributes:
        logits: [..., choices].
    """

    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        """A choice, drawn with `key`."""
        return sample(key, softmax(self.logits))

    def mode(self) -> jax.Array:
        """The likeliest choice."""
        return best(self.logits)[0]

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The log of the probability of `action`."""
        return batched_index(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> jax.Array:
        """In nats."""
        logs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(logs) * logs).sum(-1)


class _Masked(Categorical):
    def sample(self, key: jax.Array) -> jax.Array:
        drawn = super().sample(key)  # which is the last choice if rounding leaves the others' sum below the draw
        return jnp.where(self.logits[drawn] > _FORBIDDEN, drawn, self.mode())


class Gaussian(NamedTuple):
    """Independent normal coordinates. `sample` is for a single vector; the rest take leading axes.

    Attributes:
        mean: [..., coordinates].
        log_std: the log of each coordinate's standard deviation.
    """

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        """A vector, drawn with `key`."""
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape, jnp.float32)

    def mode(self) -> jax.Array:
        """The mean."""
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The log of the density at `action`."""
        return jax.scipy.stats.norm.logpdf(action, self.mean, jnp.exp(self.log_std)).sum(-1)

    def entropy(self) -> jax.Array:
        """In nats."""
        return jnp.broadcast_to(self.log_std + math.log(2 * math.pi * math.e) / 2, self.mean.shape).sum(-1)


class Joint(NamedTuple):
    """Independent distributions, whose draws together are a tuple."""

    parts: tuple[Categorical | Gaussian, ...]

    def sample(self, key: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(part.sample(key) for part, key in zip(self.parts, split(key, len(self.parts)), strict=True))

    def mode(self) -> tuple[jax.Array, ...]:
        return tuple(part.mode() for part in self.parts)

    def log_prob(self, action: Any) -> Any:
        return sum(part.log_prob(drawn) for part, drawn in zip(self.parts, jax.tree.leaves(action), strict=True))

    def entropy(self) -> Any:
        return sum(part.entropy() for part in self.parts)


Distribution = Categorical | Gaussian | Joint


def _components(space: Any, mask: Any = None) -> list[tuple[Any, Any]]:
    """Each Discrete or Box within a space, with its part of a mask."""
    if isinstance(space, spaces.Discrete | spaces.Box):
        return [(space, mask)]
    if isinstance(space, spaces.Dict) and (mask is None or (isinstance(mask, Mapping) and {*mask} <= {*space.spaces})):
        return [each for name, part in space.spaces.items() for each in _components(part, (mask or {}).get(name))]
    if isinstance(space, spaces.Tuple) and (
        mask is None or (isinstance(mask, tuple) and len(mask) == space.num_spaces)
    ):
        pairs = zip(space.spaces, mask or [None] * space.num_spaces, strict=True)
        return [each for pair in pairs for each in _components(*pair)]
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise InputError(f"action_mask must have the parts of the {type(space).__name__} that is the action space")
    raise InputError(f"a policy needs actions of gymnax's Discrete, Box, Tuple or Dict, not {type(space).__qualname__}")


class PolicyHead(NamedTuple):
    """What a network's outputs mean in an action space: logits for each Discrete part, and means for each Box.

    Attributes:
        space: a Discrete, a Box, or any Tuple or Dict of them.
    """

    space: Any

    @property
    def boxes(self) -> list[Any]:
        """The continuous parts of the space."""
        return [part for part, _ in _components(self.space) if isinstance(part, spaces.Box)]

    @property
    def _sizes(self) -> list[int]:
        parts = (part for part, _ in _components(self.space))
        return [math.prod(part.shape) if isinstance(part, spaces.Box) else int(part.n) for part in parts]

    @property
    def size(self) -> int:
        """The outputs that a policy needs."""
        return sum(self._sizes)

    @property
    def continuous_size(self) -> int:
        """How many of those are means, which each need a standard deviation."""
        return sum(math.prod(box.shape) for box in self.boxes)

    def distribution(self, outputs: jax.Array, log_std: Any = None, mask: Any = None) -> Distribution:
        """The policy.

        Args:
            outputs: [..., size].
            log_std: [continuous_size], if there are continuous parts.
            mask: true for the actions that may be taken: [..., n] for a Discrete, and a tuple or dictionary of
                such arrays for a Tuple or Dict. A part that it leaves out, or gives None, is free.
        """
        parts: list[Any] = []
        pieces = jnp.split(outputs, np.cumsum(self._sizes)[:-1], -1)
        for (space, allowed), piece in zip(_components(self.space, mask), pieces, strict=True):
            if isinstance(space, spaces.Box):
                parts.append(Gaussian(piece, log_std[: piece.shape[-1]]))
                log_std = log_std[piece.shape[-1] :]
            elif allowed is None:
                parts.append(Categorical(piece))
            elif jax.tree.map(jnp.shape, allowed) != piece.shape:
                raise InputError(f"action_mask needs an entry for each of {space.n} actions, not {jnp.shape(allowed)}")
            else:
                parts.append(_Masked(jnp.where(allowed, piece, _FORBIDDEN)))
        return Joint(tuple(parts)) if isinstance(self.space, spaces.Dict | spaces.Tuple) else parts[0]

    def for_env(self, drawn: Any, fitted: bool = True) -> Any:
        """A draw as the environment takes it. Learning uses the one that was not clipped.

        Args:
            drawn: from the `distribution`.
            fitted: whether a Gaussian's −1 and 1 are a Box's bounds. If not, it is only clipped to them.
        """
        draws = iter(jax.tree.leaves(drawn))

        def action(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return collections.OrderedDict((name, action(part)) for name, part in space.spaces.items())
            if isinstance(space, spaces.Tuple):
                return tuple(map(action, space.spaces))
            if isinstance(space, spaces.Discrete):
                return next(draws)
            unit = next(draws).reshape(space.shape)
            return ActionRange.of(space).action(unit) if fitted else jnp.clip(unit, space.low, space.high)

        return action(self.space)
