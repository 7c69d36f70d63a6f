"""Sharing the rows of a block, or their environments, among devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hrl_jax.backend.tuning import Backend


def _sharding(backend: Backend, *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(backend.devices), "devices"), PartitionSpec(*axes))


def row_sharding(backend: Backend) -> NamedSharding:
    return _sharding(backend) if backend.shares_envs else _sharding(backend, "devices")


def by_env(tree: Any, backend: Backend) -> Any:
    """Arrays [run, env, ...], shared out if the backend does that. XLA then shares out all that follows from them."""
    return jax.lax.with_sharding_constraint(tree, _sharding(backend, None, "devices")) if backend.shares_envs else tree


def on_each_device(function: Callable[..., Any], backend: Backend) -> Callable[..., Any]:
    """`function` of each device's own rows. Plain sharding would have all wait for each other in every loop's turn."""
    sharding, devices = row_sharding(backend), backend.shards
    if devices == 1:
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
