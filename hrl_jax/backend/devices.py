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


def _emptied(arrays: list[Any]) -> list[Any]:
    return [array if array.size else None for array in arrays]


def _filled(arrays: list[Any], like: list[Any], share: float) -> list[Any]:
    """Undoes `_emptied`, for arrays with a `share` of the rows of those that they are `like`."""
    return [
        jnp.zeros((round(old.shape[0] * share), *old.shape[1:]), old.dtype) if array is None else array
        for array, old in zip(arrays, like, strict=True)
    ]


def on_each_device(function: Callable[..., Any], backend: Backend) -> Callable[..., Any]:
    """`function` of each device's own rows. Plain sharding would have all wait for each other in every loop's turn."""
    sharding, devices = row_sharding(backend), backend.shards
    if devices == 1:
        return function

    def mapped(*arguments: Any) -> Any:
        # JAX 0.11's partitioner crashes on arrays of size 0, so those are made again on the other side.
        def own_rows(given: list[Any]) -> list[Any]:
            own = jax.tree.unflatten(
                jax.tree.structure(arguments), _filled(given, jax.tree.leaves(arguments), 1 / devices)
            )
            traced, shapes = jax.make_jaxpr(function, return_shape=True)(*own)
            constants = _filled(_emptied(traced.consts), traced.consts, 1)
            results.append(shapes)
            return _emptied(jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(own)))

        results: list[Any] = []
        specs: dict[str, Any] = {"in_specs": sharding.spec, "out_specs": sharding.spec, "check_vma": False}
        leaves = jax.shard_map(own_rows, mesh=sharding.mesh, **specs)(_emptied(jax.tree.leaves(arguments)))
        return jax.tree.unflatten(jax.tree.structure(results[0]), _filled(leaves, jax.tree.leaves(results[0]), devices))

    return mapped
