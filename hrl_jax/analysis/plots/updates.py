"""Curves of the metrics that learners report from their updates."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.plots.figures import axis_label, colours, finish, panels, plain
from hrl_jax.analysis.plots.scores import mean_and_band, row_names
from hrl_jax.core.errors import InputError, match_name

_MOST_SETTINGS = 24


def update_curves(results: Results, metrics: Any, by: str, band: str, ax: Any) -> Figure:
    """A panel for each metric, with a line for each setting that has it."""
    if not (known := results.update_metrics):
        raise InputError("these runs have no logs of their updates; run the sweep with logs above 0")
    wanted = known if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    names = [match_name(name, known, "metric of the updates") for name in wanted]
    lines: dict[str, list[Any]] = {}  # settings that share a job have the same updates
    for name, setting in zip(row_names(results.index()), results.settings, strict=True):
        lines.setdefault(setting.job, [setting]).append(name)
    if len(lines) > _MOST_SETTINGS:
        raise InputError(f"{len(lines):,} settings are too many to draw; select at most {_MOST_SETTINGS}")
    if ax is not None and len(names) > 1:
        raise InputError(f"ax has room for one metric; name one of {', '.join(names)}")
    figure, axes = panels(len(names), (5.6, 4) if len(names) == 1 else (3.8, 2.7), ax=ax)
    logs, handles = np.arange(results.most_logs), {}
    for panel, name in zip(axes, names, strict=True):
        for (setting, *labels), colour in zip(lines.values(), colours(len(lines)), strict=True):
            if name not in results.reader.variables("update_", setting.job):
                continue
            counts, values = (results.read_logs(each, setting, results.seeds, logs) for each in (by, name))
            x, (mean, half) = np.ma.masked_invalid(counts).mean(0).filled(np.nan), mean_and_band(values, band)
            diverged = int(np.isfinite(results.diverged_at(setting)).sum())
            label = plain(" = ".join(labels)) + f" ({diverged} diverged)" * bool(diverged)
            (handles[label],) = panel.plot(x, mean, color=colour, marker="o" * (len(x) <= 10), markersize=3)
            panel.fill_between(x, mean - half, mean + half, color=colour, alpha=0.2, linewidth=0)
        finish(panel, axis_label(by), plain(name))
        panel.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if ax is not None:
        ax.legend(handles.values(), handles, frameon=False, fontsize="small")
        return figure
    columns = max(int(figure.get_figwidth() * 12 / (max(map(len, handles), default=0) + 8)), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * (1 + len(handles) // columns))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns, frameon=False, fontsize="small")
    meaning = "one standard deviation" if band == "std" else "its 95% interval"
    figure.supxlabel(f"Mean of {len(results.seeds):,} seeds, with {meaning}", fontsize="small", color="0.4")
    return figure
