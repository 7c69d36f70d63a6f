"""Loops with their small arrays packed into one. An accelerator launches a kernel for each array that a turn writes."""

import contextvars
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

PACKING = contextvars.ContextVar("PACKING", default=False)
"""Whether these loops pack anything. The backend sets it while it traces."""

_MOST_PER_EPISODE = 16  # numbers in a small array


class _Packer:
    """For trees like the one that it is made from, which holds so many `episodes`."""

    def __init__(self, tree: Any, episodes: int) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self.small = {
            place: like
            for place, like in enumerate(map(jax.typeof, leaves))
            if like.dtype in (jnp.float32, jnp.int32, jnp.uint32, jnp.bool_)
            and 0 < like.size <= _MOST_PER_EPISODE * episodes
            and not like.weak_type
        }

    def pack(self, tree: Any) -> tuple[Any, list[Any]]:
        leaves = jax.tree.leaves(tree)
        words = [
            leaf.astype(jnp.uint32) if leaf.dtype == bool else lax.bitcast_convert_type(leaf, jnp.uint32)
            for leaf in (jnp.ravel(leaves[place]).astype(like.dtype) for place, like in self.small.items())
        ]
        rest = [None if place in self.small else leaf for place, leaf in enumerate(leaves)]
        return jnp.concatenate(words) if words else None, rest

    def unpack(self, packed: tuple[Any, list[Any]]) -> Any:
        """Also of a stack of packed trees."""
        vector, leaves, end = packed[0], list(packed[1]), 0
        for place, like in self.small.items():
            part = vector[..., end : (end := end + math.prod(like.shape))].reshape((*vector.shape[:-1], *like.shape))
            leaves[place] = part != 0 if like.dtype == bool else lax.bitcast_convert_type(part, like.dtype)
        return jax.tree.unflatten(self.structure, leaves)


def scan(turn: Callable[[Any, Any], tuple[Any, Any]], carry: Any, turns: int, episodes: int) -> tuple[Any, Any]:
    """`lax.scan` of `turn(carry, number)`, whose trees hold so many `episodes`. A single turn needs no loop."""
    if turns == 1:
        carry, output = turn(carry, 0)
        return carry, jax.tree.map(lambda leaf: leaf[None], output)
    numbers = jnp.arange(turns, dtype=jnp.int32)
    if not PACKING.get():
        return lax.scan(turn, carry, numbers)
    packers = [_Packer(carry, episodes)]

    def packed_turn(packed: Any, number: jax.Array) -> tuple[Any, Any]:
        carry, output = turn(packers[0].unpack(packed), number)
        packers.append(_Packer(output, episodes))
        return packers[0].pack(carry), packers[-1].pack(output)

    packed, outputs = lax.scan(packed_turn, packers[0].pack(carry), numbers)
    return packers[0].unpack(packed), packers[-1].unpack(outputs)


def repeat_while(
    going: Callable[[Any], Any] | None,
    turn: Callable[[Any, Any], tuple[Any, Any]],
    carry: tuple[Any, Any],
    stride: int,
    episodes: int,
) -> tuple[Any, Any]:
    """Takes `stride` turns for as long as it is `going`, or just once if that is None.

    The carry is a pair, of which only the first is packed, and is what `going` gets.
    """
    packer = _Packer(carry[0], episodes if PACKING.get() else 0)

    def packed_turn(_: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        small, other = turn(packer.unpack(carry[0]), carry[1])
        return packer.pack(small), other

    def stride_on(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return lax.fori_loop(0, stride, packed_turn, carry) if stride > 1 else packed_turn(0, carry)

    carry = packer.pack(carry[0]), carry[1]
    carry = (
        lax.while_loop(lambda carry: going(packer.unpack(carry[0])), stride_on, carry) if going else stride_on(carry)
    )
    return packer.unpack(carry[0]), carry[1]
