"""What the runs of a block have recorded, on the host: episodes, logs, evaluations and snapshots."""

from typing import Any

import numpy as np

from hrl_jax.storage.blocks import BlockFile
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.training.logs import COUNTS
from hrl_jax.training.loop import Count
from hrl_jax.training.program import CompileKey


def _widened(array: np.ndarray, width: int) -> np.ndarray:
    """With room for `width` entries along the second axis."""
    more = np.full((len(array), max(width - array.shape[1], 0), *array.shape[2:]), np.nan, array.dtype)
    return np.concatenate([array, more], 1) if more.size else array


class History:
    def __init__(self, compile_key: CompileKey, protocol: ExperimentProtocol, size: int) -> None:
        self.protocol, self.size, self.modes = protocol, size, compile_key.evaluation.modes
        run = compile_key.run
        self.metrics, self.update_metrics = sorted(run.episodes.totals), sorted(run.log.sums) if run.log else []
        self.columns = [f"train_{name}" for name in self.metrics] + ["slot"] * (compile_key.config.learner.num_envs > 1)
        self.records = np.full((size, 0, len(self.columns)), np.nan, np.float32)
        self.logs = np.full((size, 0, len(self.update_metrics)), np.nan, np.float32)
        self.counts_at_log = np.full((size, 0, len(COUNTS)), np.nan)
        self.scores: dict[str, np.ndarray] = {}
        self.counts_at_eval = np.zeros((2, size, protocol.evaluations), np.int32)
        self.snapshots: list[dict[str, np.ndarray]] = []

    def add_episodes(self, fresh: np.ndarray, before: np.ndarray, new: np.ndarray, progress: float) -> None:
        """Each run's first `new` rows of `fresh` follow its `before` episodes."""
        if (needed := int((before + new).max())) > self.records.shape[1]:
            # Zeros take no memory until they are written to.
            room = self.protocol.episodes or int(2 * needed / max(progress, 1 / 8))
            old, self.records = self.records, np.zeros((self.size, room, len(self.columns)), np.float32)
            self.records[:, : before.max()] = old[:, : before.max()]
        for row, (first, count) in enumerate(zip(before.tolist(), new.tolist(), strict=True)):
            self.records[row, first : first + count] = fresh[row, :count]

    def add_logs(self, log: Any, before: np.ndarray) -> None:
        """Those that each run has closed since it had closed `before`."""
        closed = np.asarray(log.closed)[: self.size]
        self.logs, self.counts_at_log = (_widened(each, closed.max()) for each in (self.logs, self.counts_at_log))
        runs, later = np.nonzero(np.arange((closed - before).max()) < (closed - before)[:, None])
        numbers = before[runs] + later
        counts, means = np.split(np.asarray(log.ring)[runs, numbers % log.ring.shape[1]], [len(COUNTS)], 1)
        self.counts_at_log[runs, numbers], self.logs[runs, numbers] = counts, means.view(np.float32)

    def forget_logs(self, closed: np.ndarray) -> None:
        """Those past each run's first `closed`."""
        later = np.arange(self.logs.shape[1]) >= closed[: self.size, None]
        self.logs[later], self.counts_at_log[later] = np.nan, np.nan

    def add_scores(self, segment: int, scores: dict[str, Any], live: np.ndarray, counts: Count) -> None:
        for name, score in scores.items():
            shape = (self.size, self.protocol.evaluations, score.shape[1])
            kept = self.scores.setdefault(name, np.full(shape, np.nan, np.float32))
            kept[:, segment] = np.where(live[:, None], np.asarray(score), np.nan)[: self.size]
        self.counts_at_eval[..., segment] = np.stack(counts)[:, : self.size]

    def variables(self, episodes: np.ndarray, width: int) -> dict[str, Any]:
        """For a block file that has room for `width` of each run's `episodes`."""
        variables: dict[str, Any] = {}
        played = np.arange(width) < episodes[:, None]
        for column, name in enumerate(self.columns if width else ()):
            variables[name] = (("run", "episode"), np.where(played, self.records[:, :width, column], np.float32("nan")))
        if self.logs.size:
            names = [*(f"update_{name}" for name in self.update_metrics), *(f"{name}_at_log" for name in COUNTS)]
            columns = (*np.moveaxis(self.logs, -1, 0), *np.moveaxis(self.counts_at_log, -1, 0))
            variables |= {name: (("run", "log"), column) for name, column in zip(names, columns, strict=True)}
        if self.scores:
            variables |= {f"eval_{name}": (("run", "eval", "mode"), values) for name, values in self.scores.items()}
            for name, counts in zip(Count._fields, self.counts_at_eval, strict=True):
                variables[f"{name}_at_eval"] = (("run", "eval"), counts)
            variables["mode"] = (("mode",), np.array(self.modes, object))
        return variables

    def restore(self, file: BlockFile) -> None:
        header = file.header

        def read(names: list[str], like: np.ndarray, width: int) -> np.ndarray:
            values = _widened(like, width)
            for column, name in enumerate(names):
                if name in header.variables:
                    values[..., column] = file.variable(name)
            return values

        self.records = read(self.columns, self.records, header.episodes)
        self.logs = read([f"update_{name}" for name in self.update_metrics], self.logs, header.logs)
        self.counts_at_log = read([f"{name}_at_log" for name in COUNTS], self.counts_at_log, header.logs)
        for name in (name for name in header.variables if name.startswith("eval_")):
            self.scores[name.removeprefix("eval_")] = _widened(file.variable(name), self.protocol.evaluations)
        if self.scores:
            counts = np.stack([file.variable(f"{name}_at_eval") for name in Count._fields])
            self.counts_at_eval[..., : counts.shape[-1]] = counts
            self.snapshots = [file.group(f"snapshots/{n}") for n in range(header.segments * self.protocol.snapshots)]
