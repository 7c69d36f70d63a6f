"""Tables with a row for each setting. Every one counts the seeds that it rests on, and those that diverged."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from hrl_jax.analysis import statistics
from hrl_jax.analysis.measures import Metric
from hrl_jax.analysis.results import Results
from hrl_jax.analysis.statistics import Bootstrap, Interval
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.storage.manifest import Setting

Score = Callable[[Setting], np.ndarray]
_THREADS = 4  # NumPy resamples outside the interpreter's lock


def present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def columns(name: str, interval: Interval, prefix: str | None = None) -> dict[str, float]:
    prefix = f"{name}_" if prefix is None else prefix
    return {name: interval.value, f"{prefix}low": interval.low, f"{prefix}high": interval.high}


def counts(seeds: int, *sources: tuple[Results, Setting]) -> dict[str, int]:
    """`seeds`, and how many runs of these settings diverged or have not finished."""
    diverged = sum(int((results.diverged_at(setting) >= 0).sum()) for results, setting in sources)
    pending = sum(int((~results.finished(setting)).sum()) for results, setting in sources)
    return {"seeds": seeds, "diverged": diverged, "pending": pending}


def table(row: Callable[[Any], dict[str, Any]], items: Iterable[Any], index: pd.Index) -> pd.DataFrame:
    with ThreadPoolExecutor(_THREADS) as pool:
        frame = pd.DataFrame(list(pool.map(row, items)), index)
    return frame if frame["pending"].any() else frame.drop(columns="pending")


def _summary_row(values: np.ndarray, statistic: str, bootstrap: Bootstrap) -> dict[str, float]:
    statistic = match_name(statistic, statistics.STATISTICS, "statistic")
    _, low, high = statistics.estimate([values], statistic, bootstrap)
    names = dict.fromkeys(("mean", "iqm", statistic))
    return {name: statistics.STATISTICS[name](values) if len(values) else np.nan for name in names} | {
        "low": low,
        "high": high,
    }


def summary(results: Results, score: Score, statistic: str, bootstrap: Bootstrap) -> pd.DataFrame:
    def row(setting: Setting) -> dict[str, Any]:
        values = present(score(setting))
        return _summary_row(values, statistic, bootstrap) | counts(len(values), (results, setting))

    return table(row, results.settings, results.index())


def frames_to(metric: Metric, threshold: float, by: str, confidence: float) -> pd.DataFrame:
    results = metric.results

    def row(setting: Setting) -> dict[str, Any]:
        times, reached = metric.time_to(setting, threshold, by)
        times, reached = present(times), reached[~np.isnan(times)]
        # A seed that diverged will never arrive, so it stays at risk to the end.
        times = np.minimum(times, times[np.isfinite(times)].max(initial=0))
        return (
            columns("median", statistics.censored_median(times, reached, confidence), "")
            | columns("solved", statistics.share(reached.sum(), len(reached), confidence))
            | {"censored": int((~reached).sum())}
            | counts(len(times), (results, setting))
        )

    return table(row, results.settings, results.index())


def groups(results: Results, over: str | Sequence[str] | None) -> tuple[list[list[Setting]], pd.Index]:
    """The settings that differ only in the keys of `over`, together, and an index of the other keys."""
    keys = [match_name(key, results.grid, "grid key") for key in ([over] if isinstance(over, str) else over or ())]
    index = results.index()
    if len(set(keys)) == index.nlevels:
        return [results.settings], pd.Index(["all"])
    others, grouped = index.droplevel(keys), dict[Any, list[Setting]]()
    for label, setting in zip(others, results.settings, strict=True):
        grouped.setdefault(label, []).append(setting)
    return list(grouped.values()), others.unique()


def task_scores(tasks: list[Setting], score: Score, over: Any, normalise: Any) -> list[np.ndarray]:
    """Each task's scores. `normalise` maps a task's label to the scores that count as 0 and 1."""

    def scaled(task: Setting) -> np.ndarray:
        if normalise is None:
            return present(score(task))
        label = task.labels[match_name(over, task.labels, "grid key")]
        if label not in normalise or normalise[label][0] == normalise[label][1]:
            raise InputError(f"normalise needs two different scores for {label!r}: those that count as 0 and 1")
        return (present(score(task)) - normalise[label][0]) / (normalise[label][1] - normalise[label][0])

    return list(map(scaled, tasks))


def aggregate(results: Results, score: Score, over: Any, normalise: Any, bootstrap: Bootstrap) -> pd.DataFrame:
    def row(tasks: list[Setting]) -> dict[str, Any]:
        scores, estimates = task_scores(tasks, score, over, normalise), dict[str, float]()
        for name in statistics.STATISTICS:
            estimates |= columns(name, statistics.estimate(scores, name, bootstrap))
        return estimates | {"tasks": len(tasks)} | counts(min(map(len, scores)), *((results, task) for task in tasks))

    return table(row, *groups(results, over))


def profile(
    metric: Metric, score: Score, over: Any, normalise: Any, thresholds: Any, bootstrap: Bootstrap
) -> pd.DataFrame:
    results, sign = metric.results, metric.sign if normalise is None else 1
    grouped, index = groups(results, over)
    scores = [task_scores(tasks, score, over, normalise) for tasks in grouped]
    if thresholds is None:
        everything = np.concatenate([task for tasks in scores for task in tasks])
        thresholds = np.unique(np.quantile(everything, np.linspace(0, 1, 101))) if len(everything) else []
    levels, tables = np.atleast_1d(np.asarray(thresholds, float)), []
    for tasks, values in zip(grouped, scores, strict=True):
        seeds, shares = min(map(len, values)), np.full((3, len(levels)), np.nan)
        if seeds:
            shares = statistics.performance_profile([sign * task for task in values], sign * levels, bootstrap)
        row = dict(zip(("share", "low", "high"), shares, strict=True)) | counts(
            seeds, *((results, task) for task in tasks)
        )
        tables.append(pd.DataFrame(row, pd.Index(levels, name="threshold")))
    frame = pd.concat(tables, keys=list(index), names=index.names)
    return frame if frame["pending"].any() else frame.drop(columns="pending")


def best(metric: Metric, score: Score, over: Any, bootstrap: Bootstrap) -> pd.DataFrame:
    results = metric.results
    if len(results.seeds) < 2:
        raise InputError("choosing a setting on some seeds and reporting it on others needs at least 2 seeds")
    choosing = results.seeds.argsort().argsort() % 2 == 0
    keys = [match_name(key, results.grid, "grid key") for key in ([over] if isinstance(over, str) else over)]

    def rank(setting: Setting) -> tuple[int, float]:
        """Seeds without a score count against a setting before its mean does."""
        values = present(score(setting)[choosing])
        return len(values), metric.sign * values.mean() if len(values) else 0.0

    def row(candidates: list[Setting]) -> dict[str, Any]:
        winner = max(candidates, key=rank)
        values = present(score(winner)[~choosing])
        chosen = {key: label for key, label in zip(results.grid, results.key(winner), strict=False) if key in keys}
        return chosen | _summary_row(values, "mean", bootstrap) | counts(len(values), (results, winner))

    return table(row, *groups(results, keys))
