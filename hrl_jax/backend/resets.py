"""Resetting only the episodes that ended, however many times the caller is vmapped.

Under `vmap`, a per-episode `cond` computes both branches for every episode, in every frame.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.tables import ROW_BY_ROW, put, take


def only_where(condition: jax.Array, make: Callable[[Any], Any], inputs: Any, otherwise: Any) -> Any:
    """`make(inputs)` if the condition holds, and else `otherwise`. `make` must close over no traced value."""

    def one_by_one(wanted: jax.Array, inputs: Any, rows: Any) -> Any:
        def replace_next(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            wanted, rows = carry
            row = wanted.argmax()
            made = make(take(inputs, row))
            return put(wanted, (row,), False), jax.tree.map(lambda table, new: put(table, (row,), new), rows, made)

        return lax.while_loop(lambda carry: carry[0].any(), replace_next, (wanted, rows))[1]

    def all_at_once(wanted: jax.Array, inputs: Any, rows: Any) -> Any:
        def replace(wanted: jax.Array, inputs: Any, row: Any) -> Any:
            return jax.tree.map(lambda new, old: jnp.where(wanted, new, old), make(inputs), row)

        return lax.cond(wanted.any(), jax.vmap(replace), lambda *_: rows, wanted, inputs, rows)

    @jax.custom_batching.custom_vmap
    def by_row(wanted: jax.Array, inputs: Any, rows: Any) -> Any:
        return (one_by_one if ROW_BY_ROW.get() else all_at_once)(wanted, inputs, rows)

    @by_row.def_vmap
    def as_more_rows(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        whole = jax.tree.map(lambda x, has_axis: x if has_axis else lax.broadcast(x, (size,)), list(arguments), batched)
        rows = by_row(*jax.tree.map(lambda x: lax.collapse(x, 0, 2), whole))
        return jax.tree.map(lambda new, old: new.reshape(old.shape), rows, whole[2]), jax.tree.map(lambda _: True, rows)

    return take(by_row(*jax.tree.map(lambda x: jnp.asarray(x)[None], (condition, inputs, otherwise))), 0)
