"""From an ASCII grid to the tables that a grid world steps with."""

import functools
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from hrl_jax.core.errors import InputError
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import as_number

Cell = tuple[int, int]

DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right, as (row, column)
MAX_CELLS = 1_000_000
MAX_DISTANCES = 50_000_000
_SYMBOLS = "#.SGm"
_SPELLINGS = str.maketrans(" sgM", ".SGm")


class Jump(NamedTuple):
    """A cell that may carry the agent off when it is entered.

    Args:
        source: that cell, as (row, column).
        target: the cell that the agent is carried to.
        probability: the chance that it is.
    """

    source: Cell
    target: Cell
    probability: float


class Layout(NamedTuple):
    """A map's S free cells, numbered row by row."""

    number: np.ndarray  # [rows, columns], -1 on walls
    cells: np.ndarray  # [S, 2] row and column
    successor: np.ndarray  # [S, 4] by direction; with jumps [S, 8], the last four where a jump lands
    jump: np.ndarray | None  # [S, 4] the probability of a jump after a move in each direction
    starts: np.ndarray  # the cells marked S, or all of them
    goals: np.ndarray  # [G] the goal, then the cells that it may move to
    distance: np.ndarray  # [G, S] the fewest frames to each goal


def as_grid(text: Any) -> str:
    """A grid in its one spelling: no indentation or blank lines, and '.' for floor."""
    if not isinstance(text, str):
        raise InputError('grid must be text between """ marks, one line for each row')
    rows = textwrap.dedent("\n".join(line.rstrip() for line in text.splitlines() if line.strip())).splitlines()
    rows = [row.translate(_SPELLINGS) for row in rows]
    if sum(map(len, rows)) > MAX_CELLS:
        raise InputError(f"the grid has {sum(map(len, rows)):,} cells; the limit is {MAX_CELLS:,}")
    for number, row in enumerate(rows):
        for symbol in sorted(set(row) - set(_SYMBOLS)):
            raise InputError(
                f"unknown symbol {symbol!r} at ({number}, {row.index(symbol)}) of the grid; "
                "use # for a wall, . for floor, S for a start, G for the goal and m where it may move"
            )
        if len(row) != len(rows[0]):
            raise InputError(
                f"row {number} of the grid has {len(row)} cells and row 0 has {len(rows[0])}; "
                "make them equal, with . for floor at the edges"
            )
    return "\n".join(rows)


def as_cell(cell: Any) -> Cell:
    parts = cell.strip("()[] ").split(",") if isinstance(cell, str) else cell
    if not isinstance(parts, list | tuple | np.ndarray) or len(parts) != 2:
        raise InputError(f"a cell must be (row, column), not {cell!r}")
    return as_number("a row", parts[0], int), as_number("a column", parts[1], int)


def as_jumps(jumps: Any) -> tuple[Jump, ...]:
    fields = ("from", "to", "probability")

    def as_jump(jump: Any) -> Jump:
        if isinstance(jump, Mapping):
            table = match_keys(jump, fields, "jump key")
            jump = [table[field] for field in fields if field in table]
        if not isinstance(jump, list | tuple) or len(jump) != 3:
            raise InputError(f"a jump needs from, to and probability, not {jump!r}")
        return Jump(as_cell(jump[0]), as_cell(jump[1]), as_number("a jump's probability", jump[2], float, 0, 1))

    return tuple(map(as_jump, jumps if isinstance(jumps, list | tuple) else [jumps]))


def graph(successor: np.ndarray, possible: Any = True) -> sparse.csr_array:
    """The directed graph with an edge from each state to those of its successors that are possible."""
    sources, branches = np.nonzero(np.broadcast_to(possible, successor.shape))
    edges = (sources, successor[sources, branches])
    return sparse.csr_array((np.ones(len(sources)), edges), shape=(len(successor),) * 2)


def distances_to(edges: sparse.csr_array, targets: Any) -> np.ndarray:
    """[targets, S] the fewest edges from each state to each target; infinite where there is no way."""
    return csgraph.dijkstra(edges.T, indices=targets, unweighted=True)


def _nearest(cells: np.ndarray, to: Any) -> Cell:
    row, column = cells[np.abs(cells - to).sum(axis=1).argmin()]
    return int(row), int(column)


