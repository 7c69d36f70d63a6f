"""The picture of an exact solution: values, and a trajectory for each of the four returns (P1, Figure 3)."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hrl_jax import exact
from hrl_jax.analysis.plots.figures import PALETTE, panels
from hrl_jax.analysis.plots.maps import draw_map, layout_of, panel_size
from hrl_jax.envs.finite import as_model
from hrl_jax.hierarchy import ME

_MOST_NUMBERED = 120  # cells


def plot_solution(
    env: Any, tree: exact.TaskTree, solution: exact.Solution, *, seed: int = 0, episodes: int = 40
) -> Figure:
    """The values of a grid world's cells, and one trajectory, for each of a solution's four returns (P1, Figure 3).

    Each trajectory is the one nearest the mean length, of some sampled from the farthest start.

    Args:
        env: a grid world.
        tree: the task tree that was solved.
        solution: what `exact.solve` returned for them.
        seed: the seed of the sampled episodes.
        episodes: how many are sampled for each return.
    """
    layout, model = layout_of(env), as_model(env)
    start = np.where(model.start > 0, layout.distance[0], -1).argmax()
    model = model._replace(start=np.arange(len(model.start)) == start)
    figure, axes = panels(8, panel_size(layout, 3.4), 4)
    by_case = np.array([values.states for values in solution.values.values()])
    # J_D can be worse than the rest by orders of magnitude, so the colours follow the other three.
    limits = {"vmin": np.ma.masked_invalid(by_case[:3]).min(), "vmax": np.ma.masked_invalid(by_case).max()}
    frames = int(min(6 * layout.distance[0, start] + 20, 5000))
    for (name, (target, mode)), values, above, below in zip(exact.CASES.items(), by_case, axes, axes[4:], strict=False):
        image = draw_map(above, env, values, **limits)
        above.set_title(
            f"{name} = {getattr(solution, name):,.6g}\nπ{'*' if target == ME else '⁻'} under {mode.name.upper()}",
            fontsize="medium",
        )
        for cell in np.flatnonzero(~model.terminal) if len(values) <= _MOST_NUMBERED else ():
            dark, size = (image.norm(values[cell]) < 0.6 and np.isfinite(values[cell]), 75 / max(layout.number.shape))
            text = f"{values[cell]:.0f}" if abs(values[cell]) < 999.5 else f"{values[cell] / 1000:.0f}k"
            shift = 0.33 * (cell in layout.starts and len(layout.starts) <= 4)
            above.text(
                layout.cells[cell, 1],
                layout.cells[cell, 0] - shift,
                text,
                ha="center",
                va="center",
                fontsize=min(size, 8),
                color="w" if dark else "k",
            )

        played = exact.simulate(model, tree, solution.policies[name], mode, episodes=episodes, frames=frames, seed=seed)
        lengths = np.asarray(played.valid.sum(1))
        typical = np.abs(lengths - lengths.mean()).argmin()
        states, tasks, reached = (
            np.asarray(x[typical, : lengths[typical]]) for x in (played.state, played.task, played.next_state)
        )
        # A little drift keeps a cell's second visit from hiding its first.
        points = (
            layout.cells[np.append(states[:1], reached)][:, ::-1] + np.linspace(-0.25, 0.25, len(states) + 1)[:, None]
        )
        stretch = np.cumsum(np.diff(tasks, prepend=tasks[0]) != 0)
        draw_map(below, env)
        lines = LineCollection(
            list(np.stack([points[:-1], points[1:]], 1)),
            colors=[PALETTE[n % 6] for n in stretch],
            linewidths=2.5,
            linestyles=[":" if jumped else "-" for jumped in (np.abs(np.diff(points, axis=0)).sum(1) > 1.6)],
        )
        below.add_collection(lines)
        below.set_title(f"{len(states)} frames" + ", cut short" * (not model.terminal[reached[-1]]), fontsize="medium")
    axes[0].set_ylabel("Value of each cell")
    axes[4].set_ylabel("One episode; a new colour is a new subtask", fontsize="small")
    figure.set_figwidth(figure.get_figwidth() + 0.9)
    figure.colorbar(image, ax=axes[:4], label="Expected return", shrink=0.9, extend="min")
    return figure
