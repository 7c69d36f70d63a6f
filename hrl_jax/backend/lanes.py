"""Advancing a block of runs through a fixed number of vector lanes.

A CPU is fastest with as many seeds in flight as its cache holds. Seeds reach a pause at different
frames, so a lane that is done hands its run back and takes the next one from a queue.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.tables import put, take

_EMPTY_BUFFER = 2**18  # numbers: a larger array at the start of a run is most likely replay, with nothing to round


class _Pool(NamedTuple):
    block: Any  # [runs, ...]
    lanes: Any  # [width, ...]
    owners: jax.Array  # [width] the run in each lane
    taken: jax.Array  # how much of the queue has had a lane


def _copy_row(source: Any, row: Any, target: Any, to: Any) -> Any:
    return jax.tree.map(lambda table, value: put(table, (to,), value), target, take(source, row))


def one_by_one(function: Callable[[Any], Any], block: Any) -> Any:
    """`lax.map`, as a loop even for one row. XLA would compile that apart, to code that rounds differently."""
    function = jax.jit(function)
    results = lax.map(function, block)
    if len(jax.tree.leaves(block)[0]) > 1:
        return results
    twice = lax.map(function, jax.tree.map(lambda leaf: leaf.repeat(2, 0), block))
    return jax.tree.map(lambda once, twice: once if once.size > _EMPTY_BUFFER else twice[:1], results, twice)


def run_in_lanes(
    advance: Callable[[Any], Any],
    running: Callable[[Any], jax.Array],
    block: Any,
    queue: jax.Array,
    waiting: jax.Array,
    width: int,
) -> Any:
    """Applies `advance` until no run of the block is `running`. Both take a batch of runs.

    `queue` is an order of all the runs, with the `waiting` ones that have work to do first.
    """
    if width >= len(queue):
        return lax.while_loop(lambda block: running(block).any(), advance, block)

    def has_vacancy(pool: _Pool) -> jax.Array:
        return (pool.taken < waiting) & ~running(pool.lanes).all()

    def swap(pool: _Pool) -> _Pool:
        lane, newcomer = jnp.argmin(running(pool.lanes)), take(queue, pool.taken)
        block = _copy_row(pool.lanes, lane, pool.block, take(pool.owners, lane))
        lanes = _copy_row(block, newcomer, pool.lanes, lane)
        return _Pool(block, lanes, put(pool.owners, (lane,), newcomer), pool.taken + 1)

    def turn(pool: _Pool) -> _Pool:
        return lax.while_loop(has_vacancy, swap, pool._replace(lanes=advance(pool.lanes)))

    empty = jax.tree.map(lambda leaf: jnp.zeros((width, *leaf.shape[1:]), leaf.dtype), block)
    lanes = lax.fori_loop(0, width, lambda lane, lanes: _copy_row(block, take(queue, lane), lanes, lane), empty)
    pool = _Pool(block, lanes, queue[:width], jnp.int32(width))
    pool = lax.while_loop(lambda pool: running(pool.lanes).any(), turn, pool)
    return lax.fori_loop(
        0, width, lambda lane, block: _copy_row(pool.lanes, lane, block, take(pool.owners, lane)), pool.block
    )