@functools.lru_cache(maxsize=64)
def build_layout(grid: str, goal: Cell | None, jumps: tuple[Jump, ...], goal_moves: bool) -> Layout:
    symbols = np.array([list(row) for row in grid.splitlines()], "U1", ndmin=2)
    free = symbols != "#"
    cells = np.argwhere(free)
    if len(cells) < 2:
        raise InputError(f"the grid needs at least 2 free cells, and has {len(cells)}")
    number = np.where(free, np.cumsum(free).reshape(free.shape) - 1, -1).astype(np.int32)

    def free_cell(cell: Cell, role: str) -> int:
        if not (cells == cell).all(axis=1).any():
            raise InputError(f"{role} {cell} is not a free cell; the nearest one is {_nearest(cells, cell)}")
        return int(number[cell])

    marked = number[symbols == "G"]
    if goal is None and len(marked) != 1:
        found = "no goal" if len(marked) == 0 else f"{len(marked)} goals"
        example = _nearest(cells, cells[marked[0] if len(marked) else -1])
        raise InputError(f"the grid has {found}; mark exactly one free cell with G, such as {example}")
    goals = np.array([marked[0] if goal is None else free_cell(goal, "the goal")], np.int32)
    if goal_moves:
        goals = np.append(goals, np.setdiff1d(number[symbols == "m"], goals))
        if len(goals) == 1:
            raise InputError("move_goal_after is set, but the grid marks no other cell with m for the goal")
        if len(goals) * len(cells) > MAX_DISTANCES:
            raise InputError(f"too many cells are marked m: this map allows {MAX_DISTANCES // len(cells) - 1}")
    starts = number[symbols == "S"] if (symbols == "S").any() else number[free]
    if len(starts) == 1 and starts[0] in goals:
        others = np.delete(cells, goals, axis=0)
        raise InputError(f"the goal is the only start; the nearest other cell is {_nearest(others, cells[starts])}")

    here = number[free][:, None]
    beside = np.stack([np.pad(number, 1, constant_values=-1)[*(cells + 1 + d).T] for d in DIRECTIONS], axis=1)
    successor = np.where(beside < 0, here, beside)
    jump, possible = None, np.ones(successor.shape, bool)
    if jumps:
        landing, chance = number[free], np.zeros(len(cells))
        for source, target, probability in jumps:
            cell = free_cell(source, "the jump from")
            if sum(other.source == source for other in jumps) > 1:
                raise InputError(f"more than one jump starts from {source}; keep one")
            landing[cell], chance[cell] = free_cell(target, "the jump to"), probability
        jump = np.where(successor == here, 0, chance[successor])  # bumping into a wall enters nothing
        successor = np.hstack([successor, landing[successor]])
        possible = np.hstack([jump < 1, jump > 0])

    edges = graph(successor, possible)
    distance = distances_to(edges, goals)
    for target, to_target in zip(goals, distance, strict=True):
        for cut_off in starts[np.isinf(to_target[starts])][:1]:
            reachable = np.setdiff1d(csgraph.breadth_first_order(edges, cut_off)[0], cut_off)
            hint = "wall that cell off or open a way from it"
            if len(reachable):
                hint = f"the nearest cell that can be is {_nearest(cells[reachable], cells[target])}"
            source, goal = (_nearest(cells, cells[cell]) for cell in (cut_off, target))
            raise InputError(f"the goal {goal} cannot be reached from the start {source}; {hint}")
    distance = np.where(np.isinf(distance), len(cells), distance).astype(np.int32)
    return Layout(number, cells, successor, jump, starts, goals, distance)


def rooms(layout: Layout) -> np.ndarray:
    """[S] the room of each cell. A doorway, which has walls on two opposite sides, joins the nearest room."""
    wall = np.pad(layout.number < 0, 1, constant_values=True)
    narrow = (wall[:-2, 1:-1] & wall[2:, 1:-1]) | (wall[1:-1, :-2] & wall[1:-1, 2:])
    labels = ndimage.label((layout.number >= 0) & ~narrow)[0]
    nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return np.maximum(labels[tuple(nearest)][tuple(layout.cells.T)] - 1, 0)
