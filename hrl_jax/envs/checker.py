"""Checks that an environment keeps the contract that the runner relies on."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import seed_key, split
from hrl_jax.envs.finite import as_model
from hrl_jax.envs.registry import as_world

_EPISODES, _FRAMES, _SHORT_LIMIT = 32, 64, 3


def _drift(first: Any, later: Any) -> Iterator[str]:
    if len({jax.tree.structure(first), jax.tree.structure(later)}) > 1:
        yield "reset_env and step_env return observations or states of different structure"
        return
    for (path, before), after in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            was, now = (f"{leaf.dtype}{list(leaf.shape)}" for leaf in (before, after))
            yield f"{name} is {was} after a reset and {now} after a step"


def _shape_faults(env: Any, params: Any) -> Iterator[str]:
    key = seed_key(0)
    observation, state = jax.eval_shape(env.reset_env, key, params)
    stepped = jax.eval_shape(env.step_env, key, state, env.action_space(params).sample(key), params)
    if len(stepped) != 5:
        yield f"step_env returns {len(stepped)} values, and not (observation, state, reward, terminated, info)"
        return
    yield from _drift({"observation": observation, "state": state}, {"observation": stepped[0], "state": stepped[1]})
    info = stepped[4]
    scalars = {"the reward": stepped[2], "terminated": stepped[3], 'info["success"]': info.get("success")} | info.get(
        "metrics", {}
    )
    yield from (
        f"{name} has shape {value.shape}, and must be a scalar" for name, value in scalars.items() if np.shape(value)
    )
    declared = getattr(env.observation_space(params), "shape", None)
    if declared is not None and tuple(declared) != np.shape(observation):
        yield f"observations have shape {np.shape(observation)}, and their space says {tuple(declared)}"


def _random_play(env: Any, params: Any) -> dict[str, np.ndarray]:
    """[episodes, frames] of what happened, with `live` false after each episode's end."""
    spaces = env.observation_space(params), env.action_space(params)

    def frame(carry: tuple[Any, Any], key: jax.Array) -> tuple[Any, Any]:
        (state, live), (act_key, step_key) = carry, split(key)
        observation, state, reward, terminated, _ = env.step_env(step_key, state, spaces[1].sample(act_key), params)
        terminated, truncated = jnp.asarray(terminated, bool), jnp.asarray(env.is_truncated(state, params), bool)
        finite = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((observation, reward))]))
        inside = jnp.all(spaces[0].contains(observation)) | terminated
        record = {"live": live, "terminated": terminated, "truncated": truncated, "finite": finite, "inside": inside}
        return (state, live & ~terminated & ~truncated), record

    def episode(key: jax.Array) -> Any:
        reset_key, frames_key = split(key)
        return jax.lax.scan(
            frame, (env.reset_env(reset_key, params)[1], jnp.bool_(True)), jax.random.split(frames_key, _FRAMES)
        )[1]

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(seed_key(0), _EPISODES)))


def _play_faults(env: Any, params: Any) -> Iterator[str]:
    played, short = (
        _random_play(env, params),
        _random_play(env, params.replace(max_steps_in_episode=0 * params.max_steps_in_episode + _SHORT_LIMIT)),
    )
    if (played["live"] & ~played["finite"]).any():
        yield "random actions lead to an observation or reward that is not finite"
    elif (played["live"] & ~played["inside"]).any():
        yield "random actions lead to an observation outside the observation space"
    if short["live"][:, _SHORT_LIMIT].any():
        yield "episodes outlast params.max_steps_in_episode; step_env must add 1 to state.time"
    at_limit = (slice(None), _SHORT_LIMIT - 1)
    if (short["live"] & short["terminated"] & ~played["terminated"])[at_limit].any():
        yield "the time limit sets terminated, so it would be learned as a true end; leave it to is_truncated"


def check(env: Any) -> None:
    """Raises `InputError` with every fault found in an environment, or in a pair of one and its parameters."""
    world = as_world(env)
    try:
        faults = list(_shape_faults(world.env, world.params)) or list(_play_faults(world.env, world.params))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        faults = [f"it cannot be jitted with traced parameters ({str(error).splitlines()[0]})"]
    if faults:
        raise InputError(f"{world.env.name}: {'; '.join(faults)}")
    if hasattr(world.env, "model"):
        as_model(world.env, world.params)
