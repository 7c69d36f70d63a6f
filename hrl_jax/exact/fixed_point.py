"""Iterating a Bellman operator until it changes nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import gmres

Operator = Callable[[jax.Array], jax.Array]

_SWEEPS_PER_LEAP = 400
_KRYLOV_VECTORS = 20


class Iterate(NamedTuple):
    values: jax.Array
    residual: jax.Array  # the last sweep's largest change, or 0 once that is within rounding
    sweeps: jax.Array


def rounding(array: jax.Array) -> float:
    return max(4 * float(jnp.finfo(array.dtype).eps), 1e-13)


def until_unchanged(operator: Operator, start: jax.Array) -> jax.Array:
    def step(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        new = operator(carry[0])
        return new, jnp.any(new != carry[0])

    return lax.while_loop(lambda carry: carry[1], step, (start, jnp.bool_(True)))[0]


def _leap(operator: Operator, values: jax.Array) -> jax.Array:
    """A Newton step, by GMRES. Sweeps alone would need as many turns as a task takes frames to end."""
    new, linear = jax.linearize(operator, values)

    def accumulate(change: jax.Array) -> jax.Array:
        terms = _SWEEPS_PER_LEAP // _KRYLOV_VECTORS
        return lax.fori_loop(0, terms, lambda _, total: change + linear(total), change)

    step, _ = gmres(lambda v: v - linear(v), new - values, tol=0, restart=_KRYLOV_VECTORS, maxiter=1, M=accumulate)
    leapt = values + step
    return jnp.where(jnp.linalg.norm(operator(leapt) - leapt) < jnp.linalg.norm(new - values), leapt, new)


def converge(operator: Operator, start: jax.Array, max_sweeps: Any, leaps: bool = False) -> Iterate:
    # Values that grow without bound change little in proportion, so a frame's reward is a yardstick too.
    ceiling = 3 * rounding(start) ** 0.5 * jnp.abs(operator(jnp.zeros_like(start))).max()

    def sweep(last: Iterate) -> Iterate:
        new = operator(last.values)
        change = jnp.abs(new - last.values).max()
        settled = change <= jnp.minimum(rounding(new) * jnp.abs(new).max(), ceiling)
        return Iterate(new, jnp.where(settled, 0, change), last.sweeps + 1)

    def repeat(step: Callable[[Iterate], Iterate], first: Iterate, limit: Any) -> Iterate:
        return lax.while_loop(lambda last: (last.residual > 0) & (last.sweeps < limit), step, first)

    def leap_and_sweep(last: Iterate) -> Iterate:
        leapt = Iterate(_leap(operator, last.values), last.residual, last.sweeps + _SWEEPS_PER_LEAP)
        return repeat(sweep, leapt, leapt.sweeps + _SWEEPS_PER_LEAP)

    return repeat(
        leap_and_sweep if leaps else sweep, Iterate(start, jnp.ones((), start.dtype), jnp.int32(0)), max_sweeps
    )
