"""Where in replay each effect happened, so that the frames which led to a rare one are replayed often."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.random import split
from hrl_jax.core.tables import materialized, read, scale_to_index
from hrl_jax.parts.replay import Replay

_KEPT = 256  # occurrences of each effect
_MEAN_LEAD = 6.0  # frames from a replayed one to the effect


class Events(NamedTuple):
    """The latest occurrences of each kind of event.

    Attributes:
        frames: [kinds, kept] each one's number in its environment, times the number of those, plus its environment.
        times: [kinds] how many there have been.
    """

    frames: jax.Array
    times: jax.Array

    @classmethod
    def none(cls, kinds: int) -> "Events":
        return cls(jnp.zeros((kinds, _KEPT), jnp.int32), jnp.zeros(kinds, jnp.int32))

    def add(self, happened: jax.Array, numbers: jax.Array) -> "Events":
        """With those that `happened` [env, kinds] in the frames of these `numbers` [env]."""
        envs, kinds = happened.shape
        order = jnp.cumsum(happened, 0, jnp.int32)
        places = jnp.where(happened & (order <= _KEPT), (self.times + order - 1) % _KEPT, _KEPT)
        frames = jnp.broadcast_to((numbers * envs + jnp.arange(envs, dtype=jnp.int32))[:, None], places.shape)
        return Events(self.frames.at[jnp.arange(kinds), places].set(frames, mode="drop"), self.times + order[-1])

    def _oldest(self, replay: Replay, env: jax.Array) -> jax.Array:
        return jnp.maximum(read(replay.added, env) - replay.length, 0)

    def in_replay(self, replay: Replay) -> jax.Array:
        """[kinds] which kinds the `replay` still has an occurrence of."""
        latest = read(self.frames, jnp.arange(len(self.times)), (self.times - 1) % _KEPT)
        number, env = jnp.divmod(latest, len(replay.added))
        return (self.times > 0) & (number >= self._oldest(replay, env))

    def numbers(self, key: jax.Array, replay: Replay, size: int, share: Any) -> tuple[jax.Array, jax.Array]:
        """The environments and numbers of `size` frames. A `share` came just before an event, of each kind equally."""
        uniform_key, key = split(key)
        coin, which, when, lead = jax.random.uniform(key, (4, size), jnp.float32)
        kinds = jnp.cumsum(self.times > 0, dtype=jnp.int32)
        kind = jnp.minimum((kinds <= scale_to_index(which, kinds[-1])[:, None]).sum(1), len(kinds) - 1)
        frames = read(self.frames, kind, scale_to_index(when, jnp.clip(read(self.times, kind), 1, _KEPT)))
        number, env = jnp.divmod(frames, len(replay.added))
        number += jnp.int32(_MEAN_LEAD * jnp.log1p(-lead))
        chosen = (coin < share) & (kinds[-1] > 0) & (number >= self._oldest(replay, env))
        anywhere = replay.numbers(uniform_key, size)
        return materialized((jnp.where(chosen, env, anywhere[0]), jnp.where(chosen, number, anywhere[1])))
