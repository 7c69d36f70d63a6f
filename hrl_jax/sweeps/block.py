"""One block of runs on its way from the first frame to its file."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.stored import named_leaves
from hrl_jax.parts.schedules import Elapsed
from hrl_jax.storage.blocks import BlockFile, Header, Timing, from_host, to_host, write_block
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.jobs import Job, stack_configs
from hrl_jax.storage.manifest import Span, from_ranges
from hrl_jax.storage.migrations import migrated_checkpoint
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.history import History
from hrl_jax.sweeps.sizing import program_for
from hrl_jax.training import program as programs
from hrl_jax.training.evaluation import FAULT, Deployed, Scores
from hrl_jax.training.faults import refuse_faults
from hrl_jax.training.loop import MAX_FRAMES, Config, Count, Limits, Run
from hrl_jax.training.program import CompileKey, nbytes

_CALL_SECONDS = 0.5  # how long the device works before progress is shown and a stop is heard
# A run is copied into a lane and out again in every call. With too few frames in between, that is all a call does.
_COPIED_BYTES_PER_FRAME = 4096


def padded(tree: Any, rows: int) -> Any:
    """A tree's leaves filled up to `rows` with copies of their first row."""
    order = np.arange(rows)
    return jax.tree.map(lambda leaf: leaf if len(leaf) == rows else leaf[order * (order < len(leaf))], tree)


def _lasting(runs: Run) -> Run:
    """What a checkpoint holds. The rest starts from zero."""
    log = runs.log and runs.log._replace(ring=None)
    return runs._replace(records=None, recorded=None, fault=None, held=None, log=log)


