"""Reading and writing small tables, in the forms that compile best once seeds are vmapped."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

Tables = TypeVar("Tables")
Entry = tuple[Sequence[Any], Any]

# Short rows are unrolled, so that the CPU's vector lanes run across seeds and not along the row.
_LONGEST_UNROLLED = 32


def read(table: ArrayLike, *index: Any) -> jax.Array:
    """`table[index]` for scalar indices that are known to be in range."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: jax.Array, index: Sequence[Any], value: ArrayLike) -> jax.Array:
    """`table` with `table[index]` replaced, by a slice update and not a scatter."""
    block = jnp.asarray(value, table.dtype).reshape((1,) * len(index) + table.shape[len(index) :])
    corner = [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * (table.ndim - len(index)))]
    return lax.dynamic_update_slice(table, block, corner, allow_negative_indices=False)


def take(tree: Tables, index: Any) -> Tables:
    """Row `index` of every leaf."""
    row = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: row(leaf, index), tree)


def _put_all(tables: list[jax.Array], entries: list[Entry]) -> list[jax.Array]:
    return [put(table, *entry) for table, entry in zip(tables, entries, strict=True)]


write = jax.custom_batching.custom_vmap(_put_all)
"""`write(tables, entries)` replaces one `(index, value)` entry in each table."""


@write.def_vmap
def _write_every_seed(seeds: int, batched: Any, *arguments: Any) -> tuple[list[jax.Array], list[bool]]:
    tables, entries = jax.tree.map(
        lambda x, has_axis: x if has_axis else lax.broadcast(x, (seeds,)), list(arguments), batched
    )

    def put_seed(seed: jax.Array, tables: list[jax.Array]) -> list[jax.Array]:
        return _put_all(tables, [((seed, *index), value) for index, value in take(entries, seed)])

    # A scatter would keep the CPU's compiler from making one kernel of the whole loop.
    written = lax.platform_dependent(
        tables,
        cpu=lambda tables: lax.fori_loop(0, seeds, put_seed, tables),
        default=lambda tables: jax.vmap(_put_all)(tables, entries),
    )
    return written, [True] * len(tables)


def updated_entry(table: jax.Array, index: tuple[Any, ...], when: Any, change: Callable[[jax.Array], Any]) -> Entry:
    """An entry for `assign`: `table[index]` plus `change` of it, or unchanged unless `when`."""
    old = read(table, *index)
    return index, jnp.where(when, old + change(old), old)


def assign(tables: Any, **entries: Entry) -> Any:
    """A named tuple of tables with one `(index, value)` entry replaced in each table that is named."""
    written = write([getattr(tables, name) for name in entries], list(entries.values()))
    return tables._replace(**dict(zip(entries, written, strict=True)))


def best(row: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The index and value of the largest entry along the first axis; the lowest index wins a tie."""
    if len(row) > _LONGEST_UNROLLED:
        return jnp.argmax(row, 0).astype(jnp.int32), row.max(0)
    index, top = jnp.zeros(row.shape[1:], jnp.int32), row[0]
    for candidate in range(1, len(row)):
        better = row[candidate] > top
        index, top = jnp.where(better, candidate, index), jnp.where(better, row[candidate], top)
    return index, top


def total(array: jax.Array, axis: int = 0, keepdims: bool = False) -> jax.Array:
    if array.shape[axis] > _LONGEST_UNROLLED:
        return array.sum(axis, keepdims=keepdims)
    entries = (lax.index_in_dim(array, index, axis, keepdims) for index in range(array.shape[axis]))
    return functools.reduce(operator.add, entries)


def softmax(logits: jax.Array) -> jax.Array:
    weights = jnp.exp(logits - best(logits)[1])
    return weights / total(weights)


def sample(key: jax.Array, probabilities: jax.Array | Sequence[Any]) -> jax.Array:
    """An index drawn from a row of probabilities, with one uniform number."""
    draw = jax.random.uniform(key, dtype=jnp.float32)
    if len(probabilities) > _LONGEST_UNROLLED:
        return jnp.sum(draw >= jnp.cumsum(jnp.asarray(probabilities))[:-1], dtype=jnp.int32)
    index, below = jnp.int32(0), 0.0
    for probability in list(probabilities)[:-1]:
        below += probability
        index += draw >= below
    return index


def scale_to_index(draw: jax.Array, count: Any) -> jax.Array:
    """Turns a uniform number in [0, 1) into a uniform index below `count`."""
    return jnp.minimum((draw * count).astype(jnp.int32), count - 1)
