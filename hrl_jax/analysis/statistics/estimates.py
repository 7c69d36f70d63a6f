"""Estimates and intervals from plain arrays of per-seed scores.

Aggregates over tasks follow Agarwal et al. (2021): a list holds one array for each task, and the bootstrap
resamples within each.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hrl_jax.core.errors import match_name
from hrl_jax.core.settings import as_number

_BATCH_VALUES = 1_000_000


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Bootstrap(NamedTuple):
    confidence: float = 0.95
    resamples: int = 2000
    seed: int = 0

    def checked(self) -> "Bootstrap":
        confidence = as_number("confidence", self.confidence, float, 0.5, 0.9999)
        return Bootstrap(confidence, as_number("resamples", self.resamples, int, 100, 10**6), self.seed)

    def widened(self, samples: Sequence[np.ndarray]) -> float:
        """The level to ask of a percentile interval, which is too narrow for few seeds (Hesterberg 2015)."""
        size, freedom = sum(map(len, samples)), max(sum(len(sample) - 1 for sample in samples), 1)
        reach = math.sqrt(size / freedom) * stats.t.ppf((1 + self.confidence) / 2, freedom)
        return min(1 - 2 * stats.norm.sf(reach), 1 - 1e-9)

    def interval(self, statistic: Callable[..., Any], *samples: Any, paired: bool = False) -> Interval:
        """`statistic(*samples, axis=)` with its interval, which is NaN if a sample has fewer than two values."""
        arrays = [np.asarray(sample, float) for sample in samples]
        if min(map(len, arrays)) == 0:
            return Interval(math.nan, math.nan, math.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(statistic(*arrays, axis=-1))
            if min(map(len, arrays)) == 1 or not math.isfinite(value):
                return Interval(value, math.nan, math.nan)
            if all(np.ptp(array) == 0 for array in arrays):
                return Interval(value, value, value)
            result = stats.bootstrap(
                arrays,
                statistic,
                n_resamples=self.resamples,
                batch=max(_BATCH_VALUES // sum(map(len, arrays)), 1),
                paired=paired,
                # Pairs are one sample, and the median of tasks' means rests on one task's.
                confidence_level=self.widened([min(arrays, key=len)] if paired or statistic is median else arrays),
                method="percentile",
                rng=self.seed,
            )
        return Interval(value, *map(float, result.confidence_interval))


def _pooled(tasks: Sequence[np.ndarray], axis: int) -> np.ndarray:
    return tasks[0] if len(tasks) == 1 else np.concatenate(tasks, axis)


def mean(*tasks: np.ndarray, axis: int = -1) -> Any:
    return np.mean([task.mean(axis) for task in tasks], 0)


def median(*tasks: np.ndarray, axis: int = -1) -> Any:
    """Over seeds for one task, and over the tasks' means for several."""
    return np.median(tasks[0], axis) if len(tasks) == 1 else np.median([task.mean(axis) for task in tasks], 0)


def iqm(*tasks: np.ndarray, axis: int = -1) -> Any:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(_pooled(tasks, axis), 0.25, axis)


STATISTICS = {"mean": mean, "median": median, "iqm": iqm}


def estimate(tasks: Sequence[Any], statistic: str = "mean", bootstrap: Bootstrap | None = None) -> Interval:
    return (bootstrap or Bootstrap()).interval(STATISTICS[match_name(statistic, STATISTICS, "statistic")], *tasks)


def probability_of_improvement(
    ours: Sequence[Any], theirs: Sequence[Any], bootstrap: Bootstrap | None = None
) -> Interval:
    """The chance that a run of ours scores above one of theirs on a random task. A tie counts as half."""

    def chance(*samples: np.ndarray, axis: int) -> Any:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        wins = (
            stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / x.shape[axis] / y.shape[axis]
            for x, y in pairs
        )
        return np.mean(list(wins), 0)

    return (bootstrap or Bootstrap()).interval(chance, *ours, *theirs)


def performance_profile(tasks: Sequence[Any], thresholds: Any, bootstrap: Bootstrap | None = None) -> np.ndarray:
    """[3, thresholds]: the share of runs that score at least each threshold, and its low and high bounds."""
    bootstrap = bootstrap or Bootstrap()
    shares = np.array([1 - np.searchsorted(np.sort(task), thresholds) / len(task) for task in tasks])
    sizes = np.array([len(task) for task in tasks])[:, None]
    # A resampled share is exactly binomial, so no scores need be drawn.
    resampled = (
        np.random.default_rng(bootstrap.seed).binomial(sizes, shares, (bootstrap.resamples, *shares.shape)) / sizes
    )
    level = bootstrap.widened(tasks)
    return np.vstack([shares.mean(0), np.quantile(resampled.mean(1), [(1 - level) / 2, (1 + level) / 2], 0)])


def share(successes: int, trials: int, confidence: float = 0.95) -> Interval:
    """With Wilson's interval."""
    if trials == 0:
        return Interval(math.nan, math.nan, math.nan)
    bounds = stats.binomtest(int(successes), int(trials)).proportion_ci(confidence, "wilson")
    return Interval(successes / trials, float(bounds.low), float(bounds.high))


def censored_median(times: np.ndarray, reached: np.ndarray, confidence: float = 0.95) -> Interval:
    """Kaplan and Meier's median, infinite if half are never seen to arrive, with its log-log interval."""
    if len(times) == 0:
        return Interval(math.nan, math.nan, math.nan)
    if not reached.any():
        return Interval(math.inf, float(np.median(times)) if len(times) > 1 else math.nan, math.inf)
    survival = stats.ecdf(stats.CensoredData(times[reached], right=times[~reached])).sf
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined at 0 and 1
        band = survival.confidence_interval(confidence, method="log-log")

    def halved(curve: np.ndarray) -> float:
        below = np.where(np.isnan(curve), survival.probabilities, curve) <= 0.5 + 1e-12
        return float(survival.quantiles[below.argmax()]) if below.any() else math.inf

    bounds = (halved(edge.probabilities) if len(times) > 1 else math.nan for edge in (band.low, band.high))
    return Interval(halved(survival.probabilities), *bounds)


def median_arrival(times: np.ndarray, reached: np.ndarray, confidence: float = 0.95) -> Interval:
    """The time by which half of all seeds had arrived. One that never did has the time at which it ended, or infinity.

    Kaplan and Meier would take a seed that ended early to be like those that went on, which a slow learner under an
    episode budget is not. Here it never arrives, except for the low bound, where it arrives as it ends.
    """
    latest = times[np.isfinite(times)].max(initial=0)
    never = censored_median(np.where(reached, times, latest), reached, confidence)
    return never._replace(low=censored_median(np.minimum(times, latest), reached | (times < latest), confidence).low)


def seeds_for(difference: float, spread: float, power: float = 0.8, confidence: float = 0.95) -> float:
    """The seeds that a paired t-test needs to find `difference`, if differences have the deviation `spread`."""
    if not spread > 0:
        return 2.0 if spread == 0 else math.nan
    effect, quantile = abs(difference) / spread, (1 + confidence) / 2
    # The normal approximation is a lower bound, and only a few seeds short.
    sizes = max(math.floor(((stats.norm.ppf(quantile) + stats.norm.ppf(power)) / effect) ** 2), 2) + np.arange(100.0)
    reached = stats.nct.sf(stats.t.ppf(quantile, sizes - 1), sizes - 1, effect * np.sqrt(sizes))
    return float(sizes[np.argmax(~(reached < power))])
