"""Each setting against a baseline, paired by seed where both have a score for the same seeds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hrl_jax.analysis import statistics
from hrl_jax.analysis.data.episodes import Scores
from hrl_jax.analysis.data.measures import Metric, scorer
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.statistics.estimates import Bootstrap
from hrl_jax.analysis.statistics.pairing import Pair, default_baseline, pairs
from hrl_jax.analysis.statistics.summaries import Sample, columns, counts, grid_keys, present, table, without_keys
from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number


def _difference(ours: np.ndarray, theirs: np.ndarray, axis: int) -> Any:
    return ours.mean(axis) - theirs.mean(axis)


def _ratio(ours: np.ndarray, theirs: np.ndarray, axis: int) -> Any:
    return ours.mean(axis) / theirs.mean(axis)


def _without_routine_columns(frame: pd.DataFrame) -> pd.DataFrame:
    routine = {"unlike": "", "paired": True, "baseline_seeds": frame["seeds"]}
    return frame.drop(columns=[name for name in routine if name in frame and (frame[name] == routine[name]).all()])


@dataclasses.dataclass
class Comparison:
    """`baseline` is other results, or what `select` takes."""

    results: Results
    baseline: Any
    metric: str | None
    measure: str = "final"
    threshold: float | None = None  # if given, the score is the time to reach it
    by: str = "frames"
    mode: Any = None
    window: int = 100

    def __post_init__(self) -> None:
        results = self.results
        self.chosen = scorer(results, self.metric, self.measure, self.mode, self.window)[0]
        if not isinstance(self.baseline, Results):
            self.baseline = results.select(default_baseline(results) if self.baseline is None else self.baseline)
        self.pairs = pairs(results, self.baseline)
        self.index = results.index_of([pair.label for pair in self.pairs])

    def samples(self, pair: Pair) -> tuple[list[Sample], dict[str, Any]]:
        """Ours, and theirs if there is a counterpart; and the columns that say how their scores were made."""
        sides = [(self.results, pair.ours), *([(self.baseline, pair.theirs)] if pair.theirs else [])]
        if self.threshold is None:
            scores = (scorer(r, self.chosen.name, self.measure, self.mode, self.window)[1](s) for r, s in sides)
            return [Sample(*side, each) for side, each in zip(sides, scores, strict=True)], {}
        metrics = [(Metric.of(r, self.chosen.name, self.mode, self.window), s) for r, s in sides]
        arrivals = [metric.time_to(s, self.threshold, metric.unit(self.by), self.chosen.sign) for metric, s in metrics]
        times, reached = map(np.concatenate, zip(*arrivals, strict=True))
        # Up to the first time that a seed is lost from view, every seed's time is known.
        unseen, latest = present(times[~reached]), times[np.isfinite(times)].max(initial=0)
        horizon = unseen.min(initial=latest)
        samples = [
            Sample(*side, Scores.plain(np.minimum(times, horizon)))
            for side, (times, _) in zip(sides, arrivals, strict=True)
        ]
        return samples, {"horizon": horizon, "censored": int(np.isfinite(unseen).sum())}

    def _rows(self, row: Callable[[np.ndarray, np.ndarray, bool], dict[str, Any]]) -> pd.DataFrame:
        def whole_row(pair: Pair) -> dict[str, Any]:
            samples, notes = self.samples(pair)
            ours, theirs = samples[0], samples[1] if pair.theirs else None
            paired = theirs is not None and np.array_equal(ours.seeds, theirs.seeds)
            figures = row(ours.values, theirs.values if theirs else np.zeros(0), paired)
            sizes = {"seeds": len(ours.seeds), "baseline_seeds": len(theirs.seeds) if theirs else 0, "paired": paired}
            shares = {"episode_share": ours.share, "baseline_share": theirs.share if theirs else None}
            return (
                {"versus": pair.versus} | figures | counts(*samples, **shares | sizes) | notes | {"unlike": pair.unlike}
            )

        rows = table(whole_row, self.pairs, self.index, keep_censored=self.threshold is not None)
        return _without_routine_columns(rows)

    def differences(self, bootstrap: Bootstrap) -> pd.DataFrame:
        def row(ours: np.ndarray, theirs: np.ndarray, paired: bool) -> dict[str, Any]:
            means = {
                name: side.mean() if len(side) else np.nan for name, side in (("mean", ours), ("baseline", theirs))
            }
            if paired and len(ours) == len(theirs):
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
            parts = [ours - theirs] if paired and len(ours) == len(theirs) else [ours, theirs]
            spread = np.sqrt(sum(part.var(ddof=1) if len(part) > 1 else np.nan for part in parts))
            return {"needed": statistics.seeds_for(difference, spread, power, confidence), "spread": spread}

        return self._rows(row)

    def improvement(self, over: Any, bootstrap: Bootstrap) -> pd.DataFrame:
        sign = -1 if self.threshold is not None else self.chosen.sign
        index = without_keys(self.index, grid_keys(self.results, over))
        grouped: dict[Any, list[int]] = {}
        for place, (label, pair) in enumerate(zip(index, self.pairs, strict=True)):
            grouped.setdefault((label, pair.versus), []).append(place)

        def row(places: list[int]) -> dict[str, Any]:
            tasks = [self.pairs[place] for place in places]
            samples = [self.samples(task)[0] for task in sorted(tasks, key=lambda task: task.ours.sort_key())]
            ours = [sign * sides[0].values for sides in samples]
            theirs = [sign * sides[1].values if sides[1:] else np.zeros(0) for sides in samples]
            chance = columns("probability", statistics.probability_of_improvement(ours, theirs, bootstrap), "")
            unlike = "; ".join(sorted({task.unlike for task in tasks} - {""}))
            every = (side for sides in samples for side in sides)
            return {"versus": tasks[0].versus} | chance | counts(*every) | {"unlike": unlike}

        firsts = [places[0] for places in grouped.values()]
        return _without_routine_columns(table(row, grouped.values(), index[firsts]))
