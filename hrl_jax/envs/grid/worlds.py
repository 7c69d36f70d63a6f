"""Grid worlds: reach the goal cell with moves that may slip, past cells that may carry the agent off."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from hrl_jax.core.files import read_toml
from hrl_jax.core.settings import INT32_MAX, Settings, setting
from hrl_jax.core.tables import read, sample, scale_to_index
from hrl_jax.envs.contract import MAX_STEPS, PRESETS
from hrl_jax.envs.finite import FiniteModel
from hrl_jax.envs.grid.layout import DIRECTIONS, Cell, Jump, Layout, as_cell, as_grid, as_jumps, build_layout, rooms


@struct.dataclass
class GridState(environment.EnvState):
    cell: jax.Array
    goal: jax.Array
    limit: jax.Array


@struct.dataclass
class GridParams(environment.EnvParams):
    slip: float = 0.0
    step_reward: float = 0.0
    goal_reward: float = 1.0
    limit_factor: float = 0.0
    move_goal_after: int = INT32_MAX
    goal: int = 0  # an index into the layout's goals


class Grid(Settings, environment.Environment):
    """A grid world, whose observation is the number of the agent's cell among the free ones, row by row.

    The actions are up, down, left and right. A move into a wall, or over the edge, stays in place.

    Args:
        grid: the map, with a line for each row: # is a wall, . or a space floor, G the goal, S a start, and m a cell
            that the goal may move to. With no S, every free cell but the goal is a start.
        goal: (row, column) from the top left, counted from 0, in place of G.
        slip: the probability of moving in one of the other three directions.
        step_reward: the reward of every frame.
        goal_reward: added on reaching the goal, which ends the episode.
        max_steps: the time limit, in frames.
        limit_factor: if above 0, an episode is also truncated after so many times the shortest path from its start.
        move_goal_after: the episodes after which each seed's goal moves to a random cell marked m; None for never.
        jumps: a list of (from, to, probability), or of dictionaries with those keys. On entering the cell `from`,
            the agent is carried to the cell `to` with that probability.
    """

    version: ClassVar[int] = 1
    main_metric: ClassVar[str] = "steps"

    grid: str = setting(convert=as_grid)
    goal: Cell | None = setting(None, convert=as_cell)
    slip: float = setting(0.0, low=0, high=1)
    step_reward: float = 0.0
    goal_reward: float = 1.0
    max_steps: int = setting(1000, low=1, high=MAX_STEPS, traced=True)
    limit_factor: float = setting(0.0, low=0, high=MAX_STEPS)
    move_goal_after: int | None = setting(None, low=0, traced=True)
    jumps: tuple[Jump, ...] = setting((), convert=as_jumps)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.layout  # refuses a bad map now

    @property
    def layout(self) -> Layout:
        """The map as arrays. Its `cells` has the row and column of each observation."""
        return build_layout(self.grid, self.goal, self.jumps, self.move_goal_after is not None)

    @property
    def default_params(self) -> GridParams:
        return GridParams(
            max_steps_in_episode=self.max_steps,
            slip=self.slip,
            step_reward=self.step_reward,
            goal_reward=self.goal_reward,
            limit_factor=self.limit_factor,
            move_goal_after=INT32_MAX if self.move_goal_after is None else self.move_goal_after,
        )

    def without_params(self) -> "Grid":
        """The same environment whatever its `default_params` are, so that those share a compilation."""
        moves = None if self.move_goal_after is None else 0
        return self.replace(
            slip=0, step_reward=0, goal_reward=0, max_steps=MAX_STEPS, limit_factor=0, move_goal_after=moves
        )

    def episode_params(self, key: jax.Array, params: Any, episode: jax.Array) -> GridParams:
        """The parameters of one of a seed's episodes, which say where its goal is.

        Args:
            key: a random key, the same for all the seed's episodes.
            params: the environment's parameters.
            episode: the episode's number, from 0.
        """
        if self.move_goal_after is None:
            return params
        moved = 1 + scale_to_index(jax.random.uniform(key, dtype=jnp.float32), len(self.layout.goals) - 1)
        return params.replace(goal=jnp.where(episode >= params.move_goal_after, moved, 0))

    def _probabilities(self, cell: Any, action: Any, params: GridParams) -> list[jax.Array]:
        """The chance of each of the cell's successors. Stepping and the model both come from this."""
        moves = [jnp.where(action == d, 1 - params.slip, params.slip / 3) for d in range(len(DIRECTIONS))]
        if self.layout.jump is None:
            return moves
        chances = self.layout.jump.astype(jnp.result_type(float))  # the solver works in float64
        pairs = list(zip(moves, read(chances, cell), strict=True))
        return [move * (1 - jump) for move, jump in pairs] + [move * jump for move, jump in pairs]

    def _goal(self, params: GridParams) -> jax.Array:
        return read(self.layout.goals, params.goal if len(self.layout.goals) > 1 else 0)

    def _limit(self, start: Any, params: GridParams) -> jax.Array:
        scaled = jnp.ceil(params.limit_factor * read(self.layout.distance, params.goal, start))
        limit = params.max_steps_in_episode
        return jnp.where(params.limit_factor > 0, jnp.minimum(scaled, limit), limit).astype(jnp.int32)

    def reset_env(self, key: jax.Array, params: GridParams) -> tuple[jax.Array, GridState]:
        starts, goal = self.layout.starts, self._goal(params)
        # Draw among the starts other than the goal, by skipping the goal's place in their sorted list.
        goal_is_start = read(np.isin(self.layout.goals, starts), params.goal)
        index = scale_to_index(jax.random.uniform(key, dtype=jnp.float32), len(starts) - goal_is_start)
        index += goal_is_start & (read(starts, index) >= goal)
        cell = read(starts, index)
        return cell, GridState(time=jnp.int32(0), cell=cell, goal=goal, limit=self._limit(cell, params))

    def step_env(
        self, key: jax.Array, state: Any, action: Any, params: GridParams
    ) -> tuple[jax.Array, GridState, jax.Array, jax.Array, dict[str, jax.Array]]:
        outcome = sample(key, self._probabilities(state.cell, action, params))
        state = state.replace(time=state.time + 1, cell=read(self.layout.successor, state.cell, outcome))
        arrived = self.is_terminated(state, params)
        reward = jnp.float32(params.step_reward + params.goal_reward * arrived)
        return state.cell, state, reward, arrived, {"success": arrived}

    def is_terminated(self, state: GridState, params: GridParams) -> jax.Array:
        return state.cell == state.goal

    def is_truncated(self, state: GridState, params: GridParams) -> jax.Array:
        return state.time >= state.limit

    def observe(self, key: jax.Array, state: GridState, action: Any, params: GridParams) -> jax.Array:
        return state.cell

    def region(self, state: GridState) -> jax.Array:
        """The number of the room that the agent is in. A room is a part of the map between one-cell doorways.

        Args:
            state: the environment's state.
        """
        return read(rooms(self.layout), state.cell)

    def model(self, params: GridParams | None = None) -> FiniteModel:
        """The transition model, whose states are numbered as they are observed.

        Args:
            params: the environment's parameters; `default_params` by default.
        """
        params = self.default_params if params is None else params
        layout = self.layout
        cells, actions = jnp.arange(len(layout.cells)), jnp.arange(self.num_actions)
        probability = jax.vmap(lambda cell: jnp.stack(self._probabilities(cell, actions, params), -1))(cells)
        terminal = cells == self._goal(params)
        arrival = (probability * terminal[layout.successor][:, None]).sum(-1)
        start = np.isin(np.arange(len(cells)), layout.starts) & ~terminal
        return FiniteModel(
            successor=layout.successor,
            probability=probability,
            reward=params.step_reward + params.goal_reward * arrival,
            terminal=terminal,
            start=start / start.sum(dtype=probability.dtype),
            limit=jax.vmap(lambda cell: self._limit(cell, params))(cells),
            moves=layout.successor[:, : self.num_actions],
        )

    @property
    def num_actions(self) -> int:
        return len(DIRECTIONS)

    def action_space(self, params: GridParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: GridParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(len(self.layout.cells))

    def state_space(self, params: GridParams | None = None) -> spaces.Dict:
        cell, frames = self.observation_space(), spaces.Discrete(self.max_steps + 1)
        return spaces.Dict({"time": frames, "cell": cell, "goal": cell, "limit": frames})


_FOURROOMS = read_toml(PRESETS / "fourrooms.toml")
_GRIDWORLD = read_toml(PRESETS / "gridworld.toml")


class FourRooms(Grid):
    """The four rooms of Sutton, Precup and Singh (1999), with the goal in the east doorway, as in P1.

    Args:
        grid: the map; by default the four rooms, with 104 free cells and a start anywhere but at the goal.
        slip: the probability of moving in one of the other three directions; 1/3 by default.
        goal, step_reward, goal_reward, max_steps, limit_factor, move_goal_after, jumps: as in `Grid`.
    """

    grid: str = setting(_FOURROOMS["grid"], convert=as_grid)
    slip: float = setting(_FOURROOMS["slip"], low=0, high=1)


class GridWorld(Grid):
    """The ring of P1's Appendix B, on which the four returns are -8, -11, -12 and -14.

    Args:
        grid: the map; by default the ring.
        step_reward, goal_reward: the reward of every frame, and what the goal adds; −1 and 0 by default.
        jumps: as in `Grid`. By default, entering a bottom corner jumps ahead with probability 1/2.
        goal, slip, max_steps, limit_factor, move_goal_after: as in `Grid`.
    """

    grid: str = setting(_GRIDWORLD["grid"], convert=as_grid)
    step_reward: float = _GRIDWORLD["step_reward"]
    goal_reward: float = _GRIDWORLD["goal_reward"]
    jumps: tuple[Jump, ...] = setting(as_jumps(_GRIDWORLD["jumps"]), convert=as_jumps)
