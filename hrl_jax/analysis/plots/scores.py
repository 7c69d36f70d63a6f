"""Learning curves, SME against ME, sensitivity and performance profiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from hrl_jax.analysis.data.measures import TRAINING, Metric
from hrl_jax.analysis.data.results import NOT_APPLICABLE, Results
from hrl_jax.analysis.plots.figures import axis_label, colours, finish, panels, plain
from hrl_jax.analysis.statistics.summaries import Sample, counts
from hrl_jax.core.errors import InputError
from hrl_jax.hierarchy import FRAMEWORKS
from hrl_jax.storage.manifest import GridPoint

MAX_PANELS = 24
_DASHES = ("-", "--", ":", "-.")
_LONGEST_LEGEND = 16


def _named(names: Any, labels: Any) -> str:
    words = (
        str(label) if name in ("framework", "learner", "env", None) else f"{name} = {label}"
        for name, label in zip(names, labels, strict=True)
        if label != NOT_APPLICABLE
    )
    return ", ".join(words)


def row_names(index: pd.Index) -> list[str]:
    return [_named(index.names, labels if index.nlevels > 1 else [labels]) for labels in index]


def layout_of_settings(results: Results) -> tuple[dict[str, list[tuple[str, GridPoint]]], dict[str, Any]]:
    """The named settings of each panel, and each name's colour. Methods share a panel; other keys split them."""
    varied = [key for key, labels in results.grid.items() if len(labels) > 1]
    coloured = [key for key in varied if key in ("learner", "framework", *results.listed)]
    coloured = coloured or [key for key in varied if key != "env"][:1]
    split = [key for key in varied if key not in coloured]
    by_panel: dict[str, dict[str, GridPoint]] = {}
    for setting in results.manifest.settings:
        name = _named(coloured, [NOT_APPLICABLE if key in setting.ignored else setting.labels[key] for key in coloured])
        title = _named(split, [setting.labels[key] for key in split])
        by_panel.setdefault(title, {})[name or results.learner_name(setting)] = setting
    if len(by_panel) > MAX_PANELS:
        raise InputError(
            f"this would take {len(by_panel)} panels; select at most {MAX_PANELS} values of {' and '.join(split)}"
        )
    names = list(dict.fromkeys(name for lines in by_panel.values() for name in lines))
    if FRAMEWORKS.keys() >= set(names):  # each keeps its colour in every figure
        names = list(FRAMEWORKS)
    return {title: list(lines.items()) for title, lines in by_panel.items()}, dict(
        zip(names, colours(len(names)), strict=True)
    )


