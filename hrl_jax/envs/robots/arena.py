"""Walled arenas, and the task of crossing one: what the ant and the point mass share."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment

from hrl_jax.core.files import read_toml
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.envs.contract import PRESETS
from hrl_jax.envs.goals import GoalEnv, GoalState, first_acceptable

ROBOTS = PRESETS / "robots"
CLEARANCE = 0.65  # from a body's centre to a wall: about the reach of the ant's legs
TELEPORT_PERIOD = 10  # frames


@dataclasses.dataclass(frozen=True, eq=False)
class Arena:
    half_width: float
    walls: Any  # [n, 4] boxes: centre and half-sizes
    areas: Any  # [n, 4] the same, of where starts and goals are drawn
    least_distance: float
    tolerance: float
    speed_tolerance: float
    centre: ClassVar[np.ndarray] = np.zeros(2, np.float32)

    def __post_init__(self) -> None:
        vars(self).update({name: np.float32(vars(self)[name]).reshape(-1, 4) for name in ("walls", "areas")})

    def place(self, key: jax.Array) -> jax.Array:
        area_key, offset_key = split(key)
        area = jax.random.choice(area_key, self.areas)
        return area[:2] + area[2:] * jax.random.uniform(offset_key, (2,), jnp.float32, -1, 1)

    def start_and_goal(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start_key, goal_key = split(key)
        goal = self.place(goal_key)
        return first_acceptable(
            start_key, self.place, lambda xy: jnp.linalg.norm(xy - goal) > self.least_distance
        ), goal

    def confine(self, before: jax.Array, position: jax.Array, velocity: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Moves a centre (x, y) out of the walls by the shortest way, and stops its motion into them.

        It is for walls that are too thick to be crossed in a step, so where the body was `before` does not matter.
        """
        offset = position - self.walls[:, :2]
        depth = self.walls[:, 2:] + CLEARANCE - jnp.abs(offset)
        shallower = jnp.stack([depth[:, 0] <= depth[:, 1], depth[:, 1] < depth[:, 0]], 1)
        push = (shallower * jnp.maximum(depth, 0) * jnp.sign(offset)).sum(0)
        confined = jnp.clip(position + push, CLEARANCE - self.half_width, self.half_width - CLEARANCE)
        return confined, jnp.where((confined - position) * velocity < 0, 0, velocity)


REACHER, FOUR_ROOMS = (Arena(**read_toml(ROBOTS / f"{name}.toml")) for name in ("reacher", "fourrooms"))


@struct.dataclass
class ArenaParams(environment.EnvParams):
    teleport: float = 0.0
    deployed: bool = False


class ArenaEnv(GoalEnv):
    """A body that must cross a walled arena.

    Args:
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the start area.
    """

    version: ClassVar[int] = 1
    arena: ClassVar[Arena]

    teleport: float = setting(0.0, low=0, high=1)

    @property
    def default_params(self) -> ArenaParams:
        return ArenaParams(self.max_steps, self.teleport)

    def without_params(self) -> "ArenaEnv":
        return self.replace(teleport=0)

    def deployment_params(self, params: Any) -> ArenaParams:
        """The parameters of a deployed agent's episodes, in which `teleport` applies.

        Args:
            params: those of training.
        """
        return params.replace(deployed=True)

    def teleported(self, key: jax.Array, state: GoalState, position: jax.Array, params: ArenaParams) -> jax.Array:
        """`position` at the end of the frame that began in `state`. Only x and y can change."""
        coin_key, place_key = split(key)
        due = params.deployed & ((state.time + 1) % TELEPORT_PERIOD == 0)
        happens = due & (jax.random.uniform(coin_key, dtype=jnp.float32) < params.teleport)
        return with_xy(position, jnp.where(happens, self.arena.place(place_key), position[:2]))

    def marker(self, goal: np.ndarray) -> np.ndarray:
        """The point (x, y) at which an animation marks a goal.

        Args:
            goal: a goal or a subgoal.
        """
        return goal[:2]

    @property
    def extent(self) -> float:
        """The half-width of an animation's picture."""
        return self.arena.half_width


def with_xy(vector: jax.Array, xy: jax.Array) -> jax.Array:
    return jnp.concatenate([xy, vector[2:]])
