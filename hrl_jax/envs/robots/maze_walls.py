"""From a text map to the walls of a maze, which a body slides along."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.envs.grid.layout import as_grid, build_layout
from hrl_jax.envs.robots.arena import CLEARANCE

MAX_SIDE = 100  # cells
_SLACK = 0.01  # so that rounding never has a body overlap the wall that it rests on
_RIM = 2  # cells of wall around the map, which is as far as `confine` looks


def as_maze(text: Any) -> str:
    """A grid world's map, if it is no larger than a maze may be and has a way from every start to its goal."""
    grid = as_grid(text)
    rows = grid.splitlines()
    if rows and max(len(rows), len(rows[0])) > MAX_SIDE:
        raise InputError(f"the maze has {len(rows)} rows of {len(rows[0])} cells; the limit is {MAX_SIDE} of each")
    build_layout(grid, None, (), False)
    return grid


@dataclasses.dataclass(frozen=True, eq=False)
class MazeWalls:
    """A maze in the plane: x grows to the right and y upwards, from the centre of the first start.

    Attributes:
        solid: [columns, rows] its walls, from the lower left, with a rim of them all round.
        corner: the lower left of that rim.
        floor, starts: [n, 2] the centres of the cells that have a way to the goal, and of the starts.
        goal: the centre of G.
    """

    cell_size: float
    solid: np.ndarray
    corner: np.ndarray
    floor: np.ndarray
    starts: np.ndarray
    goal: np.ndarray

    @classmethod
    @functools.lru_cache(maxsize=64)
    def of(cls, grid: str, cell_size: float) -> "MazeWalls":
        layout = build_layout(grid, None, (), False)
        cells = np.stack([layout.cells[:, 1], len(layout.number) - 1 - layout.cells[:, 0]], 1)
        origin = cells[layout.starts[0]]
        centres, corner = (np.asarray(cell_size * (each - origin), np.float32) for each in (cells, -_RIM - 0.5))
        solid = np.pad(layout.number[::-1].T < 0, _RIM, constant_values=True)
        connected = layout.distance[0] < len(cells)
        return cls(cell_size, solid, corner, centres[connected], centres[layout.starts], centres[layout.goals[0]])

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower left and upper right of the floor."""
        return self.floor.min(0) - self.cell_size / 2, self.floor.max(0) + self.cell_size / 2

    @property
    def centre(self) -> np.ndarray:
        return np.mean(self.bounds, 0)

    @property
    def half_width(self) -> float:
        return float(np.ptp(self.bounds, 0).max() / 2)

    @property
    def walls(self) -> np.ndarray:
        """[n, 4] the centre and half-sizes of each solid cell."""
        centres = self.corner + self.cell_size * (np.argwhere(self.solid) + 0.5)
        return np.hstack([centres, np.full_like(centres, self.cell_size / 2)])

    def place(self, key: jax.Array) -> jax.Array:
        """Anywhere on the floor, but for the edges of cells, so that a body there touches no wall."""
        cell_key, offset_key = split(key)
        offset = jax.random.uniform(offset_key, (2,), jnp.float32, -1, 1)
        return jax.random.choice(cell_key, self.floor) + (self.cell_size / 2 - CLEARANCE) * offset

    def _slide(self, here: jax.Array, wanted: jax.Array, axis: int) -> jax.Array:
        """Along one axis, as far as walls allow. It never goes past the next cell, and so cannot jump one."""
        along, across = (here - self.corner)[axis], (here - self.corner)[1 - axis]
        sides = np.array([-1, 1], np.int32)
        lanes = jnp.int32((across + jnp.float32(sides) * (CLEARANCE - _SLACK)) / self.cell_size)
        cell = jnp.int32(along / self.cell_size)
        blocked = jnp.asarray(self.solid.T if axis else self.solid)[cell + sides[:, None], lanes].any(1)
        room = self.cell_size * jnp.where(blocked, 0.5, 1.5) - CLEARANCE
        low, high = self.corner[axis] + self.cell_size * (jnp.float32(cell) + 0.5) + jnp.float32(sides * room)
        return jnp.clip(wanted, low, high)

    def confine(self, before: jax.Array, position: jax.Array, velocity: jax.Array) -> tuple[jax.Array, jax.Array]:
        """As `Arena.confine`, for a body that was clear of the walls `before`."""
        x = self._slide(before[:2], position[0], 0)
        confined = jnp.stack([x, self._slide(jnp.stack([x, before[1]]), position[1], 1)])
        return confined, jnp.where((confined - position) * velocity < 0, 0, velocity)
