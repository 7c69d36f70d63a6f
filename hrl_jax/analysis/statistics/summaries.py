"""Tables with a row for each setting. Each counts every run as scored, diverged, censored or pending."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hrl_jax.analysis import statistics
from hrl_jax.analysis.data.episodes import Scores
from hrl_jax.analysis.data.measures import Metric
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.statistics.estimates import Bootstrap, Interval
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.storage.manifest import GridPoint

Score = Callable[[GridPoint], Scores]
_THREADS = 4  # NumPy resamples outside the interpreter's lock


def present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def columns(name: str, interval: Interval, prefix: str | None = None) -> dict[str, float]:
    prefix = f"{name}_" if prefix is None else prefix
    return {name: interval.value, f"{prefix}low": interval.low, f"{prefix}high": interval.high}


class Sample(NamedTuple):
    """The scores of one setting's runs."""

    results: Results
    setting: GridPoint
    scores: Scores

    @property
    def seeds(self) -> np.ndarray:
        """Those that have a score, in order."""
        return np.sort(self.results.seeds[~np.isnan(self.scores.values)])

    @property
    def values(self) -> np.ndarray:
        """What a statistic may rest on: nothing, if the budget hid some seeds' scores, as those are the worse ones."""
        values = present(self.scores.values[self.results.seeds.argsort()])
        return values[:0] if self.scores.cut.any() else values

    @property
    def share(self) -> float | None:
        """Of the episodes that the scores are means over; None if no run has one to give."""
        shares = self.scores.share[self.results.sound(self.setting) & ~self.scores.cut]
        return shares.mean() if len(shares) else None

    def only(self, seeds: np.ndarray) -> "Sample":
        """With no score but for those of a mask."""
        return self._replace(scores=self.scores._replace(values=np.where(seeds, self.scores.values, np.nan)))


def counts(*samples: Sample, **given: Any) -> dict[str, Any]:
    """The columns that account for these samples' runs. `given` takes the place of those of the scored ones."""
    sizes, shares = [len(sample.seeds) for sample in samples], [s for each in samples if (s := each.share) is not None]
    row = given or {"episode_share": np.mean(shares) if shares else None, "seeds": min(sizes), "scored": sum(sizes)}
    row |= {"diverged": 0, "censored": 0, "pending": 0}
    for results, setting, scores in samples:
        diverged = results.diverged_at(setting) >= 0
        row["diverged"] += int(diverged.sum())
        row["censored"] += int((results.sound(setting) & np.isnan(scores.values)).sum())
        row["pending"] += int((~results.finished(setting) & ~diverged).sum())
    return row


def _framed(rows: list[dict[str, Any]], index: pd.Index, keep_censored: bool = False) -> pd.DataFrame:
    """Less the counts that say nothing in any row."""

    def usual(row: dict[str, Any]) -> dict[str, Any]:
        shares = dict.fromkeys(("episode_share", "baseline_share"), (None, 1))
        return shares | {"scored": (row["seeds"],), "pending": (0,), "censored": () if keep_censored else (0,)}

    empty = [name for name in usual(rows[0]) if all(row.get(name) in usual(row)[name] for row in rows)]
    frame = pd.DataFrame(rows, index).drop(columns=empty, errors="ignore")
    return frame.astype(dict.fromkeys(frame.filter(["episode_share", "baseline_share"]), float))


def table(
    row: Callable[[Any], dict[str, Any]], items: Iterable[Any], index: pd.Index, keep_censored: bool = False
) -> pd.DataFrame:
    with ThreadPoolExecutor(_THREADS) as pool:
        return _framed(list(pool.map(row, items)), index, keep_censored)


def _summary_row(values: np.ndarray, statistic: str, bootstrap: Bootstrap) -> dict[str, float]:
    statistic = match_name(statistic, statistics.STATISTICS, "statistic")
    _, low, high = statistics.estimate([values], statistic, bootstrap)
    names = dict.fromkeys(("mean", "iqm", statistic))
    return {name: statistics.STATISTICS[name](values) if len(values) else np.nan for name in names} | {
        "low": low,
        "high": high,
    }


def summary(results: Results, score: Score, statistic: str, bootstrap: Bootstrap) -> pd.DataFrame:
    def row(setting: GridPoint) -> dict[str, Any]:
        sample = Sample(results, setting, score(setting))
        return _summary_row(sample.values, statistic, bootstrap) | counts(sample)

    return table(row, results.settings, results.index())


def frames_to(metric: Metric, threshold: float, by: str, confidence: float) -> pd.DataFrame:
    results, sign = metric.results, metric.sign

    def row(setting: GridPoint) -> dict[str, Any]:
        times, reached = metric.time_to(setting, threshold, by, sign)
        counted = counts(Sample(results, setting, Scores.plain(times)))
        times, reached = present(times), reached[~np.isnan(times)]
        return (
            columns("median", statistics.median_arrival(times, reached, confidence), "")
            | columns("solved", statistics.share(reached.sum(), len(reached), confidence))
            | counted
            | {"censored": int(np.isfinite(times[~reached]).sum())}
        )

    return table(row, results.settings, results.index(), keep_censored=True)


