"""Running a request's blocks to the end, alongside any other process that shares the folder."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from hrl_jax.core.errors import InputError
from hrl_jax.storage.blocks import DamagedBlock, Header, open_block
from hrl_jax.storage.conflicts import conflicts
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest
from hrl_jax.sweeps import sizing
from hrl_jax.sweeps.block import Block
from hrl_jax.sweeps.clock import Clock
from hrl_jax.sweeps.longer import check_trains_on, keeps_states
from hrl_jax.sweeps.planning import Planner, header_of, size_of, warn_of_damage
from hrl_jax.sweeps.progress import ProgressBar
from hrl_jax.sweeps.request import Request
from hrl_jax.sweeps.segments import segment_table
from hrl_jax.sweeps.stopping import Abandoned, in_threads, interruptibly, stopping_on_signals, wait_for
from hrl_jax.training.program import CompileKey

_POLL_SECONDS = 0.5  # while other processes hold the last blocks
_SAVING_SHARE = 0.02  # checkpoints come less often once they would take more of the time than this


def joined(folder: Folder, asked: Manifest) -> Manifest:
    """The folder's manifest with a request added, in memory."""
    if not folder.manifest.exists():
        return dataclasses.replace(asked, blocks={})
    stored = Manifest.read(folder)
    for conflict in conflicts(stored, asked):
        raise InputError(
            f"{folder.path} holds another experiment: {conflict}; choose another out, or repeat its settings"
        )
    if asked.protocol.size > stored.protocol.size:
        check_trains_on(folder, stored, asked)
    stored.absorb(asked)
    return stored


