"""A point mass in the ant's arenas, for tests and quick experiments."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from hrl_jax.core.settings import setting
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.envs.goals import GoalSpace, GoalState, box
from hrl_jax.envs.robots.arena import FOUR_ROOMS, REACHER, Arena, ArenaEnv

TOP_SPEED = 0.3  # along each axis, in a frame: about that of a trained ant


class Point(ArenaEnv):
    """The state is x, y and their change in the last frame. Each frame goes halfway to the velocity asked for."""

    actions: ClassVar[spaces.Box] = box([-1, -1], 1)

    def __init_subclass__(cls, arena: Arena | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if arena is None:  # it keeps its parent's
            return
        bounds = np.repeat([arena.half_width, TOP_SPEED], 2)
        cls.arena, cls.states = arena, box(-bounds, bounds)
        cls.goals = GoalSpace(lambda state: state[:2], -bounds[:2], bounds[:2], arena.tolerance, TOP_SPEED / 2)

    def begin(self, key: jax.Array, params: Any) -> tuple[jax.Array, jax.Array]:
        start, goal = self.arena.start_and_goal(key)
        return jnp.pad(start, (0, 2)), goal

    def move(self, key: jax.Array, state: GoalState, action: jax.Array, params: Any) -> jax.Array:
        velocity = (state.body[2:] + TOP_SPEED * action) / 2
        position, velocity = self.arena.confine(state.body, state.body[:2] + velocity, velocity)
        return jnp.concatenate([self.teleported(key, state, position, params), velocity])

    def outline(self, state: np.ndarray) -> np.ndarray:
        """The points [1, 2] that an animation draws: the mass's x and y.

        Args:
            state: one state vector.
        """
        return state[None, :2]


class PointReacher(Point, arena=REACHER):
    """A point mass that must cross the open square of `AntReacher`, and costs almost nothing to simulate.

    The state is x, y and their change in the last frame. An action asks for a velocity, and each frame goes halfway
    to it. A goal is x and y, within 0.5. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the start area.
    """


class PointFourRooms(Point, arena=FOUR_ROOMS):
    """A point mass that must get to a goal in another of the rooms of `AntFourRooms`.

    The state is x, y and their change in the last frame. An action asks for a velocity, and each frame goes halfway
    to it. A goal is x and y, within 0.4. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the start area.
    """

    max_steps: int = setting(700, low=1, high=MAX_STEPS)
