"""Finding the counters in an observation, such as an inventory's: the numbers whose rises are rare, and last."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.parts.observations import Encoder

_BRIEF, _LASTING = 8, 32  # frames
_MOST_CHANGES = 8  # of a calm frame. More entries change when a view shifts
_SETTLED = 6  # evidence, after which an entry stays a counter however fast it is used


def entries(encoder: Encoder, observation: Any) -> jax.Array:
    """[..., entries] the numbers of an `observation` with any leading axes, through its arrays in order."""
    leading = encoder.leading(observation)
    return jnp.concatenate([jnp.float32(leaf).reshape(*leading, -1) for leaf in jax.tree.leaves(observation)], -1)


def entry_count(encoder: Encoder) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(encoder.example))


def without(encoder: Encoder, observation: Any, hidden: jax.Array) -> Any:
    """The `observation`, with 0 for the entries that are `hidden` [entries]."""
    (leaves, structure), examples = jax.tree.flatten(observation), jax.tree.leaves(encoder.example)
    masks = jnp.split(hidden, np.cumsum([each.size for each in examples])[:-1])
    return jax.tree.unflatten(
        structure,
        [
            jnp.where(mask.reshape(example.shape), jnp.zeros_like(leaf), leaf)
            for mask, example, leaf in zip(masks, examples, leaves, strict=True)
        ],
    )


class CounterFinder(NamedTuple):
    """Weighs the evidence that each entry is a counter, frame by frame.

    A rise after some rest, in a frame in which little else changes, counts 1. So does a rise that lasts. A fall soon
    after a rise counts against it, as does one with no rest in a frame in which much else changes. So one calm rise is
    enough, until there is evidence against it.

    Attributes:
        evidence: [entries] the sum.
        age: [env, entries] the frames since each last changed, or its episode began.
        rose: [env, entries] whether that change was a rise.
    """

    evidence: jax.Array
    age: Any = None
    rose: Any = None

    @classmethod
    def start(cls, encoder: Encoder, num_envs: int) -> "CounterFinder":
        """Before any frame of `num_envs` environments, whose observations the `encoder` knows."""
        shape = (num_envs, entry_count(encoder))
        return cls(jnp.zeros(shape[1], jnp.int32), jnp.zeros(shape, jnp.int8), jnp.zeros(shape, bool))

    @property
    def found(self) -> jax.Array:
        """[entries] which are counters. An observation of one number has none: that number is the whole state."""
        return (self.evidence > 0) & (len(self.evidence) > 1)

    def observe(self, before: jax.Array, after: jax.Array, ended: jax.Array, valid: jax.Array) -> "CounterFinder":
        """With one more frame of each environment.

        Args:
            before, after: [env, entries] of its two observations.
            ended: [env] whether it was an episode's last.
            valid: [env] false where it must change nothing.
        """
        rises, falls, valid = after > before, after < before, valid[:, None]
        changes = rises | falls
        calm, rested = changes.sum(1, keepdims=True) <= _MOST_CHANGES, self.age >= _BRIEF
        lasted = self.rose & ~changes & (self.age == _LASTING) & (self.evidence >= 0)
        # What falls as a counter rises was used to make it, and what falls as something else rises has only moved.
        made, moved = ((rises & each).any(1, keepdims=True) for each in (self.found, ~self.found))
        against = jnp.where(calm, (self.rose & ~rested & ~made) * (1 + moved), 2 * ~rested)
        gain = jnp.where(valid, ((rises & calm & rested) | lasted) - falls * against, 0).sum(0, jnp.int32)
        evidence = jnp.where(self.evidence >= _SETTLED, self.evidence, jnp.maximum(self.evidence + gain, -(2**30)))
        age = jnp.where(changes | ended[:, None], 0, jnp.minimum(self.age + 1, _LASTING + 1))
        rose = jnp.where(changes, rises, self.rose) & ~ended[:, None]
        return CounterFinder(evidence, jnp.where(valid, age, self.age), jnp.where(valid, rose, self.rose))
