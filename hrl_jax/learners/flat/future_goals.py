"""Hindsight goals for a flat learner (Andrychowicz et al. 2017): what its episode went on to achieve."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.random import split
from hrl_jax.core.tables import read, scale_to_index
from hrl_jax.envs.goals import GoalEnv, GoalSpace
from hrl_jax.envs.robots.mazes import Maze
from hrl_jax.parts.replay import Frame, Replay


def can_relabel(env: Any) -> bool:
    """Whether in training its rewards and ends are those that its goal space gives."""
    usual = Maze if isinstance(env, Maze) and env.reward == "sparse" else GoalEnv
    return all(getattr(type(env), name, None) is getattr(usual, name) for name in ("step_env", "is_terminated"))


def frames_left(replay: Replay, ages: jax.Array, env: jax.Array, number: jax.Array) -> jax.Array:
    """How many later frames of the same episode replay has. `ages` holds each frame's place in its episode."""
    age, bits = read(ages, env, number % replay.length), replay.length.bit_length()

    def bisect(turn: jax.Array, left: jax.Array) -> jax.Array:
        further = left + (2 ** (bits - 1) >> turn).astype(jnp.int32)
        held = number + further < replay.added[env]
        return jnp.where(held & (read(ages, env, (number + further) % replay.length) == age + further), further, left)

    return lax.fori_loop(0, bits, bisect, jnp.zeros_like(number))


def with_hindsight(key: jax.Array, replay: Replay, goals: GoalSpace, copies: Any, size: int, length: int) -> Frame:
    """Sequences [length, size], each with its real goal or, `copies` times as often, one that was achieved later.

    A frame's choice must have its `age`. Whatever its reward has beyond the goal's, such as a bonus, stays.
    """
    frame_key, coin_key, goal_key = split(key, 3)
    env, number = replay.numbers(frame_key, size)
    frames, left = replay.onwards(env, number, length), frames_left(replay, replay.rows.choice.age, env, number)
    later = number + scale_to_index(jax.random.uniform(goal_key, (size,), jnp.float32), left + 1)
    achieved = jax.vmap(goals.project)(replay.at(env, later).next_observation["state"])
    real = jax.random.uniform(coin_key, (size,), jnp.float32) * (1 + copies) < 1
    goal = jnp.where(real[:, None], frames.observation["goal"], achieved)
    reached = jax.vmap(jax.vmap(goals.reached))(frames.next_observation["state"], goal)
    return frames._replace(
        observation=frames.observation | {"goal": goal},
        next_observation=frames.next_observation | {"goal": goal},
        reward=frames.reward - frames.terminated + reached,
        terminated=reached,
        truncated=(frames.truncated | frames.terminated) & ~reached,
    )
