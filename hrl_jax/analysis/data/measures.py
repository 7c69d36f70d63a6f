"""From a setting's records to a learning curve, or to one number, for each seed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hrl_jax.analysis.data import directions
from hrl_jax.analysis.data.episodes import Episodes, Scores
from hrl_jax.analysis.data.results import Results
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_number
from hrl_jax.hierarchy import as_mode
from hrl_jax.storage.manifest import GridPoint

TRAINING = "training"
_VALUES_PER_READ = 2_000_000
_CURVE_POINTS = 100


@dataclasses.dataclass(frozen=True)
class Metric:
    """A metric under one mode: each setting's deployment mode if None, or "training" for its episodes."""

    results: Results
    name: str
    mode: str | None
    window: int  # training episodes that are averaged

    @classmethod
    def of(cls, results: Results, name: str | None, mode: Any = None, window: int = 100) -> "Metric":
        if mode is None and results.protocol.evals == 0:
            mode = TRAINING
        if mode is not None:
            modes = [*(results.modes or ["sme", "me"]), TRAINING]
            mode = match_name(mode if isinstance(mode, str) else as_mode(mode).name, modes, "mode")
        if mode == TRAINING and not results.protocol.records:
            raise InputError("this sweep kept no training episodes; run it with records on, or use its evaluations")
        if mode != TRAINING and results.protocol.evals == 0:
            raise InputError('this sweep has no evaluations; use mode="training", or hrl.evaluate')
        known = results.episode_metrics if mode == TRAINING else results.eval_metrics
        return cls(
            results, match_name(name or results.main_metric, known, "metric"), mode, as_number("window", window, int, 1)
        )

    @functools.cached_property
    def sign(self) -> int:
        """1 if more is better, and −1 if less is."""
        return directions.sign(self.results, self.name)

    def unit(self, by: str | None) -> str:
        return self.results.protocol.unit if by is None else match_name(by, ("frames", "episodes"), "unit")

    def _evals(self, setting: GridPoint, name: str) -> np.ndarray:
        results = self.results
        values = results.read_evals(
            name, setting, results.seeds, np.arange(results.protocol.evaluations), [self.mode or setting.deployment]
        )
        return values.reshape(values.shape[:2]).astype(float)

    def _over_episodes(self, setting: GridPoint, reduce: Callable[[Episodes], Any]) -> list[np.ndarray]:
        """The arrays of `reduce`, a few seeds at a time, so that memory does not grow with their number."""
        seeds, width = self.results.seeds, max(self.results.most_episodes, 1)
        chunks = np.array_split(seeds, min(-(-len(seeds) * width // _VALUES_PER_READ), len(seeds)))
        with np.errstate(invalid="ignore", divide="ignore"):
            parts = [reduce(self.results.training(self.name, setting, chunk)) for chunk in chunks]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def _shares(self, setting: GridPoint, values: np.ndarray) -> np.ndarray:
        """[seeds, evals] of the episodes in which the metric had a value. Format 1 did not keep them."""
        name, is_time = f"{self.name}_share", self.name.startswith("time_") and not self.name.endswith("_share")
        if is_time or name in self.results.eval_metrics:
            return self._evals(setting, name)
        return np.ones_like(values)

    def _of_sound_runs(self, setting: GridPoint, scores: Any) -> Scores:
        (values, share, cut), sound = scores, self.results.sound(setting)
        return Scores(np.where(sound, values, np.nan), np.where(sound, share, np.nan), cut & sound)

    def final(self, setting: GridPoint) -> Scores:
        if self.mode == TRAINING:
            return self._of_sound_runs(setting, self._over_episodes(setting, lambda each: each.final(self.window)))
        values = self._evals(setting, self.name)
        scores = Scores.plain(values[:, -1])._replace(share=self._shares(setting, values)[:, -1])
        return self._of_sound_runs(setting, scores)

    def area(self, setting: GridPoint) -> Scores:
        """The area under the learning curve over the budget: the curve's mean height."""
        if self.mode == TRAINING:
            by_frames, most = self.unit(None) == "frames", self.results.protocol.size
            parts = self._over_episodes(setting, lambda e: e.area() if by_frames else e.final(most * e.slots))
            return self._of_sound_runs(setting, parts)
        values = self._evals(setting, self.name)
        # Evaluations are unevenly spaced in a sweep that was trained on.
        weights = np.diff([0, *(segment.end for segment in self.results.protocol.timetable)])
        height, share = (np.average(each, 1, weights) for each in (values, self._shares(setting, values)))
        return self._of_sound_runs(setting, Scores.plain(height)._replace(share=share))

    def regret(self, setting: GridPoint) -> Scores:
        """The training steps beyond what an optimal agent would take in as many episodes."""
        optimum = self.results.record(setting)["optimal_steps"]
        if optimum is None:
            raise InputError("regret needs the exact optimum, which only a finite environment with a fixed goal has")
        return self._of_sound_runs(setting, self._over_episodes(setting, lambda each: each.regret(optimum)))

    def time_to(self, setting: GridPoint, threshold: float, by: str, sign: int) -> tuple[np.ndarray, np.ndarray]:
        """When each seed first reaches the threshold, from below if `sign` is 1, and whether it does.

        One that does not has the time at which it ended, or infinity if it diverged. One that is still
        running has NaN. A mean over only some episodes, such as the successful ones, reaches nothing.
        """
        threshold, results = as_number("threshold", threshold, float), self.results

        def first(values: np.ndarray, times: np.ndarray) -> np.ndarray:
            passed = np.isfinite(values) & (sign * values >= sign * threshold - 1e-6 * abs(threshold))
            return np.where(passed.any(1), np.take_along_axis(times, passed.argmax(1)[:, None], 1)[:, 0], np.nan)

        if self.mode == TRAINING:
            window = min(self.window, max(results.most_episodes, 1))
            (times,) = self._over_episodes(setting, lambda each: [first(each.running_mean(window), each.ends(by))])
        else:
            values = self._evals(setting, self.name)
            times = first(np.where(self._shares(setting, values) < 1, np.nan, values), self._evals(setting, by))
        reached, ends = ~np.isnan(times), results.reader.read(by, setting.job, results.seeds, dtype=float)
        times = np.where(reached, times, np.where(np.isnan(results.diverged_at(setting)), ends, np.inf))
        finished = results.finished(setting)
        return np.where(finished, times, np.nan), reached & finished

    def curve(self, setting: GridPoint, by: str) -> tuple[np.ndarray, np.ndarray]:
        """Positions [points] in frames or episodes, and values [seeds, points]."""
        results = self.results
        if self.mode != TRAINING:
            counts = np.ma.masked_invalid(self._evals(setting, by))
            return counts.mean(0).filled(np.nan), self._evals(setting, self.name)
        # Beyond the shortest run, only the seeds that learned slowly, or quickly, would be left.
        totals, sound = results.reader.read(by, setting.job, results.seeds, dtype=float), results.sound(setting)
        end = np.nan_to_num(totals[sound].min() if sound.any() else np.fmax.reduce(totals))
        edges = np.unique(np.linspace(0, max(end, 1), _CURVE_POINTS + 1).round())
        values, cut = self._over_episodes(setting, lambda each: each.binned(edges, by))
        return (edges[1:] + edges[:-1] + 1) / 2, np.where(cut[sound].any(0), np.nan, values)


def scorer(
    results: Results, metric: str | None, measure: str, mode: Any, window: int
) -> tuple[Metric, Callable[[GridPoint], Scores]]:
    """The metric, and the function from a setting to each seed's "final", "area" or "regret"."""
    measure = match_name(measure, ("final", "area", "regret"), "measure")
    if measure == "regret" and match_name(metric := metric or "steps", results.episode_metrics, "metric") != "steps":
        raise InputError("regret is counted in steps; use the metric steps")
    chosen = Metric.of(results, metric, TRAINING if measure == "regret" else mode, window)

    def score(setting: GridPoint) -> Scores:
        scores = getattr(chosen, measure)(setting)
        if (
            chosen.name == "success"
            and np.isnan(scores.values).all()
            and not np.isnan(Metric.of(results, "steps", chosen.mode).final(setting).values).all()
        ):
            raise InputError('this environment does not report info["success"]; use the metric return or steps')
        return scores

    return chosen, score
