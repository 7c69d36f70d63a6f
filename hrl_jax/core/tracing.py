"""Tracing code as it is now, and a digest of what the trace computes."""

import gc
import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from hrl_jax.core.describe import describe
from hrl_jax.core.errors import InputError
from hrl_jax.core.stored import named_leaves

tracing_as: Any = jax.make_user_context(None)
"""`with tracing_as(token)`: `jax.jit` uses no trace that was made under another token.

It would otherwise keep one of a function whose globals or attributes have changed since.
"""


def forget_old_values(arrays: list[np.ndarray]) -> None:
    """JAX keeps its 32-bit copy of a 64-bit NumPy array while any trace uses it, even if the array changes in place."""

    def is_stale(array: np.ndarray) -> bool:
        seen = np.asarray(jnp.asarray(array))
        return not np.array_equal(seen, array.astype(seen.dtype), equal_nan=True)

    wide = [array for array in arrays if array.dtype in (np.float64, np.int64, np.uint64)]
    if any(map(is_stale, wide)):
        jax.clear_caches()
        gc.collect()
    for array in filter(is_stale, wide):
        raise InputError(f"an array of shape {array.shape} changed in place, and JAX keeps its old values; use a copy")


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _array(value: Any) -> Any:
    return describe(value if isinstance(value, jax.Array) else np.asarray(value))


class _Digests:
    """Each value is named by a hash of the operations that lead to it, so names, order and dead code do not count."""

    def __init__(self, python: str) -> None:
        self.python = python
        self.known: dict[int, str] = {}

    def parameter(self, value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in self.known:
                parts = (value.jaxpr, value.consts) if isinstance(value, ClosedJaxpr) else (value, [])
                self.known[id(value)] = self.jaxpr(*parts)
            return self.known[id(value)]
        if isinstance(value, list | tuple):
            return list(map(self.parameter, value))
        if isinstance(value, set | frozenset):
            return sorted(map(str, value))
        if isinstance(value, np.ndarray | jax.Array):
            return _array(value)
        # These hold the addresses and modules of Python objects, and the jaxpr beside them says what those do.
        opaque = isinstance(value, jax.tree_util.PyTreeDef) or re.search(" at 0x", text := repr(value))
        return type(value).__name__ if opaque else text

    def jaxpr(self, jaxpr: Any, constants: Any) -> str:
        names = {variable: _hash(place, str(variable.aval)) for place, variable in enumerate(jaxpr.invars)}
        for place, variable in enumerate(jaxpr.constvars):
            names[variable] = _hash(str(variable.aval), _array(constants[place]) if constants else place)

        def read(atom: Any) -> str:
            return _hash(str(atom.aval), _array(atom.val)) if isinstance(atom, Literal) else names[atom]

        effects = []
        for equation in jaxpr.eqns:
            operation = equation.primitive.name
            parameters = [(key, self.parameter(v)) for key, v in sorted(equation.params.items()) if key != "name"]
            node = _hash(operation, parameters, *map(read, equation.invars), self.python * ("callback" in operation))
            names |= {variable: f"{node}.{place}" for place, variable in enumerate(equation.outvars)}
            if any("Debug" not in type(effect).__name__ for effect in equation.effects):
                effects.append(node)
        return _hash(*map(read, jaxpr.outvars), *effects)


def program_digest(function: Callable[..., Any], *arguments: Any, python: str = "") -> tuple[str, Any]:
    """A digest of the operations and constants of `function(*arguments)`, and the shapes of its result.

    `python` is a digest that stands in for callbacks to the host, which a trace cannot see into.
    """
    traced, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    names = list(named_leaves(shapes))
    return _hash(_Digests(python).parameter(traced), names), shapes
