"""`Runs`: the results of a sweep, with the questions that can be asked of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hrl_jax.analysis.agent_views import AgentViews
from hrl_jax.analysis.data import export
from hrl_jax.analysis.data.measures import Metric, scorer
from hrl_jax.analysis.plots import scores as plots
from hrl_jax.analysis.plots.figures import axis_label
from hrl_jax.analysis.plots.updates import update_curves
from hrl_jax.analysis.score_tables import ScoreTables
from hrl_jax.analysis.statistics.estimates import STATISTICS
from hrl_jax.core.errors import match_name
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest


class Runs(ScoreTables, AgentViews):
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
