"""Each setting against a baseline, paired by seed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hrl_jax.analysis import statistics
from hrl_jax.analysis.measures import Metric, scorer
from hrl_jax.analysis.results import Results
from hrl_jax.analysis.statistics import Bootstrap
from hrl_jax.analysis.summaries import columns, counts, groups, present, table
from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.storage.manifest import Setting


def _difference(ours: np.ndarray, theirs: np.ndarray, axis: int) -> Any:
    return ours.mean(axis) - theirs.mean(axis)


def _ratio(ours: np.ndarray, theirs: np.ndarray, axis: int) -> Any:
    return ours.mean(axis) / theirs.mean(axis)


def _default_baseline(results: Results) -> Results:
    """The first framework, or else the first value of the first key that varies."""
    varied = [key for key, labels in results.grid.items() if len(labels) > 1]
    if not varied:
        raise InputError("there is only one setting; pass other results as the baseline")
    key = next((key for key in ("learner", "framework") if key in varied), varied[0])
    return results.select({key: results.grid[key][0]})


@dataclasses.dataclass
class Comparison:
    """`baseline` is other results, or what `select` takes. Settings are matched on the keys that it leaves open."""

    results: Results
    baseline: Any
    metric: str
    measure: str = "final"
    threshold: float | None = None  # if given, the score is the time to reach it
    by: str = "frames"
    mode: Any = None
    window: int = 100

    def __post_init__(self) -> None:
        results = self.results
        if not isinstance(self.baseline, Results):
            self.baseline = _default_baseline(results) if self.baseline is None else results.select(self.baseline)
        baseline = self.baseline
        shared = [key for key, labels in baseline.grid.items() if len(labels) > 1 and key in results.grid]
        candidates: dict[tuple[Any, ...], dict[Any, Setting]] = {}
        for other in baseline.manifest.settings:
            candidates.setdefault(tuple(other.labels[key] for key in shared), {})[baseline.key(other)] = other
        self.partners: dict[tuple[Any, ...], Setting] = {}
        for setting in results.settings:
            matches = list(candidates.get(tuple(setting.labels[key] for key in shared), {}).values())
            if len(matches) > 1:
                raise InputError(f"{len(matches)} settings of the baseline match; select one from {baseline.grid}")
            if matches and (baseline.path, baseline.key(matches[0])) != (results.path, results.key(setting)):
                self.partners[results.key(setting)] = matches[0]
        self.settings = [setting for setting in results.settings if results.key(setting) in self.partners]
        if not self.settings:
            raise InputError("no setting has a counterpart in the baseline")

    def _sides(self, setting: Setting) -> list[tuple[Results, Setting]]:
        return [(self.results, setting), (self.baseline, self.partners[self.results.key(setting)])]

    def scores(self, setting: Setting) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Every seed's score on both sides, and the columns that say how those were made."""
        if self.threshold is None:
            ours, theirs = (
                scorer(r, self.metric, self.measure, self.mode, self.window)[1](s) for r, s in self._sides(setting)
            )
            return ours, theirs, {}
        metrics = [(Metric.of(r, self.metric, self.mode, self.window), s) for r, s in self._sides(setting)]
        arrivals = [metric.time_to(s, self.threshold, metric.unit(self.by)) for metric, s in metrics]
        times, reached = map(np.concatenate, zip(*arrivals, strict=True))
        # Up to the first time that a seed is lost from view, every seed's time is known.
        unseen, latest = present(times[~reached]), times[np.isfinite(times)].max(initial=0)
        horizon = unseen.min(initial=latest)
        ours, theirs = (np.minimum(times, horizon) for times, _ in arrivals)
        return ours, theirs, {"horizon": horizon, "censored": len(unseen)}

    def _rows(self, row: Callable[[np.ndarray, np.ndarray, bool], dict[str, Any]]) -> pd.DataFrame:
        _, mine, others = np.intersect1d(self.results.seeds, self.baseline.seeds, return_indices=True)

        def whole_row(setting: Setting) -> dict[str, Any]:
            ours, theirs, notes = self.scores(setting)
            if paired := len(mine) > 0:
                both = ~np.isnan(ours[mine] + theirs[others])
                ours, theirs = ours[mine][both], theirs[others][both]
            ours, theirs = present(ours), present(theirs)
            return row(ours, theirs, paired) | notes | counts(min(len(ours), len(theirs)), *self._sides(setting))

        return table(whole_row, self.settings, self.results.index(self.settings))

    def differences(self, bootstrap: Bootstrap) -> pd.DataFrame:
        def row(ours: np.ndarray, theirs: np.ndarray, paired: bool) -> dict[str, Any]:
            means = {
                name: side.mean() if len(side) else np.nan for name, side in (("mean", ours), ("baseline", theirs))
            }
            if paired:
                difference = statistics.estimate([ours - theirs], "mean", bootstrap)
            else:
                difference = bootstrap.interval(_difference, ours, theirs)
            return (
                means
                | columns("difference", difference, "")
                | columns("ratio", bootstrap.interval(_ratio, ours, theirs, paired=paired))
            )

        return self._rows(row)

    def seeds_needed(self, difference: float, power: float, confidence: float) -> pd.DataFrame:
        difference, power = (as_number("difference", difference, float), as_number("power", power, float, 0.5, 0.9999))
        if difference == 0:
            raise InputError("no number of seeds resolves a difference of 0; give the smallest one that matters")

        def row(ours: np.ndarray, theirs: np.ndarray, paired: bool) -> dict[str, Any]:
            parts = [ours - theirs] if paired else [ours, theirs]
            spread = np.sqrt(sum(part.var(ddof=1) if len(part) > 1 else np.nan for part in parts))
            return {"needed": statistics.seeds_for(difference, spread, power, confidence), "spread": spread}

        return self._rows(row)

    def improvement(self, over: Any, bootstrap: Bootstrap) -> pd.DataFrame:
        sign = (
            -1
            if self.threshold is not None
            else scorer(self.results, self.metric, self.measure, self.mode, self.window)[0].sign
        )
        grouped, index = groups(self.results, over)
        grouped = [[task for task in tasks if self.results.key(task) in self.partners] for tasks in grouped]

        def row(tasks: list[Setting]) -> dict[str, Any]:
            ours, theirs = zip(
                *([sign * present(side) for side in self.scores(task)[:2]] for task in tasks), strict=True
            )
            chance = statistics.probability_of_improvement(ours, theirs, bootstrap)
            sides = (side for task in tasks for side in self._sides(task))
            return columns("probability", chance, "") | counts(min(map(len, ours + theirs)), *sides)

        return table(row, filter(None, grouped), index[list(map(bool, grouped))])