def legend(ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    step = -(-len(labels) // _LONGEST_LEGEND) or 1
    if handles:
        ax.legend(handles[::step], labels[::step], frameon=False, fontsize="small")


def _scale(ax: Axes, values: list[np.ndarray], metric: str) -> None:
    """Steps fall by orders of magnitude, and what matters is where they settle."""
    shown = np.ma.masked_invalid(np.concatenate(values))
    if metric == "steps" and shown.count() and shown.max() > 8 * shown.min():
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,.10g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
        ax.set_ylim(shown.min() / 1.2, shown.max() * 1.2)


def _with_counts(name: str, metric: Metric, setting: GridPoint) -> str:
    """A legend's entry, with the runs and episodes that its final value leaves out."""
    counted = counts(Sample(metric.results, setting, metric.final(setting)))
    notes = [f"{counted[kind]} {kind}" for kind in ("diverged", "censored", "pending") if counted[kind]]
    if (share := counted["episode_share"]) is not None and share < 1:
        notes.append(f"{share:.0%} of episodes at the end")
    return plain(name) + f" ({', '.join(notes)})" * bool(notes)


def mean_and_band(values: np.ndarray, band: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds, and the band's half width."""
    seen = np.ma.masked_invalid(values)
    count = np.maximum(seen.count(0), 2)
    spread = np.ma.filled(seen.std(0) * np.sqrt(count / (count - 1)), np.nan)
    return seen.mean(0).filled(np.nan), spread if band == "std" else stats.t.ppf(0.975, count - 1) * spread / np.sqrt(
        count
    )


def _optima(results: Results, settings: Any) -> Iterator[float]:
    yield from {results.record(setting)["optimal_steps"] for _, setting in settings} - {None}


def learning_curves(metrics: list[Metric], by: str, band: str, ax: Axes | None) -> Figure:
    """One line for each setting and each of `metrics`, which differ in their mode."""
    results, name = metrics[0].results, metrics[0].name
    layout, colour = layout_of_settings(results)
    figure, axes = panels(len(layout), (5.6, 4), ax=ax, sharey="env" not in results.grid)
    shown = []
    for panel, (title, settings) in zip(axes, layout.items(), strict=True):
        for order, metric in enumerate(metrics):
            lines: dict[Any, list[tuple[str, GridPoint]]] = {}  # settings that share a job and a mode are one line
            for label, setting in settings:
                lines.setdefault((setting.job, metric.mode or setting.deployment), []).append((label, setting))
            for alike in lines.values():
                (first, setting), label = alike[0], " = ".join(label for label, _ in alike)
                x, values = metric.curve(setting, by)
                mean, half = mean_and_band(values, band)
                label = _with_counts(label + f", {metric.mode}" * (len(metrics) > 1), metric, setting)
                style: dict[str, Any] = {
                    "linestyle": _DASHES[order % len(_DASHES)],
                    "marker": "o" * (len(x) <= 20),
                    "markersize": 3,
                }
                panel.plot(x, mean, color=colour[first], label=label, **style)
                panel.fill_between(x, mean - half, mean + half, color=colour[first], alpha=0.2, linewidth=0)
                shown.append(mean)
        for optimum in _optima(results, settings) if name == "steps" else ():
            panel.axhline(optimum, color="0.4", linewidth=1, linestyle=":", label=f"optimum, {optimum:.4g}")
            shown.append(np.array([optimum]))
        source = {None: "deployed", TRAINING: "in training"}.get(metrics[0].mode, f"deployed under {metrics[0].mode}")
        finish(panel, axis_label(by), axis_label(name) + f", {source}" * (len(metrics) == 1), title)
        panel.xaxis.set_major_formatter(ticker.EngFormatter(sep="") if by == "frames" else "{x:,.10g}")
    for panel in axes:
        _scale(panel, shown, name)
    legend(axes[0])
    if ax is None:
        meaning = "one standard deviation" if band == "std" else "its 95% interval"
        figure.supxlabel(f"Mean of {len(results.seeds):,} seeds, with {meaning}", fontsize="small", color="0.4")
    return figure


def sme_against_me(sme: Metric, me: Metric, ax: Axes | None) -> Figure:
    results = sme.results
    layout, colour = layout_of_settings(results)
    figure, axes = panels(len(layout), (4.8, 4.6), ax=ax)
    for panel, (title, settings) in zip(axes, layout.items(), strict=True):
        for label, setting in {setting.job: (label, setting) for label, setting in reversed(settings)}.values():
            style: dict[str, Any] = {
                "s": 10,
                "alpha": min(0.8, 0.1 + 50 / len(results.seeds)),
                "linewidths": 0,
                "rasterized": True,
            }
            panel.scatter(sme.final(setting).values, me.final(setting).values, color=colour[label], **style)
            panel.scatter([], [], color=colour[label], label=_with_counts(label, me, setting))
        if sme.name == "steps":
            panel.set(xscale="log", yscale="log")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(2, 0.5)))
        ends = [min(panel.get_xlim() + panel.get_ylim()), max(panel.get_xlim() + panel.get_ylim())]
        panel.plot(ends, ends, color="0.4", linewidth=1, label="no difference")
        finish(
            panel,
            f"{axis_label(sme.name)} under SME",
            f"{axis_label(sme.name)} under ME",
            title or "One point for each seed",
        )
    legend(axes[0])
    return figure


def _bands(frame: pd.DataFrame, along: str, column: str, ax: Axes, joined: bool = True, **style: Any) -> None:
    """A line with its band, or else points with their bars, for each combination of the other levels of the index."""
    others = [level for level in range(frame.index.nlevels) if frame.index.names[level] != along]
    lines = (
        [part for _, part in frame.groupby(level=others if len(others) > 1 else others[0], sort=False)]
        if others
        else [frame]
    )
    for part, colour in zip(lines, colours(len(lines)), strict=True):
        x = part.index.get_level_values(along).infer_objects()
        if not pd.api.types.is_any_real_numeric_dtype(x):
            x = x.map(plain)
        else:
            part, x = part.iloc[x.argsort()], x.sort_values()
        left_out = part.filter(["diverged", "censored", "pending"]).agg("max" if along == "threshold" else "sum")
        notes = [f"{count} {kind}" for kind, count in left_out.items() if count]
        notes += [f"{share:.0%} of episodes or more" for share in part.filter(["episode_share"]).min() if share < 1]
        label = (row_names(part.index.droplevel(along))[0] if others else "all") + f" ({', '.join(notes)})" * bool(
            notes
        )
        ax.plot(x, part[column], color=colour, label=plain(label), linestyle="-" if joined else "", **style)
        if joined:
            ax.fill_between(x, part["low"], part["high"], color=colour, alpha=0.2, linewidth=0)
        else:
            ax.vlines(x, part["low"], part["high"], color=colour, alpha=0.5, linewidth=1)
    legend(ax)


def sensitivity(
    summary: pd.DataFrame, key: str, metric: str, ax: Axes | None, listed: list[str], statistic: str, confidence: float
) -> Figure:
    """The other `listed` keys change from point to point along with `key`, so no line joins those points."""
    figure, (panel,) = panels(1, (5.6, 4), ax=ax)
    summary = summary[summary.index.get_level_values(key) != NOT_APPLICABLE]
    along_with = [other for other in listed if other != key and key in listed]
    _bands(summary.droplevel(along_with), key, statistic, panel, not along_with, marker="o", markersize=4)
    values = summary.index.get_level_values(key).unique().infer_objects()
    if pd.api.types.is_any_real_numeric_dtype(values):
        if values.min() > 0 and values.max() >= 8 * values.min():
            panel.set_xscale("log")
            panel.xaxis.set_major_locator(
                ticker.LogLocator(subs=(1, 2, 5) if values.max() < 300 * values.min() else (1,))
            )
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        if len(values) <= 10:
            panel.set_xticks(values, [f"{value:g}" for value in values])
            panel.xaxis.set_minor_locator(ticker.NullLocator())
    _scale(panel, [summary[statistic].to_numpy()], metric)
    finish(panel, plain(key), f"{axis_label(metric)}, with {100 * confidence:g}% interval")
    return figure


def performance_profiles(profile: pd.DataFrame, label: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, (5.6, 4), ax=ax)
    _bands(profile, "threshold", "share", panel)
    levels = profile.index.get_level_values("threshold")
    if levels.min() > 0 and levels.max() >= 8 * levels.min():
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:,.10g}")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
    finish(panel, label, "Share of runs at least this good")
    return figure
