"""Checks that an environment keeps the contract that the runner relies on."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import seed_key, split
from hrl_jax.core.tracing import tracing_as
from hrl_jax.envs.actions import random_action
from hrl_jax.envs.adapters.wrappers import Stepped, layers
from hrl_jax.envs.finite import as_model, has_model
from hrl_jax.envs.registry import as_spec
from hrl_jax.envs.spec import EnvSpec

_EPISODES, _FRAMES, _SHORT_LIMIT = 32, 64, 3
_ROUNDING = 1e-5  # by which a real observation may pass its bound, as a share of it
_RESERVED_METRICS = {"steps", "return", "switches", "excess_steps", "frames", "episodes"}


def _outside(space: Any, value: Any, boxes: bool) -> jax.Array:
    if isinstance(space, spaces.Dict):
        entries = value if isinstance(value, Mapping) else {name: getattr(value, name) for name in space.spaces}
        return jnp.any(jnp.array([_outside(part, entries[name], boxes) for name, part in space.spaces.items()]))
    if isinstance(space, spaces.Tuple):
        return jnp.any(jnp.array([_outside(*pair, boxes) for pair in zip(space.spaces, value, strict=True)]))
    if isinstance(space, spaces.Discrete):
        return jnp.any((value < 0) | (value > space.n - 1) | (value % 1 > 0))
    if not isinstance(space, spaces.Box):
        return ~jnp.all(space.contains(value))
    low, high = (np.asarray(bound, np.float32) for bound in (space.low, space.high))
    with np.errstate(over="ignore"):
        low, high = low - _ROUNDING * (1 + abs(low)), high + _ROUNDING * (1 + abs(high))
    return jnp.any(jnp.array([jnp.any((leaf < low) | (leaf > high)) for leaf in jax.tree.leaves(value)])) & boxes


def outside(env: Any, space: Any, observation: Any) -> jax.Array:
    """Whether one observation lies outside its space. NaN does not: that is a run diverging."""
    # Some of gymnax's own environments pass the bounds that it gives them, which no learner relies on.
    stack = layers(env.env if isinstance(env, Stepped) else env)
    boxes = not all(str(layer.observation_space.__module__).startswith("gymnax.") for layer in stack)
    return _outside(space, observation, boxes)


@contextlib.contextmanager
def naming_untraceable(env: Any) -> Iterator[None]:
    """Turns JAX's refusal to trace an environment into ours."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{env.name}: it cannot be jitted with traced parameters ({cause})") from error
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
        raise InputError(
            f"{env.name}: jax.random.poisson needs a key of JAX's own; "
            "make one with jax.random.key(jax.random.bits(key))"
        ) from error


def _drift(first: Any, later: Any, types: bool) -> Iterator[str]:
    if len({jax.tree.structure(first), jax.tree.structure(later)}) > 1:
        yield "reset_env and step_env return observations or states of different structure"
        return
    for (path, before), after in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        if before.shape != after.shape or (types and before.dtype != after.dtype):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            was, now = (f"{leaf.dtype}{list(leaf.shape)}" for leaf in (before, after))
            yield f"{name} is {was} after a reset and {now} after a step"


def _shape_faults(env: Any, params: Any, strict: bool) -> Iterator[str]:
    key, actions = seed_key(0), env.action_space(params)
    observation, state = jax.eval_shape(lambda params: env.reset_env(key, params), params)
    stepped = jax.eval_shape(lambda s, params: env.step_env(key, s, random_action(actions, key), params), state, params)
    if len(stepped) != 5:
        yield f"step_env returns {len(stepped)} values, and not (observation, state, reward, terminated, info)"
        return
    yield from _drift({"observation": observation}, {"observation": stepped[0]}, True)
    yield from _drift({"state": state}, {"state": stepped[1]}, strict)
    info, metrics = stepped[4], stepped[4].get("metrics", {})
    scalars = {"the reward": stepped[2], "terminated": stepped[3], 'info["success"]': info.get("success")} | metrics
    yield from (
        f"{name} has shape {value.shape}, and must be a scalar" for name, value in scalars.items() if np.shape(value)
    )
    for name in sorted(_RESERVED_METRICS & metrics.keys()):
        yield f'info["metrics"] has {name!r}, a name that results use; rename it'
    declared = getattr(env.observation_space(params), "shape", None)
    if declared is not None and (declared := tuple(np.ravel(declared).tolist())) != np.shape(observation):
        yield f"observations have shape {np.shape(observation)}, and their space says {declared}"


