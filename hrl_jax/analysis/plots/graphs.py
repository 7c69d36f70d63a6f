"""The graph that a `SubtaskGraph` agent has inferred, as a table and as a picture."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from hrl_jax.analysis.plots.figures import PALETTE, panels, plain
from hrl_jax.core.errors import InputError
from hrl_jax.learners import SubtaskGraph
from hrl_jax.training.agent import Agent

_STYLES: dict[str, dict[str, Any]] = {
    "uses": {"color": "0.25", "linestyle": "-"},
    "needs": {"color": PALETTE[0], "linestyle": "--"},
}
_PAYS, _PLAIN = "#F8DDA0", "0.95"


def graph_table(agent: Agent) -> pd.DataFrame:
    if not isinstance(agent.learner, SubtaskGraph):
        raise InputError(f"only subtask-graph has a graph, and not this {agent.learner.label()}")
    graph, names = agent.state.knowledge.graph, agent.learner.subtask_names(agent.state, agent.spaces)
    uses, had, unit = map(np.asarray, (graph.uses, graph.needs, graph.unit))

    def named(amounts: np.ndarray) -> dict[str, int]:
        counts = np.rint(amounts / np.where(unit > 0, unit, 1))
        return {names[slot]: int(counts[slot]) for slot in np.flatnonzero(counts > 0).tolist()}

    # A tool that is never lost is held by everything that comes after it, so it is given only where it is first needed.
    needed, tools = np.maximum(uses, had) > 0, np.maximum(had - uses, 0)
    before = np.linalg.matrix_power(needed[:-1] | np.eye(len(unit), dtype=bool), len(unit))
    implied = (needed @ before @ (tools[:-1] > 0)) & ~(uses > 0).any(0)
    rows = {
        names[row]: (
            named(uses[row]),
            named(tools[row] * ~implied[row]),
            float(graph.worth[0, row]),
            int(graph.times[row]),
        )
        for row in np.flatnonzero(graph.times).tolist()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["uses", "needs", "reward", "count"]).rename_axis("effect")


def _places(sources: dict[str, list[str]]) -> dict[str, tuple[int, float]]:
    """Each effect stands to the right of all that it needs, and as near their height as there is room."""
    columns = dict.fromkeys(sources, 0)
    for _ in sources:
        columns = {name: max((columns[each] + 1 for each in needed), default=0) for name, needed in sources.items()}
    places: dict[str, tuple[int, float]] = {}
    for column in sorted(set(columns.values())):
        heights = {
            name: np.mean([places[each][1] for each in needed if each in places] or [0])
            for name, needed in sources.items()
            if columns[name] == column
        }
        for rank, name in enumerate(sorted(heights, key=heights.__getitem__)):
            places[name] = column, rank - (len(heights) - 1) / 2
    return places


def draw_graph(table: pd.DataFrame) -> Figure:
    if table.index.difference(["task"]).empty:
        raise InputError("this agent found no counters in its observations, so it has no graph, and acts as DQN does")
    edges: list[Any] = [
        (kind, *need, name) for name, row in table.iterrows() for kind in _STYLES for need in row[kind].items()
    ]
    edges = [edge for edge in edges if edge[1] in table.index]
    places = _places({name: [edge[1] for edge in edges if edge[3] == name] for name in table.index})
    width, height = np.max(list(places.values()), 0)
    figure, (ax,) = panels(1, (max(1.15 * (width + 1), 4.5), 1.1 * height + 1.6))
    ax.set(xlim=(-0.5, width + 0.5), ylim=(height + 0.6, -height - 0.6))
    ax.set_axis_off()
    boxes = {}
    for name, place in places.items():
        pays = table["reward"][name] > 0.05 * table["reward"].max() > 0
        box = {"boxstyle": "round,pad=0.35", "facecolor": _PAYS if pays else _PLAIN, "edgecolor": "0.4"}
        boxes[name] = ax.text(*place, plain(name), ha="center", va="center", size="small", bbox=box).get_bbox_patch()
    for kind, source, amount, name in edges:
        start, end = np.array(places[source]), np.array(places[name])
        # An arrow that passes a column bends away from the middle, where the longest chain runs.
        bend = np.sign(start[1] + end[1] + 0.01) * 0.9 / (end[0] - start[0]) if end[0] > start[0] + 1 else 0
        style = {"arrowstyle": "-|>", "mutation_scale": 11, "connectionstyle": f"arc3,rad={bend}", **_STYLES[kind]}
        ax.add_patch(
            FancyArrowPatch(places[source], places[name], patchA=boxes[source], patchB=boxes[name], zorder=2, **style)
        )
        if amount > 1:
            x, y = (start + end) / 2 + [0, bend * (end[0] - start[0]) * 0.85]
            label = {"size": "x-small", "bbox": {"color": "white", "pad": 0.5}, "color": _STYLES[kind]["color"]}
            ax.text(x, y, f"×{amount}", ha="center", va="center", **label)
    handles = [*(Line2D([], [], **style) for style in _STYLES.values()), Patch(facecolor=_PAYS, edgecolor="0.4")]
    labels = ["used up", "needed as a tool", "rewarded"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure
