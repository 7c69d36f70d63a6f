"""Mapping a network over more inputs than a CPU's cache can hold the activations of."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from hrl_jax.core.tables import ROW_BY_ROW

_CACHED_INPUTS = 512


def map_in_pieces(function: Callable[..., Any], inputs_each: int, *arguments: Any) -> Any:
    """`vmap(function)(*arguments)`, where a call gives a network `inputs_each` inputs. A CPU takes a few at a time."""
    if not ROW_BY_ROW.get() or inputs_each == 1:
        return jax.vmap(function)(*arguments)
    at_once = 2 ** max((_CACHED_INPUTS // inputs_each).bit_length() - 1, 0)  # so that it divides the usual batches
    return lax.map(lambda each: function(*each), arguments, batch_size=at_once)