@dataclasses.dataclass
class Runner:
    request: Request
    folder: Folder
    machine: sizing.Machine
    block_size: int | None
    checkpoint_s: float
    callback: Callable[[pd.DataFrame], Any] | None
    bar: ProgressBar
    keep_state: bool | None = None  # as it was asked for
    setup_s: float = 0.0  # compilation that no block has been charged for yet

    def __post_init__(self) -> None:
        self.protocol = self.request.manifest.protocol
        self.planner = Planner(self.request, self.folder, self.machine)
        self.starts = [self.request.init.function] if self.request.init else []
        self.sizes: dict[CompileKey, int] = {}
        self.clock, self.stop, self.lock = Clock(), threading.Event(), threading.Lock()
        self.signalled = threading.Event()  # unlike an error, which waits for the other blocks to be saved

    @functools.cached_property
    def keeps_states(self) -> bool:
        """Decided, and warned of, only once there is work to do."""
        return keeps_states(self.request, self.folder, self.keep_state)

    def work_left(self, manifest: Manifest) -> dict[CompileKey, int]:
        left = {compile_key: size_of(spans) for compile_key, spans in self.planner.unplanned(manifest).items()}
        for name, compile_key in self.planner.unfinished(manifest).items():
            left[compile_key] = left.get(compile_key, 0) + size_of(self.planner.requested(manifest.blocks[name]))
        return left

    def bytes_of_run(self, compile_key: CompileKey, episodes: float) -> int:
        return (
            sizing.stored_bytes(compile_key, self.protocol, episodes)
            + sizing.state_bytes(compile_key) * self.keeps_states
        )

    def disk_needed(self, left: dict[CompileKey, int]) -> int:
        """A lower bound. Also refuses runs that cannot fit in memory."""
        needed = 0
        for compile_key, runs in left.items():
            jobs = (self.request.jobs[name] for name in self.request.compile_keys[compile_key])
            episodes = min(sizing.least_episodes(self.protocol, job.env_spec.params) for job in jobs)
            sizing.check_fits(compile_key, self.protocol, self.machine, episodes)
            needed += runs * self.bytes_of_run(compile_key, episodes)
        return needed

    def prepare(self, manifest: Manifest) -> None:
        """Checks that the work that is left fits, then compiles for it and sizes its blocks."""
        left = {
            compile_key: runs for compile_key, runs in self.work_left(manifest).items() if compile_key not in self.sizes
        }
        if (needed := self.disk_needed(left)) > (free := self.folder.free_bytes()):
            raise InputError(
                f"the results need at least {sizing.in_units(needed)} and {self.folder.path} has "
                f"{sizing.in_units(free)} free; choose another out, ask for fewer seeds, or turn records off"
            )

        def size(compile_key: CompileKey) -> int:
            runs = len(self.request.compile_keys[compile_key]) * len(self.request.seeds)
            return sizing.block_size(compile_key, self.protocol, self.machine, runs, self.block_size, self.starts)

        started = time.perf_counter()
        self.sizes |= zip(left, in_threads(size, left, self.machine.workers), strict=True)
        self.setup_s += time.perf_counter() - started

    def run(self) -> Manifest:
        waiting = False
        while True:
            self.prepare(joined(self.folder, self.request.manifest))
            self.folder.create()
            with self.folder.claim("manifest", wait=True):
                manifest = joined(self.folder, self.request.manifest)
                self.prepare(manifest)
                self.planner.plan(manifest, self.sizes)
                encoded = manifest.encode()
                if not self.folder.manifest.exists() or encoded != self.folder.manifest.read_bytes():
                    self.folder.write(self.folder.manifest, encoded)
            if not (blocks := self.planner.unfinished(manifest)):
                return manifest
            if not waiting:
                self.bar.expect(sum(size_of(manifest.blocks[name]) for name in blocks))
            with (
                stopping_on_signals(self.folder, self.stop, self.signalled),
                ThreadPoolExecutor(self.machine.workers) as pool,
            ):
                turns = [pool.submit(self._take, name, manifest, compile_key) for name, compile_key in blocks.items()]
                waiting = not all(wait_for(turns))
                self.stop.wait(_POLL_SECONDS * waiting)

    def _take(self, name: str, manifest: Manifest, compile_key: CompileKey) -> bool:
        """Runs a block. False if another process has it."""
        if self.stop.is_set():
            return True
        try:
            with self.folder.claim(name) as mine:
                header = header_of(self.folder, name, warn=mine)
                if header and header.segments >= self.protocol.segments:
                    self.bar.report(name, size_of(manifest.blocks[name]), header.timing.frames)
                elif mine and (block := self._open(name, manifest, compile_key, header)):
                    self._finish(name, block)
                return mine
        except Abandoned:
            return True
        except BaseException:
            self.stop.set()
            raise

    def _open(self, name: str, manifest: Manifest, compile_key: CompileKey, saved: Header | None) -> Block | None:
        spans, jobs = manifest.blocks[name], self.request.jobs
        room = (saved and saved.rows) or max(size_of(spans), self.sizes[compile_key])
        block = Block(compile_key, room, self.protocol, spans, self.keeps_states)
        if saved:
            # A block that is under way goes on whole, even if this call asks for only some of its settings.
            alike = next(jobs[span.job] for span in spans if span.job in jobs)
            others = {job: alike.resembling(manifest.jobs[job]["training"]) for job in set(block.jobs) - set(jobs)}
            try:
                with open_block(self.folder.block(name)) as file:
                    block.restore(file, jobs | others)
            except DamagedBlock:
                warn_of_damage(self.folder, name)
                self.folder.block(name).unlink()
                return None
        elif size_of(self.planner.requested(spans)) < size_of(spans):
            return None  # the next plan splits it
        with self.lock:
            block.seconds["compile_s"] = block.seconds.get("compile_s", 0.0) + self.setup_s
            self.setup_s = 0.0
        with self.clock.charge(block.seconds, "compile_s"):
            interruptibly(
                lambda: list(map(block.program.compiled, sizing.functions(compile_key, self.protocol, self.starts))),
                self.signalled,
            )
        if not saved:
            with self.clock.charge(block.seconds, "train_s"):
                interruptibly(lambda: self._begin(block), self.signalled)
        return block

    def _begin(self, block: Block) -> None:
        block.begin(self.request.jobs)
        if init := self.request.init:
            block.start_from(init.function, init.agents(block.compile_key, self.request.jobs, block.spans))

    def _save(self, name: str, block: Block) -> float:
        """Returns the time at which the next checkpoint is due."""
        started = time.perf_counter()
        with self.clock.charge({}, "saving"):
            block.save(self.folder, name)
        now = time.perf_counter()
        return now + max(self.checkpoint_s, (now - started) / _SAVING_SHARE * (self.checkpoint_s > 0))

    def _finish(self, name: str, block: Block) -> None:
        due = time.perf_counter() + self.checkpoint_s
        self.bar.report(name, *block.progress())
        while not (block.complete or self.stop.is_set()):
            if time.perf_counter() >= due and not self.folder.temporary:
                due = self._save(name, block)
            with self.clock.charge(block.seconds, "train_s"):
                trained = interruptibly(block.train, self.signalled)
                self.bar.report(name, *block.progress())
            if not trained:
                try:
                    with self.clock.charge(block.seconds, "eval_s"):
                        block.end_segment(interruptibly(block.evaluate, self.signalled))
                except Abandoned:  # which leaves the runs as they are, unlike training
                    break
                self._call_back(name, block)
        self._save(name, block)

    def _call_back(self, name: str, block: Block) -> None:
        if self.callback is None:
            return
        try:
            with self.lock:
                self.callback(segment_table(block, self.request.manifest.settings, self.request.seeds))
        except BaseException:
            self._save(name, block)
            raise
