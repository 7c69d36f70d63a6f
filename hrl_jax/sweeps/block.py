"""One block of runs on its way from the first frame to its file."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.storage.blocks import BlockFile, Header, Timing, encode, from_host, to_host
from hrl_jax.storage.jobs import Job, stack_configs
from hrl_jax.storage.manifest import ExperimentProtocol, Span, from_ranges
from hrl_jax.storage.migrations import migrated_checkpoint
from hrl_jax.training import program as programs
from hrl_jax.training.evaluation import FAULT, Deployed, Scores
from hrl_jax.training.faults import refuse_faults
from hrl_jax.training.loop import MAX_FRAMES, Config, Count, Run
from hrl_jax.training.program import Program, nbytes

_CALL_SECONDS = 0.5  # how long the device works before progress is shown and a stop is heard
# A run is copied into a lane and out again in every call. With too few frames in between, that is all a call does.
_COPIED_BYTES_PER_FRAME = 4096


def padded(tree: Any, rows: int) -> Any:
    """A tree's leaves filled up to `rows` with copies of their first row."""
    return jax.tree.map(lambda leaf: leaf[np.arange(rows) * (np.arange(rows) < len(leaf))], tree)


class Block:
    """Holds the runs on the device, and on the host what they have recorded."""

    def __init__(self, program: Program, protocol: ExperimentProtocol, spans: list[Span]) -> None:
        self.program, self.protocol, self.spans = program, protocol, spans
        self.seeds = from_ranges(spans)
        self.jobs = np.repeat(
            np.array([span.job for span in spans], object), [span.stop - span.start for span in spans]
        )
        self.size = len(self.seeds)
        self.metrics = sorted(program.kind.run.episodes.totals)
        self.columns = [f"train_{name}" for name in self.metrics] + ["slot"] * (
            program.kind.config.learner.num_envs > 1
        )
        self.segments = 0
        self.seconds: dict[str, float] = {}
        self.records = np.full((self.size, 0, len(self.columns)), np.nan, np.float32)
        self.scores: dict[str, np.ndarray] = {}
        self.counts_at_eval = np.zeros((2, self.size, protocol.evals), np.int32)
        self.snapshots: list[dict[str, np.ndarray]] = []
        self.configs: Config
        self.runs: Run

    def begin(self, jobs: Mapping[str, Job]) -> None:
        names, index = np.unique(self.jobs, return_inverse=True)
        self.configs = self._placed(stack_configs([jobs[name] for name in names], index, self.seeds))
        self.runs = self.program(programs.begin, self.configs)

    def adopt(self, **fields: Any) -> None:
        """Replaces fields of the runs with stored ones."""
        self.runs = self.runs._replace(**self._placed(fields))

    def _placed(self, tree: Any) -> Any:
        return self.program.put(padded(tree, self.program.rows))

    def _all(self, value: Any) -> np.ndarray:
        return np.full(self.program.rows, value, np.int32)

    @property
    def agents(self) -> Any:
        return self.program.kind.config.learner.deployed(self.runs.state)

    def counts(self) -> Count:
        return Count(*(np.array(count, np.int64) for count in self.runs.spent))

    def live(self) -> np.ndarray:
        return (np.arange(self.program.rows) < self.size) & (np.array(self.runs.diverged) < 0)

    @property
    def complete(self) -> bool:
        return self.segments == self.protocol.segments

    def progress(self) -> tuple[float, int]:
        """How many runs' worth of the budget is spent, and how many frames."""
        counts = self.counts()
        shares = np.where(self.live(), getattr(counts, self.protocol.unit) / self.protocol.size, 1)
        return float(shares[: self.size].sum()), int(counts.frames[: self.size].sum())

    def train(self) -> bool:
        """Trains for a moment. False if every run has reached the end of this segment."""
        counts, goal, program = self.counts(), self.protocol.after(self.segments + 1), self.program
        live = self.live()
        if (live & (counts.frames >= MAX_FRAMES) & (counts.episodes < (self.protocol.episodes or 0))).any():
            raise InputError(
                f"a seed reached the limit of {MAX_FRAMES:,} frames before its last episode; ask for fewer"
            )
        working = live & counts.below(goal)
        if not working.any():
            return False
        allowance = max(program.allowance, nbytes(program.kind.run) // _COPIED_BYTES_PER_FRAME * program.queued)
        frames = np.where(working, np.minimum(counts.frames + allowance, goal.frames), 0)
        # Slow learners go first, so that the last runs in the lanes are short ones.
        order = np.where(working, -counts.frames, 1).reshape(len(program.kind.devices), -1)
        queue = order.argsort(axis=1, kind="stable").astype(np.int32).ravel()
        pause = Count(self._all(frames), self._all(goal.episodes))
        budget = Count(*map(self._all, self.protocol.after(self.protocol.segments)))
        started = time.perf_counter()
        self.runs = program(programs.advance, self.runs, self.configs, pause, budget, queue)
        seconds, used = time.perf_counter() - started, (self.counts().frames - counts.frames).max()
        program.allowance = int(
            np.clip(used * _CALL_SECONDS / seconds, max(allowance // 4, 1), min(16 * allowance, 2**24))
        )
        if self.runs.fault is not None:
            refuse_faults(program.kind.spaces, self.runs.fault, self.seeds)
        self._collect(counts.episodes[: self.size])
        return True

    def _collect(self, before: np.ndarray) -> None:
        """Moves the newly finished episodes to the host."""
        if self.protocol.records:
            new = np.array(self.runs.recorded)[: self.size]
            if (needed := int((before + new).max())) > self.records.shape[1]:
                spent = max(self.progress()[0] / self.size, 1e-9)
                room = self.protocol.episodes or max(needed, int(min(4 * needed, 1.25 * needed / spent)))
                more = np.full((self.size, room - self.records.shape[1], len(self.columns)), np.nan, np.float32)
                self.records = np.concatenate([self.records, more], 1)
            fresh = np.asarray(self.runs.records)
            for row, (first, count) in enumerate(zip(before.tolist(), new.tolist(), strict=True)):
                self.records[row, first : first + count] = fresh[row, :count]
        self.runs = self.runs._replace(recorded=self._all(0))

    def evaluate(self, number: int | None = None) -> Scores:
        """Every run's scores. `number` picks the random numbers, and is the segment's own by default."""
        if not self.protocol.evals:
            return {}
        numbers = self._all(self.segments if number is None else number)
        agents = Deployed(self.configs, self.agents, self._all(self.counts().episodes), numbers, self.live())
        scores = self.program(programs.evaluate, agents)
        if FAULT in scores:
            refuse_faults(self.program.kind.spaces, scores.pop(FAULT), self.seeds)
        return scores

    def end_segment(self, evaluated: Scores) -> None:
        if evaluated:
            live, counts = self.live(), self.counts()
            for name, score in evaluated.items():
                shape = (self.size, self.protocol.evals, score.shape[1])
                scores = self.scores.setdefault(name, np.full(shape, np.nan, np.float32))
                scores[:, self.segments] = np.where(live[:, None], np.asarray(score), np.nan)[: self.size]
            self.counts_at_eval[..., self.segments] = np.stack(counts)[:, : self.size]
            if self.protocol.snapshots:
                self.snapshots.append(to_host(self.agents, self.size))
        self.segments += 1

    def encode(self) -> memoryview:
        frames, episodes = (count[: self.size] for count in self.counts())
        width = int(episodes.max()) * self.protocol.records
        by_run = {"job": self.jobs, "seed": self.seeds, "frames": frames, "episodes": episodes}
        by_run["diverged"] = np.array(self.runs.diverged)[: self.size]
        variables: dict[str, Any] = {name: (("run",), values) for name, values in by_run.items()}
        if width:
            for column, name in enumerate(self.columns):
                variables[name] = (("run", "episode"), self.records[:, :width, column])
        if self.scores:
            variables |= {f"eval_{name}": (("run", "eval", "mode"), values) for name, values in self.scores.items()}
            variables |= {
                f"{n}_at_eval": (("run", "eval"), v) for n, v in zip(Count._fields, self.counts_at_eval, strict=True)
            }
            variables["mode"] = (("mode",), np.array(self.program.kind.evaluation.modes, object))
        groups = {"agents": to_host(self.agents, self.size)}
        groups |= {f"snapshots/{number}": snapshot for number, snapshot in enumerate(self.snapshots)}
        if not self.complete:
            groups["checkpoint"] = to_host((self.configs, self.runs._replace(records=None, fault=None)), self.size)
        timing = Timing(int(frames.sum()), **self.seconds)
        return encode(Header(self.complete, self.segments, width, list(variables), timing), variables, groups)

    def restore(self, file: BlockFile) -> None:
        kind, header = self.program.kind, file.header
        self.segments, self.seconds = (header.segments, dict(zip(Timing._fields[1:], header.timing[1:], strict=True)))
        like = (kind.config, kind.run._replace(records=None, fault=None))
        configs, runs = from_host(migrated_checkpoint(file.group("checkpoint")), like)
        records = np.zeros((1, *kind.run.records.shape), np.float32)
        runs = runs._replace(records=records, fault=np.zeros(1, np.int32) if kind.spaces.watched else None)
        self.configs, self.runs = self._placed((configs, runs))
        if header.episodes:
            self.records = np.full((self.size, header.episodes, len(self.columns)), np.nan, np.float32)
            for column, name in enumerate(self.columns):
                if name in header.variables:  # format 1 has no slot
                    self.records[..., column] = file.variable(name)
        self.scores = {
            name.removeprefix("eval_"): file.variable(name) for name in header.variables if name.startswith("eval_")
        }
        if self.scores:
            self.counts_at_eval = np.stack([file.variable(f"{name}_at_eval") for name in Count._fields])
            self.snapshots = [file.group(f"snapshots/{n}") for n in range(self.segments * self.protocol.snapshots)]
