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
    """An estimate with its confidence interval.

    Attributes:
        value: the estimate.
        low, high: the interval's bounds; NaN if there are too few values to give them.
    """

    value: float
    low: float
    high: float


class Bootstrap(NamedTuple):
    """A seeded percentile bootstrap, widened for few seeds (Hesterberg 2015).

    Args:
        confidence: the level of its intervals.
        resamples: how many resamples are drawn.
        seed: the seed of the resampling.
    """

    confidence: float = 0.95
    resamples: int = 2000
    seed: int = 0

    def checked(self) -> "Bootstrap":
        """This bootstrap, if `confidence` is from 0.5 to 0.9999 and `resamples` from 100 to 10⁶; else `InputError`."""
        confidence = as_number("confidence", self.confidence, float, 0.5, 0.9999)
        return Bootstrap(confidence, as_number("resamples", self.resamples, int, 100, 10**6), self.seed)

    def widened(self, samples: Sequence[np.ndarray]) -> float:
        """The level to ask of a percentile interval, which is too narrow for few seeds (Hesterberg 2015).

        Args:
            samples: the arrays that will be resampled. Only their lengths count.
        """
        size, freedom = sum(map(len, samples)), max(sum(len(sample) - 1 for sample in samples), 1)
        reach = math.sqrt(size / freedom) * stats.t.ppf((1 + self.confidence) / 2, freedom)
        return min(1 - 2 * stats.norm.sf(reach), 1 - 1e-9)

    def interval(self, statistic: Callable[..., Any], *samples: Any, paired: bool = False) -> Interval:
        """A statistic of some samples with its interval, which is NaN if a sample has fewer than two values.

        Args:
            statistic: called as `statistic(*samples, axis=-1)`, on the samples and on batches of resamples.
            *samples: one-dimensional arrays, each resampled within itself.
            paired: whether to resample them all at the same positions, which needs equal lengths.
        """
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
    """The mean of the tasks' means, so that every task weighs the same.

    Args:
        *tasks: an array of scores for each task.
        axis: the axis that runs over seeds.
    """
    return np.mean([task.mean(axis) for task in tasks], 0)


def median(*tasks: np.ndarray, axis: int = -1) -> Any:
    """The median over seeds for one task, and over the tasks' means for several (Agarwal et al. 2021).

    Args:
        *tasks: an array of scores for each task.
        axis: the axis that runs over seeds.
    """
    return np.median(tasks[0], axis) if len(tasks) == 1 else np.median([task.mean(axis) for task in tasks], 0)


def iqm(*tasks: np.ndarray, axis: int = -1) -> Any:
    """The interquartile mean: that of the middle half of all runs, pooled over tasks (Agarwal et al. 2021).

    Args:
        *tasks: an array of scores for each task.
        axis: the axis that runs over seeds.
    """
    return stats.trim_mean(_pooled(tasks, axis), 0.25, axis)


STATISTICS = {"mean": mean, "median": median, "iqm": iqm}


def estimate(tasks: Sequence[Any], statistic: str = "mean", bootstrap: Bootstrap | None = None) -> Interval:
    """A statistic over tasks, with its stratified bootstrap interval (Agarwal et al. 2021).

    Args:
        tasks: an array of per-seed scores for each task; `[scores]` for one.
        statistic: "mean", "median" or "iqm".
        bootstrap: the confidence, resamples and seed; `Bootstrap()` by default.
    """
    return (bootstrap or Bootstrap()).interval(STATISTICS[match_name(statistic, STATISTICS, "statistic")], *tasks)


def probability_of_improvement(
    ours: Sequence[Any], theirs: Sequence[Any], bootstrap: Bootstrap | None = None
) -> Interval:
    """The chance that a run of ours scores above one of theirs on a random task (Agarwal et al. 2021).

    A tie counts as half.

    Args:
        ours, theirs: an array of per-seed scores for each task, with the tasks in the same order.
        bootstrap: the confidence, resamples and seed; `Bootstrap()` by default.
    """

    def chance(*samples: np.ndarray, axis: int) -> Any:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        wins = (
            stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / x.shape[axis] / y.shape[axis]
            for x, y in pairs
        )
        return np.mean(list(wins), 0)

    return (bootstrap or Bootstrap()).interval(chance, *ours, *theirs)


def performance_profile(tasks: Sequence[Any], thresholds: Any, bootstrap: Bootstrap | None = None) -> np.ndarray:
    """The share of runs that score at least each threshold, averaged over tasks (Agarwal et al. 2021).

    Args:
        tasks: an array of per-seed scores for each task.
        thresholds: a one-dimensional array of scores.
        bootstrap: the confidence, resamples and seed; `Bootstrap()` by default.

    Returns:
        [3, thresholds]: the shares, their low bounds and their high bounds.
    """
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
    """A proportion, with Wilson's interval.

    Args:
        successes: how many trials succeeded.
        trials: how many there were. With none, the result is NaN.
        confidence: the level of the interval.
    """
    if trials == 0:
        return Interval(math.nan, math.nan, math.nan)
    bounds = stats.binomtest(int(successes), int(trials)).proportion_ci(confidence, "wilson")
    return Interval(successes / trials, float(bounds.low), float(bounds.high))


def censored_median(times: np.ndarray, reached: np.ndarray, confidence: float = 0.95) -> Interval:
    """Kaplan and Meier's median with its log-log interval. It is infinite if their curve never falls to a half.

    Args:
        times: [seeds], when each arrived or, if it did not, when it was censored.
        reached: [seeds] of booleans, whether each arrived.
        confidence: the level of the interval.
    """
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
    """The time by which half of all seeds had arrived, or infinity, with its log-log interval.

    Kaplan and Meier would take a seed that ended early to be like those that went on, which a slow learner under an
    episode budget is not. Here it never arrives, except for the low bound, where it arrives as it ends.

    Args:
        times: [seeds], when each arrived. One that never did has the time at which it ended, or infinity.
        reached: [seeds] of booleans, whether each arrived.
        confidence: the level of the interval.
    """
    latest = times[np.isfinite(times)].max(initial=0)
    never = censored_median(np.where(reached, times, latest), reached, confidence)
    return never._replace(low=censored_median(np.minimum(times, latest), reached | (times < latest), confidence).low)


def seeds_for(difference: float, spread: float, power: float = 0.8, confidence: float = 0.95) -> float:
    """The seeds that a two-sided paired t-test needs to find a difference; at least 2, or NaN if `spread` is.

    Args:
        difference: the mean difference to find, which is not 0.
        spread: the standard deviation of the per-seed differences.
        power: the probability that the test finds it.
        confidence: one minus the test's significance level.
    """
    if not spread > 0:
        return 2.0 if spread == 0 else math.nan
    effect, quantile = abs(difference) / spread, (1 + confidence) / 2
    # The normal approximation is a lower bound, and only a few seeds short.
    sizes = max(math.floor(((stats.norm.ppf(quantile) + stats.norm.ppf(power)) / effect) ** 2), 2) + np.arange(100.0)
    reached = stats.nct.sf(stats.t.ppf(quantile, sizes - 1), sizes - 1, effect * np.sqrt(sizes))
    return float(sizes[np.argmax(~(reached < power))])