class Block:
    """Holds the runs on the device, and their `History` on the host.

    A budget usually ends within a batch, which a longer run would have played whole. So runs that may train on are held
    before that batch and copied. They play it to be evaluated, and then go back to the copy.
    """

    def __init__(
        self, compile_key: CompileKey, room: int, protocol: ExperimentProtocol, spans: list[Span], keep: bool = False
    ) -> None:
        """`room` is the runs that its program is for, and `keep` is whether its last file has a checkpoint."""
        self.compile_key, self.program, self.protocol = compile_key, program_for(compile_key, room), protocol
        self.spans, self.seeds, self.keep = spans, from_ranges(spans), keep
        self.jobs = np.repeat(np.array([span.job for span in spans], object), [s.stop - s.start for s in spans])
        self.size = len(self.seeds)
        self.history = History(compile_key, protocol, self.size)
        self.segments = 0
        self.seconds: dict[str, float] = {}
        self.configs: Config
        self.runs: Run
        self._uncut: dict[str, np.ndarray] | None = None  # the copy, while the runs on the device are past it
        self._go_back = False

    def _configure(self, jobs: Mapping[str, Job]) -> None:
        names, index = np.unique(self.jobs, return_inverse=True)
        self.configs = self._placed(stack_configs([jobs[name] for name in names], index, self.seeds))

    def begin(self, jobs: Mapping[str, Job]) -> None:
        self._configure(jobs)
        self.runs = self.program(programs.begin, self.configs)

    def start_from(self, function: Callable[..., Any], agents: Any) -> None:
        """Gives the new runs what one of the program's functions takes from stored agents."""
        self.runs = self.runs._replace(
            state=self.program(function, self.runs.state, self.configs, self._placed(agents))
        )

    def adopt(self, **fields: Any) -> None:
        """Replaces fields of the runs with stored ones."""
        self.runs = self.runs._replace(**self._placed(fields))

    def _placed(self, tree: Any) -> Any:
        return self.program.put(padded(tree, self.program.rows))

    def _all(self, value: Any) -> np.ndarray:
        return np.full(self.program.rows, value, np.int32)

    @property
    def agents(self) -> Any:
        return self.compile_key.config.learner.deployed(self.runs.state)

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

    def _working(self, goal: Count) -> np.ndarray:
        """The runs that have yet to reach the goal. Once only held ones have, they are copied and let go."""
        working = self.live() & self.counts().below(goal)
        if self.runs.held is None or not (held := np.array(self.runs.held)).any():
            return working
        if (working & ~held).any():
            return working & ~held
        self._uncut = to_host(_lasting(self.runs), self.size)
        self.runs = self.runs._replace(held=np.zeros_like(held))
        return working

    def train(self) -> bool:
        """Trains for a moment. False if every run has reached the end of this segment."""
        if self._go_back and self._uncut:
            self._load(self._uncut)
        protocol, program, segment = self.protocol, self.program, self.protocol.timetable[self.segments]
        counts, goal = self.counts(), protocol.count(segment.end)
        if (self.live() & (counts.frames >= MAX_FRAMES) & (counts.episodes < (protocol.episodes or 0))).any():
            raise InputError(
                f"a seed reached the limit of {MAX_FRAMES:,} frames before its last episode; ask for fewer"
            )
        if not (working := self._working(goal)).any():
            return False
        allowance = max(program.allowance, nbytes(self.compile_key.run) // _COPIED_BYTES_PER_FRAME * program.queued)
        frames = np.where(working, np.minimum(counts.frames + allowance, goal.frames), 0)
        # Slow learners go first, so that the last runs in the lanes are short ones.
        order = np.where(working, -counts.frames, 1).reshape(self.compile_key.backend.shards, -1)
        queue = order.argsort(axis=1, kind="stable").astype(np.int32).ravel()
        budgets = protocol.count(segment.budget), protocol.count(protocol.first_size)
        limits = Limits(Count(frames, goal.episodes), *budgets, math.ceil(segment.budget / max(protocol.logs, 1)))
        hold = self._uncut is None and (self.keep or segment.budget < protocol.size)
        limits = jax.tree.map(self._all, limits)._replace(hold=np.full(program.rows, hold))
        logged = self.runs.log and np.array(self.runs.log.closed)[: self.size]
        started = time.perf_counter()
        self.runs = program(programs.advance, self.runs, self.configs, limits, queue)
        seconds, used = time.perf_counter() - started, (self.counts().frames - counts.frames).max()
        program.allowance = int(
            np.clip(used * _CALL_SECONDS / seconds, max(allowance // 4, 1), min(16 * allowance, 2**24))
        )
        if self.runs.fault is not None:
            refuse_faults(self.compile_key.spaces, self.runs.fault, self.seeds)
        if protocol.records:
            fresh, new = np.asarray(self.runs.records), np.array(self.runs.recorded)[: self.size]
            self.history.add_episodes(fresh, counts.episodes[: self.size], new, self.progress()[0] / self.size)
            self.runs = self.runs._replace(recorded=self._all(0))
        if self.runs.log:
            self.history.add_logs(self.runs.log, logged)
        return True

    def evaluate(self, number: int | None = None, first_size: int | None = None) -> Scores:
        """Every run's scores. `number` picks the random numbers. Both arguments are this block's own by default."""
        protocol, counts = self.protocol, self.counts()
        if not protocol.evals:
            return {}
        number = protocol.timetable[self.segments].number if number is None else number
        elapsed = Elapsed(counts.frames, getattr(counts, protocol.unit), first_size or protocol.first_size)
        episodes, elapsed, numbers = jax.tree.map(self._all, (counts.episodes, elapsed, number))
        agents = Deployed(self.configs, self.agents, episodes, elapsed, numbers, self.live())
        scores = self.program(programs.Evaluate(self.compile_key.evaluation), agents)
        if FAULT in scores:
            refuse_faults(self.compile_key.spaces, scores.pop(FAULT), self.seeds)
        return scores

    def end_segment(self, evaluated: Scores) -> None:
        if evaluated:
            self.history.add_scores(self.segments, evaluated, self.live(), self.counts())
            if self.protocol.snapshots:
                self.history.snapshots.append(to_host(self.agents, self.size))
        self.segments, self._go_back = self.segments + 1, self._uncut is not None

    def save(self, folder: Folder, name: str) -> None:
        frames, episodes = (count[: self.size] for count in self.counts())
        width = int(episodes.max()) * self.protocol.records
        by_run = {"job": self.jobs, "seed": self.seeds, "frames": frames, "episodes": episodes}
        by_run["diverged"] = np.array(self.runs.diverged)[: self.size]
        variables = {name: (("run",), values) for name, values in by_run.items()} | self.history.variables(
            episodes, width
        )
        groups = {"agents": to_host(self.agents, self.size, lasting=False)}
        groups |= {f"snapshots/{number}": snapshot for number, snapshot in enumerate(self.history.snapshots)}
        if self.keep or not self.complete:
            groups["checkpoint"] = self._uncut or to_host(_lasting(self.runs), self.size, lasting=False)
        timing, logs = Timing(int(frames.sum()), **self.seconds), self.history.logs.shape[1]
        header = Header(self.complete, self.segments, width, list(variables), timing, logs, self.keep and self.complete)
        header = header._replace(rows=0 if self.compile_key.backend.in_lanes else self.program.rows)
        with folder.replacing(folder.block(name)) as file:
            write_block(file, header, variables, groups)

    def _load(self, checkpoint: dict[str, np.ndarray]) -> None:
        like = self.compile_key.run
        lasting = named_leaves(_lasting(like))
        # A log is missing from a checkpoint that was written without one.
        fresh = {
            name: np.zeros((self.size, *leaf.shape), leaf.dtype)
            for name, leaf in named_leaves(like).items()
            if name not in lasting or name.startswith("log.")
        }
        stored = {"log.opened": checkpoint["updates"]} | {
            name: checkpoint[name] for name in checkpoint.keys() & lasting
        }
        self.runs, self._uncut, self._go_back = self._placed(from_host(fresh | stored, like)), None, False
        if self.runs.log:
            self.history.forget_logs(np.array(self.runs.log.closed))

    def restore(self, file: BlockFile, jobs: Mapping[str, Job]) -> None:
        header = file.header
        self.segments, self.seconds = header.segments, dict(zip(Timing._fields[1:], header.timing[1:], strict=True))
        self._configure(jobs)
        self.history.restore(file)
        self._load(migrated_checkpoint(file.group("checkpoint"), self.compile_key.config.learner.num_envs))
