"""Drawing the maps of grid worlds and of Minecraft."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from hrl_jax.core.errors import InputError
from hrl_jax.envs.grid.layout import DIRECTIONS, Layout
from hrl_jax.envs.grid.worlds import Grid
from hrl_jax.envs.minecraft.game import Minecraft

WALL = "0.3"
_OBJECT_COLOURS = matplotlib.colormaps["Pastel1"]


def layout_of(env: Any) -> Layout:
    if not isinstance(env, Grid):
        raise InputError(f"this picture needs a grid world's map, which {env.name} does not have")
    return env.layout


def panel_size(layout: Layout, longer: float) -> tuple[float, float]:
    rows, columns = layout.number.shape
    scale = longer / max(rows, columns)
    return max(columns * scale, longer / 2), max(rows * scale, longer / 4) + 0.4


def draw_map(
    ax: Axes, env: Grid, values: Any = None, *, goal: int = 0, palette: str | Colormap = "viridis", **limits: Any
) -> Any:
    """Draws a grid world's walls, its goal and, if there are at most four, its starts.

    Args:
        ax: the axes to draw on.
        env: a grid world.
        values: [cells], drawn as a heat map. Without them, the jumps are drawn as arrows.
        goal: which of the map's goals to mark, from 0.
        palette: the heat map's matplotlib colour map, or its name.
        **limits: passed to `imshow`, such as `vmin` and `vmax`.

    Returns:
        The heat map's image, for a colour bar.
    """
    layout = layout_of(env)
    shown = np.zeros(len(layout.cells)) if values is None else np.asarray(values, float)
    colours = matplotlib.colormaps.get_cmap("Greys" if values is None else palette).with_extremes(bad="0.85")
    image = ax.imshow(shown[layout.number], colours, interpolation="nearest", **limits)
    walls = np.zeros((*layout.number.shape, 4))
    walls[layout.number < 0] = matplotlib.colors.to_rgba(WALL)
    ax.imshow(walls, interpolation="nearest")
    marks = {"G": layout.goals[[goal]]} | ({"S": layout.starts} if len(layout.starts) <= 4 else {})
    for mark, cells in marks.items():
        for row, column in layout.cells[cells]:
            box = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "linewidth": 0.5}
            ax.text(column, row, mark, ha="center", va="center", fontsize=7, weight="bold", bbox=box, zorder=5)
    for jump in env.jumps if values is None else ():
        arrow = {
            "arrowstyle": "->",
            "linestyle": "--",
            "color": "0.6",
            "connectionstyle": f"arc3,rad={0.8 / (1 + math.dist(jump.source, jump.target))}",
        }
        ax.annotate("", jump.target[::-1], jump.source[::-1], arrowprops=arrow)
    ax.set(xticks=[], yticks=[])
    return image


def draw_arrows(ax: Axes, layout: Layout, actions: Any, colour: Any) -> None:
    rows, columns = layout.cells.T
    down, right = 0.7 * np.array(DIRECTIONS)[np.asarray(actions)].T
    ax.quiver(
        columns,
        rows,
        right,
        down,
        color=colour,
        angles="xy",
        units="xy",
        scale=1,
        width=0.11,
        headwidth=3.5,
        headlength=3,
        headaxislength=3,
        pivot="middle",
    )


def draw_minecraft(ax: Axes, env: Minecraft, state: Any) -> list[Any]:
    """Draws one state of Minecraft: every object with its name, the agent as an arrow, and what it holds.

    Args:
        ax: the axes to draw on.
        env: the environment.
        state: one of its states, as `reset` and `step` return them.

    Returns:
        The matplotlib artists that it added, the agent's last.
    """
    cells, kinds = np.reshape(state.cells, (env.size, env.size)), env.rules.kinds
    palette = matplotlib.colors.to_rgba_array(
        ["white", WALL, *_OBJECT_COLOURS(np.arange(len(kinds)) % 8)]
    )  # the ninth is nearly white
    drawn: list[Any] = [ax.imshow(palette[cells], interpolation="nearest")]
    for row, column in np.argwhere(cells > 1):
        name = kinds[cells[row, column]].replace("workshop ", "shop\n")[:8]
        drawn.append(ax.text(column, row, name, ha="center", va="center", fontsize=420 / max(len(name), 6) / env.size))
    row, column = divmod(int(state.position), env.size)
    drawn += ax.plot(column, row, "^v<>"[state.facing], color="black", markersize=120 / env.size, zorder=6)
    ax.set(xticks=[], yticks=[], xlabel=env.holding(state))
    return drawn
