"""`Runs`: the results of a sweep, with the questions that can be asked of them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hrl_jax.analysis.data import agents, export
from hrl_jax.analysis.data.measures import Metric, scorer
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.plots import options
from hrl_jax.analysis.plots import scores as plots
from hrl_jax.analysis.plots.figures import axis_label
from hrl_jax.analysis.statistics import summaries
from hrl_jax.analysis.statistics.comparison import Comparison
from hrl_jax.analysis.statistics.estimates import Bootstrap
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_number
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest
from hrl_jax.training.agent import Agent

Over = str | Sequence[str] | None
Normalise = Mapping[Any, tuple[float, float]] | None


class Runs(Results):
    """Most methods take these arguments.

    Args:
        metric: "steps", "return", "success", or another variable of `evals`; the environment's main one by default.
        mode: the execution mode; each setting's own deployment mode by default. "training" reads the
            training episodes, and is the default for a sweep with no evaluations.
        measure: a seed's score is the "final" value, the "area" under its curve, or its "regret".
        window: how many training episodes are averaged.
        baseline: other `Runs`, or what `select` takes; by default a flat learner, or the plainest framework.
        over: the grid keys whose values are tasks to aggregate over.
        normalise: for each task's label, the scores that count as 0 and 1.
        confidence, resamples: of the bootstrap, which is seeded.
    """

    def scores(
        self, metric: str | None = None, *, measure: str = "final", mode: Any = None, window: int = 100
    ) -> pd.DataFrame:
        """A row for each seed and a column for each setting."""
        score = scorer(self, metric, measure, mode, window)[1]
        return pd.DataFrame(
            np.stack([score(setting).values for setting in self.settings], 1),
            pd.Index(self.seeds, name="seed"),
            self.index(),
        )

    def best_seed(self, metric: str | None = None, *, mode: Any = None) -> int:
        """The seed with the best final score, of one setting."""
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
        """A row for each setting. `low` and `high` bound `statistic`: "mean", "median" or "iqm"."""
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
        """The median frames, or episodes, to first reach a threshold, and the share of seeds that do."""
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
        """Each setting's difference from, and ratio to, the baseline. With `threshold`, of the time to reach it."""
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
        """The seeds that would resolve a difference from the baseline. `scoring` is as in `compare`."""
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
        """The probability that a run of each setting beats one of the baseline. `scoring` is as in `compare`."""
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
        """The mean, median and interquartile mean over tasks, with stratified intervals."""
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
        """The share of runs that end at least as good as each threshold."""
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
        """Chooses the keys in `over` on every other seed, and reports that choice on the rest."""
        methods = [key for key in self.grid if key.partition(".")[0] != "env"]  # the best task is only the easiest
        keys = over or [key for key in methods if key not in ("learner", "framework")] or methods or list(self.grid)
        return summaries.best(*scorer(self, metric, measure, mode, window), keys, Bootstrap(confidence).checked())

    def plot(
        self,
        metric: str | None = None,
        *,
        by: str | None = None,
        mode: Any = None,
        band: str = "interval",
        ax: Axes | None = None,
    ) -> Figure:
        """Learning curves by "frames" or "episodes", with an "interval" or "std" band. `mode` may be a list."""
        metrics = [Metric.of(self, metric, each) for each in (mode if isinstance(mode, list) else [mode])]
        return plots.learning_curves(metrics, metrics[0].unit(by), match_name(band, ("interval", "std"), "band"), ax)

    def plot_modes(self, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Each seed's last evaluation under SME against that under ME."""
        return plots.sme_against_me(Metric.of(self, metric, "sme"), Metric.of(self, metric, "me"), ax)

    def _named(self, metric: str | None, scoring: dict[str, Any]) -> str:
        return scorer(self, metric, scoring.get("measure", "final"), scoring.get("mode"), 1)[0].name

    def plot_sensitivity(
        self, key: str, metric: str | None = None, *, ax: Axes | None = None, **scoring: Any
    ) -> Figure:
        """The `summary` along one key of the grid."""
        key = match_name(key, self.grid, "grid key")
        return plots.sensitivity(self.summary(metric, **scoring), key, self._named(metric, scoring), ax)

    def plot_profile(self, metric: str | None = None, *, ax: Axes | None = None, **scoring: Any) -> Figure:
        label = "Normalised score" if scoring.get("normalise") else axis_label(self._named(metric, scoring))
        return plots.performance_profiles(self.profile(metric, **scoring), label, ax)

    def agent(self, seed: int | None = None, *, eval: int | None = None, mode: Any = None, **labels: Any) -> Agent:
        """One trained agent, of the setting that `labels` selects, as it was at the end or at an evaluation.

        A learner or environment that a folder cannot rebuild is passed as `learner=` or `env=`.
        """
        objects = [
            None if role in self.grid and isinstance(labels.get(role), str) else labels.pop(role, None)
            for role in ("learner", "env")
        ]
        seed = self.seeds[0] if seed is None else as_number("seed", seed, int, 0)
        chosen = self.select(labels, seeds=seed)
        setting = chosen.only_setting()
        return agents.agent(chosen, setting, agents.job_of(chosen, setting, *objects), seed, eval, mode)

    def plot_terminations(
        self, seed: int | None = None, *, evals: Sequence[int] | None = None, **labels: Any
    ) -> Figure:
        """Heat maps of each option's termination, at some evaluations if the sweep kept snapshots."""
        last, snapshots = self.protocol.segments - 1, {}
        numbers = np.unique(np.linspace(0, last, 4).round()) if self.protocol.snapshots else [last]
        for number in numbers if evals is None else evals:
            agent = self.agent(seed, eval=number, **labels)
            spent = getattr(self.protocol.after(int(number) % (last + 1) + 1), self.protocol.unit)
            snapshots[f"{spent:,} {self.protocol.unit}"] = agent
        return options.termination_maps(snapshots)

    def plot_policies(self, seed: int | None = None, **labels: Any) -> Figure:
        """Arrows for each option's likeliest action, and for that of the option which the root prefers."""
        return options.policy_arrows(self.agent(seed, **labels))

    def option_usage(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 20, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """Duration, switch rate and usage by rank, from fresh episodes of the first `seeds` agents."""
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.usage(self, mode, *sizes, (learner, env))

    def alignment(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 100, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """The normalised mutual information between the running option and the room, or the subgoals reached.

        A row for each setting and seed, and for each evaluation if the sweep kept snapshots.
        """
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.alignment(self, mode, *sizes, (learner, env))

    def plot_initiation(self, seed: int | None = None, **labels: Any) -> Figure:
        """Where each option of a skill chain can start."""
        return options.initiation_maps(self.agent(seed, **labels))

    def plot_usage(self, **sampling: Any) -> Figure:
        return options.usage_bars(self.option_usage(**sampling))

    def export(self, path: str | Path, what: str = "evals") -> Path:
        """Writes "evals" or "episodes" as a long table, to a .csv or .parquet file."""
        return export.export(self, path, what)


def load(path: str | os.PathLike[str]) -> Runs:
    """The results in a run folder, finished or not. Values are read when they are used."""
    folder = Folder(path)
    return Runs(folder, Manifest.read(folder))
