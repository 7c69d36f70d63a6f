"""One self-contained HTML page for some run folders."""

import base64
import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from hrl_jax.analysis.data.measures import Metric
from hrl_jax.analysis.plots import options
from hrl_jax.analysis.plots.figures import axis_label
from hrl_jax.analysis.reports import tables
from hrl_jax.analysis.runs import Runs, load
from hrl_jax.core.describe import describe
from hrl_jax.core.errors import InputError

_SUFFIXES = {"markdown": "md", "latex": "tex", "csv": "csv"}
_MOST_SETTINGS = 64  # beyond this the page keeps to its summary and curves
_Part = dict[str, Any]


def _data_uri(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _table(title: str, note: str, frame: pd.DataFrame) -> _Part:
    header, rows, labels = tables.as_text(frame)
    downloads = {
        _SUFFIXES[name]: _data_uri("text/plain;charset=utf-8", write(frame).encode())
        for name, write in tables.FORMATS.items()
        if name in _SUFFIXES
    }
    return {"title": title, "note": note, "header": header, "rows": rows, "labels": labels, "downloads": downloads}


def _picture(title: str, note: str, figure: Figure) -> _Part:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return {
        "title": title,
        "note": note,
        "image": _data_uri("image/png", buffer.getvalue()),
        "width": int(figure.get_figwidth() * 100),
    }


def _scores(runs: Runs, metric: str, threshold: float | None, first: Runs) -> Iterator[_Part]:
    source = (
        "The last evaluation, in each setting's deployment mode"
        if runs.protocol.evals
        else "The last 100 training episodes"
    )
    summary = runs.summary(metric)
    yield _table(axis_label(metric), f"{source}. low and high are the 95% bootstrap interval of the mean.", summary)
    if len(runs.diverged):
        yield _table(
            "Diverged runs",
            "The first 100. They are counted in every table.",
            runs.diverged.head(100).set_index("seed"),
        )
    if len(runs.settings) > _MOST_SETTINGS or not summary["mean"].notna().any():
        return
    # Each of these is refused, with a reason that does not concern the page, if it has no meaning here.
    with contextlib.suppress(InputError):
        yield _table("Against the baseline", "versus names the baseline of each row.", runs.compare(metric))
    with contextlib.suppress(InputError):
        if runs is not first:
            yield _table(
                f"Against {first.path.name}", "Matched on the grid keys that both have.", runs.compare(metric, first)
            )
    note = "Seeds that never get there are censored; inf means that under half did. Times are those of evaluations."
    with contextlib.suppress(InputError):
        if threshold is None:
            sign = Metric.of(runs, metric).sign
            threshold = float(f"{sign * (sign * summary['mean']).min():.3g}")
            note += " The threshold is the worst setting's final mean."
        yield _table(f"Frames to reach {metric} = {threshold:g}", note, runs.frames_to(metric, threshold))
    for other in ("steps", "return", "success"):
        with contextlib.suppress(InputError):
            if other != metric:
                yield _table(axis_label(other), f"{source}.", runs.summary(other))
    with contextlib.suppress(InputError):
        yield _table(
            "Regret", "Training steps beyond the exact optimum's, over all episodes.", runs.summary(measure="regret")
        )


def _pictures(runs: Runs, metric: str) -> Iterator[_Part]:
    with contextlib.suppress(InputError):
        yield _picture("Learning curves", "", runs.plot(metric))
    with contextlib.suppress(InputError):
        if runs.protocol.evals:
            yield _picture("Training episodes", "", runs.plot(metric, mode="training"))
    with contextlib.suppress(InputError):
        yield _picture("Updates", "What the learners report as they learn.", runs.plot_updates())
    if len(runs.settings) > _MOST_SETTINGS or not any(runs.finished(setting).any() for setting in runs.settings):
        return
    for key, labels in runs.grid.items():
        if len(labels) > 2 and all(isinstance(label, int | float) for label in labels):
            yield _picture(f"Sensitivity to {key}", "", runs.plot_sensitivity(key, metric))
    if not runs.modes:
        return
    with contextlib.suppress(InputError):
        yield _picture("SME against ME", "The same agents, deployed both ways.", runs.plot_modes(metric))
    with contextlib.suppress(InputError):
        usage = runs.option_usage(seeds=50)
        yield _table(
            "Options", "From 20 fresh episodes of each of the first 50 seeds. Options are ranked by use.", usage
        )
        yield _picture("Option usage", "", options.usage_bars(usage))
    with contextlib.suppress(InputError):
        setting = next(setting for setting in runs.settings if runs.record(setting)["depth"] > 1)
        one = runs.select(setting.labels)
        note = f"Seed {runs.seeds[0]} of {', '.join(map(str, runs.key(setting)))}."
        yield _picture("Terminations", note, one.plot_terminations())
        yield _picture("Policies", note, one.plot_policies())


def _settings(runs: Runs) -> Iterator[tuple[str, str]]:
    def listed(fields: dict[str, Any]) -> str:
        lines = sorted(fields.items(), key=lambda field: "\n" in str(field[1]))
        return ", ".join(f"{name}=" + "\n" * ("\n" in str(value)) + str(value) for name, value in lines)

    ranges = runs.manifest.seeds
    yield "seeds", ", ".join(f"{start} to {stop - 1}" for start, stop in ranges[:20]) + " …" * (len(ranges) > 20)
    yield "grid", listed(runs.grid)
    yield "protocol", listed(describe(runs.protocol)["settings"] | runs.manifest.start)
    for role in ("learner", "framework", "env"):
        for label, part in runs.manifest.base[role].items():
            facts = {name: value for name, value in part.items() if name in ("class", "version")}
            yield f"{role} {label}", listed(facts | part["settings"])


def _section(runs: Runs, metric: str, threshold: float | None, first: Runs) -> dict[str, Any]:
    manifest, timing = runs.manifest, runs.timing
    finished = sum(int(runs.finished(setting).sum()) for setting in runs.settings)
    return {
        "name": runs.path.name,
        "lead": (
            f"{len(runs.settings):,} settings × {len(runs.seeds):,} seeds of {runs.protocol.size:,} "
            f"{runs.protocol.unit}: "
            f"{finished:,} of {len(runs.settings) * len(runs.seeds):,} runs finished, {len(runs.diverged):,} diverged. "
            f"{timing.frames:,} frames took {timing.train_s:,.1f} s, and their evaluation {timing.eval_s:,.1f} s."
        ),
        "parts": [*_scores(runs, metric, threshold, first), *_pictures(runs, metric)],
        "settings": list(_settings(runs)),
        "setups": manifest.setups,
    }


def report(
    runs: Any, path: str | Path | None = None, *, metric: str | None = None, threshold: float | None = None
) -> Path:
    """Writes the tables, plots, settings and versions of some sweeps as one HTML page, and returns its path.

    Args:
        runs: `Runs` or a run folder, or a list of them. Later ones are also compared with the first.
        path: the file to write; by default report.html in the first one's folder.
        metric: the metric that the page leads with; each environment's main one by default.
        threshold: the value for the table of `frames_to`; by default the worst setting's final mean.
    """
    listed = [
        each if isinstance(each, Runs) else load(each) for each in (runs if isinstance(runs, list | tuple) else [runs])
    ]
    if path is None and listed[0].folder.temporary:
        raise InputError("these results have no folder of their own; give the report a path")
    sections = [_section(each, metric or each.main_metric, threshold, listed[0]) for each in listed]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hrl_jax.analysis.reports", "."), autoescape=True, trim_blocks=True
    )
    path = listed[0].path / "report.html" if path is None else Path(path)
    path.write_text(templates.get_template("report.html").render(sections=sections), encoding="utf-8")
    return path
