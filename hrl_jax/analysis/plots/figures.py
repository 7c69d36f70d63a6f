"""What every picture shares: colours, labels and layout."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")

_UNITS = {
    "steps": "Steps per episode",
    "return": "Return per episode",
    "success": "Success rate",
    "switches": "Switches per episode",
    "excess_steps": "Steps per episode above the optimum",
    "frames": "Training frames",
    "episodes": "Training episodes",
}


def colours(count: int) -> list[Any]:
    return list(
        PALETTE[:count] if count <= len(PALETTE) else matplotlib.colormaps["viridis"](np.linspace(0, 0.95, count))
    )


def plain(text: Any) -> str:
    """Text that matplotlib will not read as mathematics, or hide for a leading underscore."""
    return "\N{ZERO WIDTH SPACE}" * str(text).startswith("_") + str(text).replace("$", r"\$")


def axis_label(metric: str) -> str:
    return plain(_UNITS.get(metric, f"{metric} per episode"))


def panels(
    count: int, size: tuple[float, float], columns: int = 3, ax: Axes | None = None, **shared: Any
) -> tuple[Any, list[Axes]]:
    """A figure with `count` axes, or the figure of `ax`."""
    if ax is not None:
        return ax.figure, [ax] * count
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def finish(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set(xlabel=x, ylabel=y)
    ax.set_title(plain(title), fontsize="medium")
    ax.tick_params(labelbottom=True, labelleft=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
