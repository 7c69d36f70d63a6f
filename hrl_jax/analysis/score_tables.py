"""The methods of `Runs` that reduce each run to a score, and make a table of those."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrl_jax.analysis.data.measures import Metric, scorer
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.statistics import summaries
from hrl_jax.analysis.statistics.comparison import Comparison
from hrl_jax.analysis.statistics.estimates import Bootstrap
from hrl_jax.core.errors import InputError

Over = str | Sequence[str] | None
Normalise = Mapping[Any, tuple[float, float]] | None


class ScoreTables(Results):
    """`Runs` documents the arguments that these share."""

    def scores(
        self, metric: str | None = None, *, measure: str = "final", mode: Any = None, window: int = 100
    ) -> pd.DataFrame:
        """One score for each run: a row for each seed and a column for each setting. A run with no score has NaN.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            measure, mode, window: as in `Runs`.
        """
        score = scorer(self, metric, measure, mode, window)[1]
        return pd.DataFrame(
            np.stack([score(setting).values for setting in self.settings], 1),
            pd.Index(self.seeds, name="seed"),
            self.index(),
        )

    def best_seed(self, metric: str | None = None, *, mode: Any = None) -> int:
        """The seed with the best final score. These runs must be of one setting; see `select`.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            mode: as in `Runs`.
        """
        chosen, score = scorer(self, metric, "final", mode, 100)
        if np.isnan(scores := chosen.sign * score(self.only_setting()).values).all():
            raise InputError("no seed has a score yet; repeat the sweep to finish it")
        return int(self.seeds[np.nanargmax(scores)])

    def summary(
        self,
        metric: str | None = None,
        *,
        measure: str = "final",
        mode: Any = None,
        window: int = 100,
        statistic: str = "mean",
        confidence: float = 0.95,
        resamples: int = 2000,
    ) -> pd.DataFrame:
        """The mean and interquartile mean of each setting's scores, with a bootstrap interval.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            statistic: what the interval is of: "mean", "median" or "iqm".
            measure, mode, window, confidence, resamples: as in `Runs`.

        Returns:
            A row for each setting, with `mean`, `iqm`, `statistic` if it is neither, and its bounds `low` and `high`.
        """
        score = scorer(self, metric, measure, mode, window)[1]
        return summaries.summary(self, score, statistic, Bootstrap(confidence, resamples).checked())

    def frames_to(
        self,
        metric: str | None = None,
        threshold: Any = None,
        *,
        by: str = "frames",
        mode: Any = None,
        window: int = 100,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """The median frames, or episodes, to first reach a threshold, and the share of seeds that do.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            threshold: the value to reach or better. It must be given.
            by: the unit of time, "frames" or "episodes" of training.
            mode, window, confidence: as in `Runs`.

        Returns:
            A row for each setting. `median`, within `low` and `high`, is the time by which half of all seeds had
            arrived, or infinity. `solved` is the share that arrived, and `censored` counts those that ended first.
        """
        chosen = Metric.of(self, metric, mode, window)
        return summaries.frames_to(chosen, threshold, chosen.unit(by), Bootstrap(confidence).checked().confidence)

    def compare(
        self,
        metric: str | None = None,
        baseline: Any = None,
        *,
        threshold: float | None = None,
        by: str = "frames",
        measure: str = "final",
        mode: Any = None,
        window: int = 100,
        confidence: float = 0.95,
        resamples: int = 2000,
    ) -> pd.DataFrame:
        """Each setting's difference from, and ratio to, the baseline.

        Settings are matched on the grid keys that the baseline leaves open. A comparison is paired by seed if both
        sides have scores for the same seeds.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            baseline: a label, a dictionary of labels, or other `Runs`; the default is as in `Runs`.
            threshold: if given, a seed's score is its time to reach this value, cut off at the table's `horizon`.
            by: the unit of that time, "frames" or "episodes".
            measure, mode, window, confidence, resamples: as in `Runs`.

        Returns:
            A row for each comparison, with the baseline's name in `versus`, the two means `mean` and `baseline`, their
            `difference` within `low` and `high`, and their `ratio` within `ratio_low` and `ratio_high`.
        """
        comparison = Comparison(self, baseline, metric, measure, threshold, by, mode, window)
        return comparison.differences(Bootstrap(confidence, resamples).checked())

    def seeds_needed(
        self,
        metric: str | None = None,
        difference: Any = None,
        baseline: Any = None,
        *,
        power: float = 0.8,
        confidence: float = 0.95,
        **scoring: Any,
    ) -> pd.DataFrame:
        """The seeds that a paired t-test would need to resolve a difference from the baseline.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            difference: the smallest difference in score that matters. It must be given.
            baseline: a label, a dictionary of labels, or other `Runs`; the default is as in `Runs`.
            power: the probability that the test finds such a difference.
            confidence: one minus the two-sided test's significance level.
            **scoring: `measure`, `threshold`, `by`, `mode` and `window`, as in `compare`.

        Returns:
            A row for each comparison, with the seeds `needed` and the differences' standard deviation, `spread`.
        """
        return Comparison(self, baseline, metric, **scoring).seeds_needed(
            difference, power, Bootstrap(confidence).checked().confidence
        )

    def improvement(
        self,
        metric: str | None = None,
        baseline: Any = None,
        *,
        over: Over = None,
        confidence: float = 0.95,
        resamples: int = 2000,
        **scoring: Any,
    ) -> pd.DataFrame:
        """The probability that a run of each setting beats one of the baseline (Agarwal et al. 2021).

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            baseline: a label, a dictionary of labels, or other `Runs`; the default is as in `Runs`.
            over, confidence, resamples: as in `Runs`.
            **scoring: `measure`, `threshold`, `by`, `mode` and `window`, as in `compare`.

        Returns:
            A row for each comparison, with the `probability` within `low` and `high`. A tie counts as half.
        """
        return Comparison(self, baseline, metric, **scoring).improvement(
            over, Bootstrap(confidence, resamples).checked()
        )

    def aggregate(
        self,
        metric: str | None = None,
        *,
        over: Over = None,
        normalise: Normalise = None,
        measure: str = "final",
        mode: Any = None,
        window: int = 100,
        confidence: float = 0.95,
        resamples: int = 2000,
    ) -> pd.DataFrame:
        """The mean, median and interquartile mean over tasks, with stratified intervals (Agarwal et al. 2021).

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            over: the grid key, or keys, whose values are tasks.
            normalise: `{label: (zero, one)}`, the scores that count as 0 and 1 in each task.
            measure, mode, window, confidence, resamples: as in `Runs`.

        Returns:
            A row for each combination of the other keys, with `mean`, `median` (of the tasks' means, if there are
            several) and `iqm`, bounds such as `iqm_low` and `iqm_high`, and the number of `tasks`.
        """
        score = scorer(self, metric, measure, mode, window)[1]
        return summaries.aggregate(self, score, over, normalise, Bootstrap(confidence, resamples).checked())

    def profile(
        self,
        metric: str | None = None,
        *,
        thresholds: Any = None,
        over: Over = None,
        normalise: Normalise = None,
        measure: str = "final",
        mode: Any = None,
        window: int = 100,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Performance profiles: the share of runs at least as good as each threshold (Agarwal et al. 2021).

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            thresholds: the scores to compare with, after `normalise`; by default, every percentile of all the scores.
            over, normalise, measure, mode, window, confidence: as in `Runs`.

        Returns:
            A row for each threshold and combination of the keys not in `over`, with `share`, `low` and `high`.
        """
        return summaries.profile(
            *scorer(self, metric, measure, mode, window), over, normalise, thresholds, Bootstrap(confidence).checked()
        )

    def best(
        self,
        metric: str | None = None,
        *,
        over: Over = None,
        measure: str = "final",
        mode: Any = None,
        window: int = 100,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Chooses the best values of some keys on every other seed, and reports that choice on the rest.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            over: the grid key, or keys, to choose values for; by default, the learners' settings that the grid has.
            measure, mode, window, confidence: as in `Runs`.

        Returns:
            A row for each combination of the other keys, with the chosen values and the columns of `summary`.
        """
        methods = [key for key in self.grid if key.partition(".")[0] != "env"]  # the best task is only the easiest
        keys = over or [key for key in methods if key not in ("learner", "framework")] or methods or list(self.grid)
        return summaries.best(*scorer(self, metric, measure, mode, window), keys, Bootstrap(confidence).checked())