def grid_keys(results: Results, over: str | Sequence[str] | None) -> list[str]:
    named = [over] if isinstance(over, str) else over or ()
    return list(dict.fromkeys(match_name(key, results.grid, "grid key") for key in named))


def without_keys(index: pd.Index, keys: list[str]) -> pd.Index:
    return pd.Index(["all"] * len(index)) if len(keys) == index.nlevels else index.droplevel(keys)


def groups(results: Results, over: str | Sequence[str] | None) -> tuple[list[list[GridPoint]], pd.Index]:
    """The settings that differ only in the keys of `over`, together, and an index of the other keys."""
    others, grouped = without_keys(results.index(), grid_keys(results, over)), dict[Any, list[GridPoint]]()
    for label, setting in zip(others, results.settings, strict=True):
        grouped.setdefault(label, []).append(setting)
    return [sorted(group, key=GridPoint.sort_key) for group in grouped.values()], others.unique()


def task_scores(samples: list[Sample], over: Any, normalise: Any) -> list[np.ndarray]:
    """Each task's scores. `normalise` maps a task's label to the scores that count as 0 and 1."""

    def scaled(task: Sample) -> np.ndarray:
        if normalise is None:
            return task.values
        label = task.setting.labels[match_name(over, task.setting.labels, "grid key")]
        if label not in normalise or normalise[label][0] == normalise[label][1]:
            raise InputError(f"normalise needs two different scores for {label!r}: those that count as 0 and 1")
        return (task.values - normalise[label][0]) / (normalise[label][1] - normalise[label][0])

    return list(map(scaled, samples))


def aggregate(results: Results, score: Score, over: Any, normalise: Any, bootstrap: Bootstrap) -> pd.DataFrame:
    def row(tasks: list[GridPoint]) -> dict[str, Any]:
        samples = [Sample(results, task, score(task)) for task in tasks]
        scores, estimates = task_scores(samples, over, normalise), dict[str, float]()
        for name in statistics.STATISTICS:
            estimates |= columns(name, statistics.estimate(scores, name, bootstrap))
        return estimates | {"tasks": len(tasks)} | counts(*samples)

    return table(row, *groups(results, over))


def profile(
    metric: Metric, score: Score, over: Any, normalise: Any, thresholds: Any, bootstrap: Bootstrap
) -> pd.DataFrame:
    results, sign = metric.results, metric.sign if normalise is None else 1
    grouped, index = groups(results, over)
    samples = [[Sample(results, task, score(task)) for task in tasks] for tasks in grouped]
    scores = [task_scores(tasks, over, normalise) for tasks in samples]
    if thresholds is None:
        everything = np.concatenate([task for tasks in scores for task in tasks])
        thresholds = np.unique(np.quantile(everything, np.linspace(0, 1, 101))) if len(everything) else []
    levels, tables = np.atleast_1d(np.asarray(thresholds, float)), []
    counted = _framed([counts(*tasks) for tasks in samples], index).to_dict("records")
    for values, row in zip(scores, counted, strict=True):
        shares = np.full((3, len(levels)), np.nan)
        if min(map(len, values)):
            shares = statistics.performance_profile([sign * task for task in values], sign * levels, bootstrap)
        figures = dict(zip(("share", "low", "high"), shares, strict=True))
        tables.append(pd.DataFrame(figures | row, pd.Index(levels, name="threshold")))
    return pd.concat(tables, keys=list(index), names=index.names)


def best(metric: Metric, score: Score, over: Any, bootstrap: Bootstrap) -> pd.DataFrame:
    results, sign = metric.results, metric.sign
    if len(results.seeds) < 2:
        raise InputError("choosing a setting on some seeds and reporting it on others needs at least 2 seeds")
    choosing, keys = results.seeds.argsort().argsort() % 2 == 0, grid_keys(results, over)

    def rank(sample: Sample) -> tuple[int, float, float]:
        """Seeds without a score, and episodes without a value, count against a setting before its mean does."""
        values, shares = sample.only(choosing).values, sample.scores.share[choosing]
        return len(values), np.nansum(shares), sign * values.mean() if len(values) else 0.0

    def row(candidates: list[GridPoint]) -> dict[str, Any]:
        winner = max((Sample(results, setting, score(setting)) for setting in candidates), key=rank)
        chosen = {
            key: label for key, label in zip(results.grid, results.key(winner.setting), strict=False) if key in keys
        }
        reported = winner.only(~choosing)
        return (
            chosen | _summary_row(reported.values, "mean", bootstrap) | counts(winner) | {"seeds": len(reported.seeds)}
        )

    return table(row, *groups(results, keys))
