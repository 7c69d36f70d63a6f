"""Mazes from text maps, for the ant and the point mass."""

import functools
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.files import read_toml
from hrl_jax.core.random import split
from hrl_jax.core.settings import as_number, setting
from hrl_jax.envs.contract import PRESETS
from hrl_jax.envs.goals import GoalEnv, GoalSpace, GoalState, box, scaled
from hrl_jax.envs.robots.arena import ArenaEnv, ArenaParams, with_xy
from hrl_jax.envs.robots.bodies import ANT_POSE, Ant, Body
from hrl_jax.envs.robots.maze_walls import MazeWalls, as_maze
from hrl_jax.envs.robots.point import TOP_SPEED, Point

MAZES = PRESETS / "mazes"
_START_NOISE = 0.1  # of each position, and of the ant's velocities
_TOLERANCE = 0.5


def _place(state: jax.Array) -> jax.Array:
    return state[:2]


@functools.lru_cache(maxsize=64)
def _places(walls: MazeWalls, speed: float) -> tuple[GoalSpace, GoalSpace]:
    """Of goals and of subgoals, which a `view` tells apart."""
    return GoalSpace(_place, *walls.bounds, _TOLERANCE, speed), GoalSpace(_place, *walls.bounds, _TOLERANCE, speed)


class Maze(ArenaEnv):
    """What `PointMaze` and `AntMaze` share. The first documents the settings."""

    speed: ClassVar[float]  # of a trained body along each axis, in a frame
    limits: ClassVar[list[float]]  # of the state's numbers after x and y

    grid: str = setting(as_maze(read_toml(MAZES / "umaze.toml")["grid"]), convert=as_maze)
    cell_size: float = setting(8.0, low=2, high=100)
    reward: Literal["sparse", "dense"] = "sparse"
    success_radius: float | None = setting(None, convert=lambda value: as_number("success_radius", value, float, 0))
    goals_in_walls: bool = False

    @property
    def arena(self) -> MazeWalls:  # type: ignore[override]
        return MazeWalls.of(self.grid, self.cell_size)

    @property
    def states(self) -> Any:  # type: ignore[override]
        (low, high), limits = self.arena.bounds, np.array(self.limits)
        return box(np.append(low, -limits), np.append(high, limits))

    @property
    def goals(self) -> GoalSpace:  # type: ignore[override]
        return _places(self.arena, self.speed)[0]

    @property
    def subgoals(self) -> GoalSpace:  # type: ignore[override]
        return _places(self.arena, self.speed)[1]

    @property
    def extent(self) -> float:
        return self.arena.half_width + 1

    def view(self, state: jax.Array, goal: jax.Array, space: GoalSpace, lowest: bool) -> jax.Array:
        """As `GoalEnv.view`, but a level that walks to subgoals sees their offset and not its place, as HIRO's does.

        Args:
            state, goal, space, lowest: as in `GoalEnv.view`.
        """
        if not lowest or space is self.goals:
            return GoalEnv.view(self, state, goal, space, lowest)
        offset = (goal - state[:2]) / space.tolerance
        distance = jnp.linalg.norm(offset) + 1e-6
        return jnp.concatenate([offset * jnp.log1p(distance) / distance, scaled(state, self.states)[2:]])

    def _start_and_goal(self, key: jax.Array, params: ArenaParams) -> tuple[jax.Array, jax.Array]:
        cell_key, noise_key, goal_key = split(key, 3)
        noise = _START_NOISE * jax.random.uniform(noise_key, (2,), jnp.float32, -1, 1)
        if self.goals_in_walls:
            goal = jax.random.uniform(goal_key, (2,), jnp.float32, *self.arena.bounds)
        else:
            goal = self.arena.place(goal_key)
        return jax.random.choice(cell_key, self.arena.starts) + noise, jnp.where(params.deployed, self.arena.goal, goal)

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        observation, state, reward, ended, _ = super().step_env(key, state, action, params)
        distance = jnp.linalg.norm(observation["state"][:2] - state.goal)
        reached = self.goals.reached(observation["state"], state.goal)
        paid = -distance if self.reward == "dense" else reached - jnp.float32(1)
        success = reached if self.success_radius is None else reached | (distance <= self.success_radius)
        return observation, state, jnp.where(jnp.isnan(reward), reward, paid), ended, {"success": success}

    def is_terminated(self, state: GoalState, params: Any) -> jax.Array:
        stays = jnp.logical_and(params.deployed, self.success_radius is not None) | (self.reward == "dense")
        return super().is_terminated(state, params) & ~stays


class PointMaze(Maze, Point):
    """A point mass in a maze. Training draws each goal over the floor, and a deployed agent goes from S to G.

    The state and actions are those of `PointReacher`. A goal is x and y, within 0.5. They are 0 at the centre of the
    first S, and y grows up the map.

    Args:
        grid: the map, as a `Grid` takes it: # is a wall, . floor, S a start and G the goal. At most 100 cells a side.
        cell_size: the side of a cell.
        reward: "sparse" is −1 a frame and 0 on arrival, which ends the episode. "dense" is minus the distance to the
            goal in a straight line, and the episode runs to its time limit.
        success_radius: if given, an episode succeeds when its last frame is this near the goal, and a deployed one
            always runs to its time limit.
        goals_in_walls: training draws its goals over the whole rectangle, as in the published protocol.
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the floor.
    """

    speed: ClassVar[float] = TOP_SPEED
    limits: ClassVar[list[float]] = [TOP_SPEED] * 2

    def begin(self, key: jax.Array, params: Any) -> tuple[jax.Array, jax.Array]:
        start, goal = self._start_and_goal(key, params)
        return jnp.pad(start, (0, 2)), goal


class AntMaze(Maze, Ant):  # type: ignore[override]
    """An ant in a maze (Nachum et al. 2018). Training draws goals over the floor, and deployment goes from S to G.

    The state is 15 positions and 14 velocities, and an action drives 8 joints for 0.1 s. Goals are as in `PointMaze`.

    Args:
        grid, cell_size, reward, success_radius, goals_in_walls, max_steps, teleport: as in `PointMaze`.
        gear: the torque of an action of 1.
        physics: "mjx" for MuJoCo's MJX, or "spring" for Brax's own spring pipeline.
        egocentric: its `view` shows the body and the goal in the ant's own heading. That is knowledge about the robot,
            which the published results do without.
    """

    speed: ClassVar[float] = 0.25
    limits: ClassVar[list[float]] = [np.inf] * 27
    frame: ClassVar[tuple[int, float]] = 5, 0.02

    gear: float = setting(30.0, low=0, high=32)
    egocentric: bool = False

    def begin(self, key: jax.Array, params: Any) -> tuple[Body, jax.Array]:
        place_key, joints_key, velocity_key = split(key, 3)
        start, goal = self._start_and_goal(place_key, params)
        pose = jnp.asarray(ANT_POSE) + jnp.pad(
            _START_NOISE * jax.random.uniform(joints_key, (8,), jnp.float32, -1, 1), (7, 0)
        )
        velocity = _START_NOISE * jax.random.normal(velocity_key, (14,), jnp.float32)
        return Body.at_rest(with_xy(pose, start), 14)._replace(velocity=velocity), goal

    def view(self, state: jax.Array, goal: jax.Array, space: GoalSpace, lowest: bool) -> jax.Array:
        return (Ant if self.egocentric else Maze).view(self, state, goal, space, lowest)
