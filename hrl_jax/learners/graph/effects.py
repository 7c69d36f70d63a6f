"""Effects: a counter rises, or it is spent, which is to fall while no counter rises."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.parts.counters import CounterFinder


class Effects(NamedTuple):
    """The effects that have been seen, each in a slot of its own. A counter is known by the slot of its rise.

    Attributes:
        entry: [slots] the counter's place among the observation's numbers, or -1 in a free slot.
        spends: [slots] whether the effect is its being spent.
    """

    entry: jax.Array
    spends: jax.Array

    @classmethod
    def none(cls, slots: int) -> "Effects":
        return cls(jnp.full(slots, -1, jnp.int32), jnp.zeros(slots, bool))

    @property
    def known(self) -> jax.Array:
        return self.entry >= 0

    @property
    def counters(self) -> jax.Array:
        return self.known & ~self.spends

    def among(self, size: int, slots: jax.Array) -> jax.Array:
        """[size] which of an observation's numbers belong to the `slots`, a mask."""
        return jnp.zeros(size, bool).at[jnp.where(slots, self.entry, size)].set(True, mode="drop")

    def read(self, entries: jax.Array) -> jax.Array:
        """[..., slots] the amount of each slot's counter, from an observation's `entries`."""
        return jnp.where(self.known, entries.at[..., jnp.maximum(self.entry, 0)].get(mode="promise_in_bounds"), 0)

    def spent(self, before: jax.Array, after: jax.Array) -> jax.Array:
        """[..., slots] how much of each counter a frame spent, from the amounts around it."""
        return jnp.maximum(before - after, 0) * ~(after > before).any(-1, keepdims=True)

    def happened(self, before: jax.Array, after: jax.Array) -> jax.Array:
        """[..., slots] the effects of a frame, from the amounts around it."""
        return jnp.where(self.spends, self.spent(before, after) > 0, after > before)

    def updated(self, finder: CounterFinder, before: jax.Array, after: jax.Array) -> "Effects":
        """Without the effects of what is no longer a counter, and with any new ones for which there is room.

        Args:
            finder: once it has seen the frame.
            before, after: [env, entries] around a frame.
        """
        # What may yet prove to be a counter is enough to account for a fall.
        counters = finder.found
        rises, falls = (finder.evidence >= 0) & (after > before), counters & (after < before)
        wanted = jnp.stack([counters, (falls & ~rises.any(1, keepdims=True)).any(0)]).ravel()
        size, kept = len(counters), self.known & counters[self.entry]
        codes = jnp.where(kept, self.entry + size * self.spends, -1)

        def admit(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            codes, missing = carry
            return codes.at[codes.argmin()].set(jnp.int32(missing.argmax())), missing.at[missing.argmax()].set(False)

        missing = wanted.at[jnp.where(kept, codes, 2 * size)].set(False, mode="drop")
        codes, _ = lax.while_loop(lambda carry: (carry[0] < 0).any() & carry[1].any(), admit, (codes, missing))
        return Effects(jnp.where(codes >= size, codes - size, codes), codes >= size)
