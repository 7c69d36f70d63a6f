"""From a setting's records to a learning curve, or to one number, for each seed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from hrl_jax.analysis.results import Results
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_number
from hrl_jax.hierarchy import as_mode
from hrl_jax.storage.manifest import Setting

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
    def of(cls, results: Results, name: str, mode: Any = None, window: int = 100) -> "Metric":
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
        return cls(results, match_name(name, known, "metric"), mode, as_number("window", window, int, 1))

    @property
    def sign(self) -> int:
        """1 if more is better, and −1 if less is."""
        return -1 if self.name in ("steps", "excess_steps") or self.name.startswith("time_") else 1

    def unit(self, by: str | None) -> str:
        return self.results.protocol.unit if by is None else match_name(by, ("frames", "episodes"), "unit")

    def _evals(self, setting: Setting, name: str) -> np.ndarray:
        results = self.results
        values = results.read_evals(
            name, setting, results.seeds, np.arange(results.protocol.evals), [self.mode or setting.deployment]
        )
        return values.reshape(values.shape[:2]).astype(float)

    def _over_episodes(self, setting: Setting, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """`reduce(values, steps)` of a few seeds at a time, so that memory does not grow with their number."""
        results = self.results
        episodes = np.arange(max(results.most_episodes, 1))
        parts = []
        for seeds in np.array_split(
            results.seeds, min(-(-len(results.seeds) * len(episodes) // _VALUES_PER_READ), len(results.seeds))
        ):
            read = {
                name: results.read_episodes(name, setting, seeds, episodes).astype(float)
                for name in {self.name, "steps"}
            }
            with np.errstate(invalid="ignore", divide="ignore"):
                parts.append(reduce(read[self.name], read["steps"]))
        return np.concatenate(parts)

    def _of_whole_runs(self, setting: Setting, values: np.ndarray) -> np.ndarray:
        whole = self.results.finished(setting) & np.isnan(self.results.diverged_at(setting))
        return np.where(whole, values, np.nan)

    def final(self, setting: Setting) -> np.ndarray:
        def last_episodes(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
            from_end = (steps > 0).sum(1, keepdims=True) - np.arange(steps.shape[1])
            counted = (from_end > 0) & (from_end <= self.window)
            return np.where(counted, values, 0).sum(1) / counted.sum(1)

        values = (
            self._over_episodes(setting, last_episodes)
            if self.mode == TRAINING
            else self._evals(setting, self.name)[:, -1]
        )
        return self._of_whole_runs(setting, values)

    def area(self, setting: Setting) -> np.ndarray:
        """The area under the learning curve over the budget: the curve's mean height."""

        def height(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
            widths = np.where(steps > 0, steps if self.unit(None) == "frames" else 1, 0)
            return np.where(widths > 0, widths * values, 0).sum(1) / widths.sum(1)

        values = (
            self._over_episodes(setting, height) if self.mode == TRAINING else self._evals(setting, self.name).mean(1)
        )
        return self._of_whole_runs(setting, values)

    def regret(self, setting: Setting) -> np.ndarray:
        """The training steps beyond what an optimal agent would take in as many episodes."""
        optimum = self.results.record(setting)["optimal_steps"]
        if optimum is None:
            raise InputError("regret needs the exact optimum, which only a finite environment with a fixed goal has")
        return self._of_whole_runs(
            setting, self._over_episodes(setting, lambda _, steps: np.nansum(steps - optimum, 1))
        )

    def time_to(self, setting: Setting, threshold: float, by: str) -> tuple[np.ndarray, np.ndarray]:
        """When each seed first reaches the threshold, and whether it does.

        One that does not has the time at which it ended, or infinity if it diverged. One that is still
        running has NaN.
        """
        threshold, results = as_number("threshold", threshold, float), self.results

        def first(values: np.ndarray, times: np.ndarray) -> np.ndarray:
            passed = self.sign * values >= self.sign * threshold - 1e-6 * abs(threshold)
            return np.where(passed.any(1), np.take_along_axis(times, passed.argmax(1)[:, None], 1)[:, 0], np.nan)

        def first_window(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
            window = min(self.window, values.shape[1])
            sums = np.pad(values, ((0, 0), (1, 0))).cumsum(1)
            times = (steps if by == "frames" else np.ones_like(steps)).cumsum(1)
            return first((sums[:, window:] - sums[:, :-window]) / window, times[:, window - 1 :])

        if self.mode == TRAINING:
            times = self._over_episodes(setting, first_window)
        else:
            times = first(self._evals(setting, self.name), self._evals(setting, by))
        reached, ends = ~np.isnan(times), results.reader.read(by, setting.job, results.seeds, dtype=float)
        times = np.where(reached, times, np.where(np.isnan(results.diverged_at(setting)), ends, np.inf))
        finished = results.finished(setting)
        return np.where(finished, times, np.nan), reached & finished

    def curve(self, setting: Setting, by: str) -> tuple[np.ndarray, np.ndarray]:
        """Positions [points] in frames or episodes, and values [seeds, points]."""
        results = self.results
        if self.mode != TRAINING:
            counts = np.ma.masked_invalid(self._evals(setting, by))
            return counts.mean(0).filled(np.nan), self._evals(setting, self.name)
        # Beyond the shortest run, only the seeds that learned slowly, or quickly, would be left.
        totals = results.reader.read(by, setting.job, results.seeds, dtype=float)
        whole = self._of_whole_runs(setting, totals)
        end = np.nan_to_num(np.fmax.reduce(totals) if np.isnan(whole).all() else np.nanmin(whole))
        edges = np.unique(np.linspace(0, max(end, 1), _CURVE_POINTS + 1).round())

        def binned(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
            """The mean of the episodes that end in each bin, or else the value of the one that spans it."""
            times = np.where(steps > 0, steps if by == "frames" else 1, np.inf).cumsum(1)
            ended = np.array([np.searchsorted(row, edges, side="right") for row in times])
            sums = np.take_along_axis(np.pad(values, ((0, 0), (1, 0))).cumsum(1), ended, 1)
            spanning = np.take_along_axis(np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan), ended[:, 1:], 1)
            return np.where(np.diff(ended) > 0, np.diff(sums) / np.diff(ended), spanning)

        return (edges[1:] + edges[:-1] + 1) / 2, self._over_episodes(setting, binned)


def scorer(
    results: Results, metric: str, measure: str, mode: Any, window: int
) -> tuple[Metric, Callable[[Setting], np.ndarray]]:
    """The metric, and the function from a setting to each seed's "final", "area" or "regret"."""
    measure = match_name(measure, ("final", "area", "regret"), "measure")
    if measure == "regret" and match_name(metric, results.episode_metrics, "metric") != "steps":
        raise InputError("regret is counted in steps; use the metric steps")
    chosen = Metric.of(results, metric, TRAINING if measure == "regret" else mode, window)

    def score(setting: Setting) -> np.ndarray:
        values = getattr(chosen, measure)(setting)
        if (
            chosen.name == "success"
            and np.isnan(values).all()
            and not np.isnan(Metric.of(results, "steps", chosen.mode).final(setting)).all()
        ):
            raise InputError('this environment does not report info["success"]; use the metric return or steps')
        return values

    return chosen, score
