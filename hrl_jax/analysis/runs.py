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
from hrl_jax.analysis.plots import graphs, options
from hrl_jax.analysis.plots import scores as plots
from hrl_jax.analysis.plots.figures import axis_label
from hrl_jax.analysis.plots.updates import update_curves
from hrl_jax.analysis.statistics import summaries
from hrl_jax.analysis.statistics.comparison import Comparison
from hrl_jax.analysis.statistics.estimates import STATISTICS, Bootstrap
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_number
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest
from hrl_jax.training.agent import Agent

Over = str | Sequence[str] | None
Normalise = Mapping[Any, tuple[float, float]] | None


class Runs(Results):
    """The results of a sweep, as `hrl.sweep` and `hrl.load` return them. Values are read from disk when they are used.

    A setting is one point of the grid, and a run is one seed of a setting. Beside its figures, a table counts the
    `seeds` that they rest on, and the runs that `diverged`, were `censored` (finished with no value) or are `pending`.

    Most methods take these arguments.

    Args:
        metric: "steps", "return", "success", or another variable of `evals`; the environment's main one by default.
        mode: the execution mode; each setting's own deployment mode by default. "training" reads the
            training episodes, and is the default for a sweep with no evaluations.
        measure: a seed's score is the "final" value, the "area" under its curve (as the mean height), or its
            "regret", the training steps beyond the exact optimum's.
        window: how many training episodes are averaged, where those are read.
        baseline: other `Runs`, or what `select` takes. By default a flat learner, else the plainest framework, else
            a key's least value.
        over: the grid key, or keys, whose values are tasks to aggregate over.
        normalise: for each label of the one key in `over`, the scores that count as 0 and 1.
        confidence: the level of the intervals.
        resamples: the number of bootstrap resamples. The bootstrap is seeded.

    Attributes:
        grid: the labels of each grid key.
        seeds: [seeds], their numbers.
    """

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

    def plot(
        self,
        metric: str | None = None,
        *,
        by: str | None = None,
        mode: Any = None,
        band: str = "interval",
        ax: Axes | None = None,
    ) -> Figure:
        """Learning curves: each setting's mean over seeds, with a band.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            by: the horizontal axis, "frames" or "episodes" of training; the budget's unit by default.
            mode: as in `Runs`, or a list of modes to draw together.
            band: "interval" for Student's 95% interval of the mean, or "std" for one standard deviation.
            ax: the axes to draw on; a new figure by default.
        """
        metrics = [Metric.of(self, metric, each) for each in (mode if isinstance(mode, list) else [mode])]
        return plots.learning_curves(metrics, metrics[0].unit(by), match_name(band, ("interval", "std"), "band"), ax)

    def plot_updates(
        self,
        metrics: str | Sequence[str] | None = None,
        *,
        by: str | None = None,
        band: str = "interval",
        ax: Axes | None = None,
    ) -> Figure:
        """Curves of `updates`: losses, entropy, gradient norms and values, each in a panel.

        Args:
            metrics: the name of one, or a list; all by default.
            by, band: as in `plot`.
            ax: the axes to draw a single metric on; a new figure by default.
        """
        unit = self.protocol.unit if by is None else match_name(by, ("frames", "episodes"), "unit")
        return update_curves(self, metrics, unit, match_name(band, ("interval", "std"), "band"), ax)

    def plot_modes(self, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """A scatter plot of each seed's last evaluation under SME against that under ME.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            ax: the axes to draw on; a new figure by default.
        """
        return plots.sme_against_me(Metric.of(self, metric, "sme"), Metric.of(self, metric, "me"), ax)

    def _named(self, metric: str | None, scoring: dict[str, Any]) -> str:
        return scorer(self, metric, scoring.get("measure", "final"), scoring.get("mode"), 1)[0].name

    def plot_sensitivity(
        self, key: str, metric: str | None = None, *, ax: Axes | None = None, **scoring: Any
    ) -> Figure:
        """The mean score along one key of the grid, with a line for each combination of the other keys.

        Listed points, such as those of a random search, are drawn as points.

        Args:
            key: the grid key for the horizontal axis.
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            ax: the axes to draw on; a new figure by default.
            **scoring: the other arguments of `summary`.
        """
        key = match_name(key, self.grid, "grid key")
        table, statistic = (
            self.summary(metric, **scoring),
            match_name(scoring.get("statistic", "mean"), STATISTICS, "statistic"),
        )
        confidence = float(scoring.get("confidence", 0.95))
        return plots.sensitivity(table, key, self._named(metric, scoring), ax, self.listed, statistic, confidence)

    def plot_profile(self, metric: str | None = None, *, ax: Axes | None = None, **scoring: Any) -> Figure:
        """The performance profiles of `profile`, each with its band.

        Args:
            metric: "steps", "return", "success" or another recorded metric; the environment's main one by default.
            ax: the axes to draw on; a new figure by default.
            **scoring: the other arguments of `profile`, such as `over` and `normalise`.
        """
        label = "Normalised score" if scoring.get("normalise") else axis_label(self._named(metric, scoring))
        return plots.performance_profiles(self.profile(metric, **scoring), label, ax)

    def agent(self, seed: int | None = None, *, eval: int | None = None, mode: Any = None, **labels: Any) -> Agent:
        """One trained agent, as it was at the end or at an evaluation.

        Args:
            seed: the run's seed; the first by default.
            eval: the evaluation's number, from 0, or from the end if negative; the last by default. Any other needs a
                sweep that kept `snapshots`.
            mode: the execution mode to act under; the setting's deployment mode by default.
            **labels: grid labels that leave one setting, as in `select`. A learner or environment that a folder
                cannot rebuild is passed as `learner=` or `env=`.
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
        """Heat maps of each option's termination probability, for option-critic or `TreeQ` in a grid world.

        Args:
            seed: the run's seed; the first by default.
            evals: the numbers of the evaluations to draw, a row each. By default up to four, evenly spaced, if the
                sweep kept `snapshots`, and else the last.
            **labels: grid labels that leave one setting, and `learner` or `env`, as in `agent`.
        """
        last, snapshots = self.protocol.segments - 1, {}
        numbers = np.unique(np.linspace(0, last, 4).round()) if self.protocol.snapshots else [last]
        for number in numbers if evals is None else evals:
            agent = self.agent(seed, eval=number, **labels)
            spent = getattr(self.protocol.after(int(number) % (last + 1) + 1), self.protocol.unit)
            snapshots[f"{spent:,} {self.protocol.unit}"] = agent
        return options.termination_maps(snapshots)

    def plot_policies(self, seed: int | None = None, **labels: Any) -> Figure:
        """Arrows for each option's likeliest action, and for that of the option which the root prefers.

        It is for option-critic or `TreeQ` in a grid world.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return options.policy_arrows(self.agent(seed, **labels))

    def option_usage(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 20, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """How long options run and how much each is used, in fresh episodes of the final agents.

        Args:
            mode: the execution mode to play under; each setting's deployment mode by default.
            seeds: how many agents of each setting play: the first that finished without diverging.
            episodes: how many each plays, up to 1,000. An episode is cut after 1,000 frames.
            learner, env: the objects, if a folder cannot rebuild them.

        Returns:
            A row for each hierarchical setting, with the mean over seeds of `duration` (frames in a row with one
            option), `switch_rate` (switches per frame) and `usage_1` to at most `usage_8` (the share of frames of the
            most used option, the next, and so on).
        """
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.usage(self, mode, *sizes, (learner, env))

    def alignment(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 100, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """The normalised mutual information between the running option and the room, or the subgoals reached.

        Args:
            mode: the execution mode to play under; each setting's deployment mode by default.
            seeds: how many agents of each setting play: the first that finished without diverging.
            episodes: how many each plays, up to 1,000. An episode is cut after 1,000 frames.
            learner, env: the objects, if a folder cannot rebuild them.

        Returns:
            A row for each hierarchical setting and seed, and for each evaluation if the sweep kept `snapshots`. Its
            `alignment` is from 0 to 1, or NaN for a diverged or pending run.
        """
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.alignment(self, mode, *sizes, (learner, env))

    def plot_initiation(self, seed: int | None = None, **labels: Any) -> Figure:
        """Maps of where each option of a `SkillChaining` agent can start, in a grid world.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return options.initiation_maps(self.agent(seed, **labels))

    def graph(self, seed: int | None = None, **labels: Any) -> pd.DataFrame:
        """The graph that a `SubtaskGraph` agent has inferred.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.

        Returns:
            A row for each effect. `uses` counts what it uses up, and `needs` what else it has never happened without.
            `reward` is what it gains over an ordinary frame, the first time in an episode, and
            `count` how often it has happened.
        """
        return graphs.graph_table(self.agent(seed, **labels))

    def plot_graph(self, seed: int | None = None, **labels: Any) -> Figure:
        """A picture of `graph`: arrows from what each effect needs.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return graphs.draw_graph(self.graph(seed, **labels))

    def plot_usage(self, **sampling: Any) -> Figure:
        """Bar charts of each setting's option usage, duration and switch rate.

        Args:
            **sampling: `mode`, `seeds`, `episodes`, `learner` and `env`, as in `option_usage`.
        """
        return options.usage_bars(self.option_usage(**sampling))

    def export(self, path: str | Path, what: str = "evals") -> Path:
        """Writes the records as one long table, and returns its path.

        Args:
            path: a .csv or .parquet file. It is replaced if it exists.
            what: "evals", "episodes" or "updates".
        """
        return export.export(self, path, what)


def load(path: str | os.PathLike[str]) -> Runs:
    """The results in a run folder, finished or not. Values are read when they are used.

    Args:
        path: the folder, as given to `sweep` in `out`.
    """
    folder = Folder(path)
    return Runs(folder, Manifest.read(folder))
