"""A sweep's results as labelled arrays."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from hrl_jax.analysis.data.episodes import Episodes
from hrl_jax.analysis.data.lazy import lazy_variable
from hrl_jax.analysis.data.reader import Reader
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import as_number
from hrl_jax.storage.blocks import Timing
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.jobs import Job
from hrl_jax.storage.manifest import GridPoint, Manifest, from_ranges
from hrl_jax.training.logs import COUNTS

NOT_APPLICABLE = "-"
_FIRST_METRICS = ("steps", "return", "success")


def _in_order(metrics: list[str]) -> list[str]:
    return sorted(metrics, key=lambda name: (*_FIRST_METRICS, name).index(name))


def _coordinate(labels: list[Any]) -> np.ndarray:
    return np.array(labels, None if len({type(label) for label in labels}) == 1 else object)


def _match_label(value: Any, labels: list[Any], key: str) -> Any:
    if value in labels:
        return labels[labels.index(value)]
    spellings = {str(label): label for label in labels}
    if isinstance(value, str) and all(
        isinstance(label, int | float) and not isinstance(label, bool) for label in labels
    ):
        return _match_label(as_number(key, value, float), labels, key)
    if isinstance(value, numbers.Real):
        close = [label for label in labels if isinstance(label, float) and math.isclose(label, value, rel_tol=1e-6)]
        if len(close) == 1:  # such as 0.09999999999999999, from np.linspace
            return close[0]
        raise InputError(f"the grid has no {key} = {value}; it has {', '.join(spellings)}")
    return spellings[match_name(getattr(value, "label", value), spellings, key)]


class Results:
    """Reads the settings of `manifest`, for some seeds. `jobs` has the objects, if they are at hand."""

    def __init__(
        self, folder: Folder, manifest: Manifest, seeds: np.ndarray | None = None, jobs: Mapping[str, Job] | None = None
    ) -> None:
        self.folder, self.manifest, self.jobs = folder, manifest, jobs or {}
        self.seeds = from_ranges(manifest.seeds) if seeds is None else seeds
        self.protocol, self.grid = manifest.protocol, manifest.grid
        self.reader = Reader(folder, manifest, self.seeds)

    @property
    def path(self) -> Path:
        """The run folder."""
        return self.folder.path

    def __repr__(self) -> str:
        budget = f"{self.protocol.size:,} {self.protocol.unit}"
        return f"<Runs: {len(self.settings):,} settings × {len(self.seeds):,} seeds of {budget}, grid {self.grid}>"

    def key(self, setting: GridPoint) -> tuple[Any, ...]:
        """A setting's row label in tables."""
        if not self.grid:
            return (self.learner_name(setting),)
        return tuple(NOT_APPLICABLE if key in setting.ignored else setting.labels[key] for key in self.grid)

    def learner_name(self, setting: GridPoint) -> str:
        return self.record(setting)["training"]["learner"]["class"].rpartition(".")[2]

    def record(self, setting: GridPoint) -> dict[str, Any]:
        return self.manifest.jobs[setting.job]

    @functools.cached_property
    def in_grid_order(self) -> list[GridPoint]:
        """Every point of the grid, even those that differ only in a key that they ignore."""
        return sorted(self.manifest.settings, key=lambda setting: list(self.position(setting).values()))

    @functools.cached_property
    def listed(self) -> list[str]:
        """The keys that vary together along the dimension "point". A single one is a dimension of its own."""
        return self.manifest.listed * (len(self.manifest.listed) > 1)

    @functools.cached_property
    def _axes(self) -> dict[str, dict[Any, int]]:
        """The place of each label along each dimension of the grid."""
        axes = {key: labels for key, labels in self.grid.items() if key not in self.listed}
        if self.listed:
            axes["point"] = [tuple(setting.labels[key] for key in self.listed) for setting in self.manifest.settings]
        return {name: {label: n for n, label in enumerate(dict.fromkeys(labels))} for name, labels in axes.items()}

    def position(self, setting: GridPoint) -> dict[str, int]:
        """A setting's place along each dimension of the grid."""
        labels = {"point": tuple(setting.labels[key] for key in self.listed)} | setting.labels
        return {name: places[labels[name]] for name, places in self._axes.items()}

    @functools.cached_property
    def settings(self) -> list[GridPoint]:
        """The distinct settings, in the grid's order."""
        return list({self.key(setting): setting for setting in self.in_grid_order}.values())

    def index_of(self, keys: list[tuple[Any, ...]]) -> pd.Index:
        if len(names := list(self.grid) or ["learner"]) > 1:
            return pd.MultiIndex.from_tuples(keys, names=names)
        return pd.Index([key for (key,) in keys], name=names[0])

    def index(self, settings: list[GridPoint] | None = None) -> pd.Index:
        return self.index_of(list(map(self.key, self.settings if settings is None else settings)))

    def labels(self, choice: Any) -> dict[str, list[Any]]:
        """Labels by grid key, from a dictionary of one or several for each, or from a label that one key has."""
        if not isinstance(choice, Mapping):
            keys = [key for key, labels in self.grid.items() if choice in labels]
            if len(keys) > 1:
                raise InputError(
                    f"{choice!r} is a value of both {keys[0]} and {keys[1]}; write {{{keys[0]!r}: {choice!r}}}"
                )
            owners = {str(label): key for key, labels in self.grid.items() for label in labels}
            choice = {keys[0] if keys else owners[match_name(choice, owners, "grid value")]: choice}
        return {
            key: list(
                dict.fromkeys(
                    _match_label(value, self.grid[key], key)
                    for value in (values if isinstance(values, list) else [values])
                )
            )
            for key, values in match_keys(choice, self.grid, "grid key").items()
        }

    def select(self, labels: Any = None, /, *, seeds: Any = None, **more: Any) -> Self:
        """The results of some settings and seeds: `runs.select(framework="esif", env_slip=[0, 0.1])`.

        Args:
            labels: a dictionary from grid keys to a label or a list of labels, or a label that only one key has.
            seeds: the number of a seed, or several; all by default.
            **more: the same as that dictionary, by keyword. Write `env_slip` for `env.slip`.
        """
        chosen = (self.labels(labels) if labels is not None else {}) | self.labels(more)
        settings = [s for s in self.manifest.settings if all(s.labels[key] in values for key, values in chosen.items())]
        if not settings:
            raise InputError(f"no setting has {chosen}")
        seeds = self.seeds if seeds is None else pd.unique(np.ravel(seeds))
        for seed in seeds[~np.isin(seeds, self.seeds)][:1]:
            raise InputError(f"there is no seed {seed}; the seeds run from {self.seeds.min()} to {self.seeds.max()}")
        manifest = dataclasses.replace(self.manifest, grid=self.grid | chosen, settings=settings)
        return type(self)(self.folder, manifest, seeds.astype(int), self.jobs)

    def only_setting(self) -> GridPoint:
        if len(self.settings) > 1:
            key = next(
                key
                for key, *labels in zip(self.grid, *map(self.key, self.settings), strict=True)
                if len(set(labels)) > 1
            )
            raise InputError(f"{len(self.settings)} settings match; choose a {key} from {self.grid[key]}")
        return self.settings[0]

    @property
    def timing(self) -> Timing:
        """The training `frames` within budget, and the wall seconds `train_s`, `compile_s` and `eval_s`.

        They are those of the blocks that hold these runs, over all the calls that worked on them. Work that settings
        share counts once.
        """
        return Timing(
            *map(sum, zip(Timing(), *(header.timing for header in self.reader.headers.values()), strict=True))
        )

    def finished(self, setting: GridPoint) -> np.ndarray:
        return self.reader.segments(setting.job, self.seeds) == self.protocol.segments

    def diverged_at(self, setting: GridPoint) -> np.ndarray:
        """The frame at which each seed diverged, in training or in an evaluation, or NaN."""
        return self.reader.diverged_at(setting.job, self.seeds)

    def sound(self, setting: GridPoint) -> np.ndarray:
        """Whether each seed has finished without diverging."""
        return self.finished(setting) & np.isnan(self.diverged_at(setting))

    @functools.cached_property
    def diverged(self) -> pd.DataFrame:
        """The setting, `seed` and `frame` of each run that met a non-finite reward or loss, even in an evaluation."""
        rows = []
        for setting in self.settings:
            frames = self.diverged_at(setting)
            rows += [(*self.key(setting), self.seeds[i], int(frames[i])) for i in np.flatnonzero(frames >= 0)]
        return pd.DataFrame(rows, columns=[*self.index().names, "seed", "frame"])

    @functools.cached_property
    def modes(self) -> list[str]:
        """Empty if every learner is flat."""
        records = (self.record(setting) for setting in self.settings)
        return list(dict.fromkeys(mode for record in records if record["depth"] > 1 for mode in record["modes"]))

    @property
    def episode_metrics(self) -> list[str]:
        return _in_order(self.reader.variables("train_") or list(_FIRST_METRICS))

    @property
    def eval_metrics(self) -> list[str]:
        solved = any(self.record(setting)["optimal_steps"] is not None for setting in self.settings)
        return _in_order((self.reader.variables("eval_") or list(_FIRST_METRICS)) + ["excess_steps"] * solved)

    def main_metric_of(self, setting: GridPoint) -> str:
        return self.record(setting)["training"]["env"].get("main_metric", "return")

    @property
    def main_metric(self) -> str:
        """What the environments name, if they agree, and else the return."""
        named = set(map(self.main_metric_of, self.settings))
        return named.pop() if len(named) == 1 else "return"

    @property
    def most_episodes(self) -> int:
        longest = max((header.episodes for header in self.reader.headers.values()), default=0)
        return (self.protocol.episodes or longest) * self.protocol.records

    def training(self, metric: str, setting: GridPoint, seeds: np.ndarray) -> Episodes:
        """All the training episodes of some seeds."""
        every, num_envs = np.arange(max(self.most_episodes, 1)), self.record(setting)["num_envs"]
        read = {name: self.read_episodes(name, setting, seeds, every).astype(float) for name in {metric, "steps"}}
        slot = self.reader.read("slot", setting.job, seeds, every) if num_envs > 1 else None
        frames = self.reader.read("frames", setting.job, seeds, dtype=float)
        return Episodes(read[metric], read["steps"], slot, num_envs, frames)

    def read_episodes(self, metric: str, setting: GridPoint, seeds: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """[seeds, episodes]. The metric "frames" is those that had been played, in all slots, at each one's end."""
        if metric == "frames":
            return self.training("steps", setting, seeds).ends("frames")[:, episodes]
        return self.reader.read(f"train_{metric}", setting.job, seeds, episodes)

    def read_evals(
        self, metric: str, setting: GridPoint, seeds: np.ndarray, evals: np.ndarray, modes: Any = None
    ) -> np.ndarray:
        """[seeds, evals, modes], or [seeds, evals] for the counts "frames" and "episodes"."""
        if metric in ("frames", "episodes"):
            counts = self.reader.read(f"{metric}_at_eval", setting.job, seeds, evals, dtype=float)
            return np.where(evals < self.reader.segments(setting.job, seeds)[:, None], counts, np.nan)
        record = self.record(setting)
        if metric == "excess_steps":
            return self.read_evals("steps", setting, seeds, evals, modes) - np.float32(
                record["optimal_steps"] or np.nan
            )
        # A flat agent acts alike under every mode. A mode that was not run is read from past the last.
        stored = record["modes"]
        columns = [0 if record["depth"] == 1 else (*stored, mode).index(mode) for mode in modes]
        return self.reader.read(f"eval_{metric}", setting.job, seeds, evals, np.array(columns))

    def _variable(self, inner: dict[str, int], dtype: type, read: Callable[..., np.ndarray]) -> xr.Variable:
        """Over the grid's keys, the seeds and `inner`, from `read(setting, seeds, *inner positions)`."""
        by_place = {tuple(self.position(setting).values()): setting for setting in self.manifest.settings}
        axes = self._axes

        def read_all(*positions: np.ndarray) -> np.ndarray:
            values: np.ndarray = np.full(list(map(len, positions)), np.nan, dtype)
            outer, (seeds, *rest) = positions[: len(axes)], positions[len(axes) :]
            for place in itertools.product(*map(range, values.shape[: len(axes)])) if values.size else ():
                if setting := by_place.get(tuple(index[at] for index, at in zip(outer, place, strict=True))):
                    values[place] = read(setting, self.seeds[seeds], *rest).reshape(values[place].shape)
            return values

        sizes = {key: len(labels) for key, labels in axes.items()} | {"seed": len(self.seeds)} | inner
        return lazy_variable(sizes, dtype, read_all)

    def _dataset(self, variables: dict[str, xr.Variable], **coordinates: Any) -> xr.Dataset:
        grid = {key: _coordinate(labels) for key, labels in self.grid.items() if key not in self.listed}
        dataset = xr.Dataset(variables, grid | {"seed": self.seeds} | coordinates)
        if not self.listed:
            return dataset
        points = pd.MultiIndex.from_tuples(list(self._axes["point"]), names=self.listed)
        return dataset.assign_coords(xr.Coordinates.from_pandas_multiindex(points, "point"))

    @functools.cached_property
    def episodes(self) -> xr.Dataset:
        """Each training episode, over the grid's keys, `seed` and `episode`.

        The variables are `steps`, `return`, `success`, `switches` for a hierarchy, any other recorded metric, and the
        `frames` of training at the episode's end. Under a frame budget, seeds with fewer episodes are padded with NaN.
        """
        inner = {"episode": self.most_episodes}
        variables = {
            name: self._variable(
                inner, float if name == "frames" else np.float32, functools.partial(self.read_episodes, name)
            )
            for name in (*self.episode_metrics, "frames")
        }
        return self._dataset(variables, episode=np.arange(self.most_episodes))

    @functools.cached_property
    def evals(self) -> xr.Dataset:
        """Each evaluation's mean over episodes, over the grid's keys, `seed`, `eval` and, for a hierarchy, `mode`.

        The variables are the metrics of `episodes`, `excess_steps` over the exact optimum where that is known, and
        the `frames` and `episodes` of training before the evaluation.
        """
        modes, inner = np.array(self.modes or ["sme"]), {"eval": self.protocol.evaluations}

        def read(
            name: str, setting: GridPoint, seeds: np.ndarray, evals: np.ndarray, columns: Any = slice(None)
        ) -> np.ndarray:
            return self.read_evals(name, setting, seeds, evals, modes[columns])

        by_mode = inner | ({"mode": len(modes)} if self.modes else {})
        variables = {
            name: self._variable(by_mode, np.float32, functools.partial(read, name)) for name in self.eval_metrics
        }
        variables |= {
            name: self._variable(inner, float, functools.partial(read, name)) for name in ("frames", "episodes")
        }
        return self._dataset(
            variables, eval=np.arange(self.protocol.evaluations), **({"mode": modes} if self.modes else {})
        )

    @property
    def most_logs(self) -> int:
        return max((header.logs for header in self.reader.headers.values()), default=0)

    @property
    def update_metrics(self) -> list[str]:
        return sorted(self.reader.variables("update_"), key=lambda name: (name != "loss", name))

    def read_logs(self, metric: str, setting: GridPoint, seeds: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """[seeds, logs] of a metric of the updates, or of one of the counts."""
        if metric in COUNTS:
            return self.reader.read(f"{metric}_at_log", setting.job, seeds, logs, dtype=float)
        return self.reader.read(f"update_{metric}", setting.job, seeds, logs)

    @functools.cached_property
    def updates(self) -> xr.Dataset:
        """The metrics that the learners' `update` returns, over the grid's keys, `seed` and `log`.

        Each is the mean over the updates of one log. `frames`, `episodes` and `updates` are the counts at its end. A
        log has at least one update, so a short run has fewer logs, and is padded with NaN. A metric with the name of
        a grid key is called `update_NAME`.
        """
        inner = {"log": self.most_logs}
        variables = {
            f"update_{name}" if name in self.grid else name: self._variable(
                inner, float if name in COUNTS else np.float32, functools.partial(self.read_logs, name)
            )
            for name in (*self.update_metrics, *COUNTS)
        }
        return self._dataset(variables, log=np.arange(self.most_logs))