def _random_play(env: Any, observations: Any, actions: Any, params: Any) -> dict[str, jax.Array]:
    """[episodes, frames] of what happened, with `live` false after each episode's end."""

    def frame(carry: tuple[Any, ...], key: jax.Array) -> tuple[Any, Any]:
        (before, state, live), (act_key, step_key) = carry, split(key)
        observation, state, reward, terminated, _ = env.step_env(
            step_key, state, random_action(actions, act_key), params
        )
        terminated, truncated = jnp.asarray(terminated, bool), jnp.asarray(env.is_truncated(state, params), bool)
        finite = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((observation, reward))]))
        strays = outside(env, observations, before) | (outside(env, observations, observation) & ~terminated)
        record = {"live": live, "terminated": terminated, "truncated": truncated, "finite": finite, "outside": strays}
        return (observation, state, live & ~terminated & ~truncated), record

    def episode(key: jax.Array) -> Any:
        reset_key, frames_key = split(key)
        first = (*env.reset_env(reset_key, params), jnp.bool_(True))
        like = jax.eval_shape(frame, first, key)[0]
        first = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), first, like)
        return jax.lax.scan(frame, first, jax.random.split(frames_key, _FRAMES))[1]

    return jax.vmap(episode)(jax.random.split(seed_key(0), _EPISODES))


def _play_faults(env: Any, params: Any, strict: bool) -> Iterator[str]:
    space, limit = env.observation_space(params), params.max_steps_in_episode
    play = jax.jit(functools.partial(_random_play, env, space, env.action_space(params)))
    shortened = params.replace(max_steps_in_episode=np.full_like(limit, _SHORT_LIMIT).item())
    played, short = (jax.device_get(play(jax.tree.map(np.asarray, each))) for each in (params, shortened))
    if strict and (played["live"] & ~played["finite"]).any():
        yield "random actions lead to an observation or reward that is not finite"
    elif (played["live"] & played["outside"]).any():
        yield f"a reset or a random action leads to an observation outside the observation space, {space}"
    if short["live"][:, _SHORT_LIMIT].any():
        yield "episodes outlast params.max_steps_in_episode; step_env must add 1 to state.time"
    at_limit = (slice(None), _SHORT_LIMIT - 1)
    if (short["live"] & short["terminated"] & played["live"] & ~played["terminated"])[at_limit].any():
        yield "the time limit sets terminated, so it would be learned as a true end; leave it to is_truncated"


def check_spec(env_spec: EnvSpec, strict: bool) -> None:
    """If not `strict`, it lets through what a sweep copes with: a state whose types change, and a run that diverges."""
    env, params = env_spec.structure, env_spec.params
    with naming_untraceable(env):
        faults = list(_shape_faults(env, params, strict)) or list(_play_faults(env, params, strict))
    if faults:
        raise InputError(f"{env.name}: {'; '.join(faults)}")


def check(env: Any) -> None:
    """Checks an environment's shapes, some random episodes and any `model`. Raises `InputError` with the faults found.

    It must run under `jit` and `vmap` with traced parameters, give the same shapes and types from a reset and a step,
    keep observations inside their space and rewards finite scalars, add 1 to `state.time` in each step, and leave the
    time limit out of `terminated`.

    Args:
        env: an environment, a pair of one and its parameters, or a name that `make` takes.
    """
    env_spec = as_spec(env)
    with tracing_as(object()):
        check_spec(env_spec, strict=True)
        if has_model(env_spec.env):
            as_model(env_spec.env, env_spec.params)
