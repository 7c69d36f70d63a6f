"""Flax's convolutions as matrix products. Within a loop, XLA's CPU compiler makes their gradients many times slower."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax


def _as_product(
    images: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """`lax.conv_general_dilated`, for the layout that flax gives it: channels last."""
    if options["feature_group_count"] > 1 or set(options["lhs_dilation"]) != {1}:
        return lax.conv_general_dilated(images, kernel, strides, padding, **options)
    sides, gaps = kernel.shape[:-2], options["rhs_dilation"]
    spans = [(side - 1) * gap + 1 for side, gap in zip(sides, gaps, strict=True)]
    pads = lax.padtype_to_pads(images.shape[1:-1], spans, strides, padding) if isinstance(padding, str) else padding
    patches = lax.pad(
        images, jnp.zeros((), images.dtype), [(0, 0, 0), *((low, high, 0) for low, high in pads), (0, 0, 0)]
    )
    for axis in reversed(range(len(sides))):
        starts = max(patches.shape[axis + 1] - spans[axis] + 1, 0)
        offsets = range(0, spans[axis], gaps[axis])
        shifted = (lax.slice_in_dim(patches, first, first + starts, strides[axis], axis + 1) for first in offsets)
        patches = jnp.concatenate(list(shifted), -1)
    return jnp.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), precision=options["precision"])


def _intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    if not isinstance(layer, nn.Conv) or layer.conv_general_dilated is not None:
        return method(*args, **kwargs)
    vars(layer)["conv_general_dilated"] = _as_product
    try:
        return method(*args, **kwargs)
    finally:
        vars(layer)["conv_general_dilated"] = None


def as_products() -> contextlib.AbstractContextManager[Any]:
    """Applies to every `flax.linen.Conv` that this thread calls within it, a user's too."""
    return nn.intercept_methods(_intercept)
