"""Sharing the rows of a block among devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def on_each_device(function: Callable[..., Any], sharding: Any) -> Callable[..., Any]:
    """`function` of each device's own rows. Plain sharding would have all wait for each other in every loop's turn."""
    if (devices := sharding.mesh.size) == 1:
        return function

    def mapped(*arguments: Any) -> Any:
        # JAX 0.11's partitioner crashes on arrays of size 0, so those are made again on the other side.
        def filled(like: Any, given: Any, share: float) -> Any:
            def leaf(like: Any, given: Any) -> Any:
                return given if like.size else jnp.zeros((round(len(like) * share), *like.shape[1:]), like.dtype)

            return jax.tree.map(leaf, like, given)

        def emptied(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf if leaf.size else None, tree)

        def own_rows(given: Any) -> Any:
            results = function(*filled(arguments, given, 1 / devices))
            shapes.append(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), results))
            return emptied(results)

        shapes: list[Any] = []
        specs: dict[str, Any] = {"in_specs": sharding.spec, "out_specs": sharding.spec, "check_vma": False}
        results = jax.shard_map(own_rows, mesh=sharding.mesh, **specs)(emptied(arguments))
        return filled(shapes[0], results, devices)

    return mapped
