"""A dry run: what a sweep would take, from its compiled programs and a short trial."""

import datetime
import math
import time
from typing import NamedTuple

from hrl_jax.storage.manifest import Span
from hrl_jax.sweeps import sizing
from hrl_jax.sweeps.block import Block
from hrl_jax.sweeps.runner import Runner, joined
from hrl_jax.training.program import CompileKey

_TRIAL_SECONDS = 3.0
_TRIAL_LANEFULS = 8


class Estimate(NamedTuple):
    runs: int  # that are still to do
    blocks: int
    block_size: int  # of the largest
    compilations: int
    memory: int  # bytes on each device
    disk: int  # bytes
    seconds: float
    device: str

    def __str__(self) -> str:
        rows = {
            "runs to do": f"{self.runs:,}",
            "blocks": f"{self.blocks:,} of up to {self.block_size:,} runs",
            "compilations": self.compilations,
            "device": self.device,
            "memory": sizing.in_units(self.memory),
            "disk": sizing.in_units(self.disk),
            "expected time": datetime.timedelta(seconds=math.ceil(self.seconds)),
        }
        return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def _trial(runner: Runner, compile_key: CompileKey) -> tuple[float, float]:
    """The seconds of one worker, and the episodes, that a run takes if it goes on as it starts."""
    size, jobs, protocol = runner.sizes[compile_key], runner.request.compile_keys[compile_key], runner.protocol
    runs = min(size, _TRIAL_LANEFULS * compile_key.granule) if compile_key.backend.on_cpu else size
    spread = jobs[:: math.ceil(len(jobs) / runs)]
    block = Block(compile_key, size, protocol, [Span(job, 0, runs // len(spread)) for job in spread])
    block.begin(runner.request.jobs)
    training = evaluating = 0.0
    while not block.complete and training + evaluating < _TRIAL_SECONDS:
        started = time.perf_counter()
        if block.train():
            training += time.perf_counter() - started
        else:
            block.end_segment(block.evaluate())
            evaluating += time.perf_counter() - started
    if block.segments == 0:
        started = time.perf_counter()
        block.end_segment(block.evaluate())
        evaluating = time.perf_counter() - started
    done = max(block.progress()[0], 1 / protocol.size)
    seconds = training / done + evaluating * protocol.segments / block.segments / block.size
    return seconds, block.counts().episodes[: block.size].sum() / done


def estimate(runner: Runner) -> Estimate:
    manifest, protocol, machine = (joined(runner.folder, runner.request.manifest), runner.protocol, runner.machine)
    runner.prepare(manifest)
    left = runner.work_left(manifest)
    trials = {compile_key: _trial(runner, compile_key) for compile_key in left}
    blocks = sum(math.ceil(runs / runner.sizes[compile_key]) for compile_key, runs in left.items())
    workers = max(min(machine.workers, blocks), 1)
    at_once = max(min(machine.workers * machine.processes, blocks), 1)
    return Estimate(
        runs=sum(left.values()),
        blocks=blocks,
        block_size=max(runner.sizes.values(), default=0),
        compilations=len(left),
        memory=workers
        * max(
            (
                sizing.device_bytes(compile_key, protocol, runner.sizes[compile_key], runner.starts)
                for compile_key in left
            ),
            default=0,
        ),
        disk=sum(runs * runner.bytes_of_run(compile_key, trials[compile_key][1]) for compile_key, runs in left.items()),
        seconds=runner.setup_s + sum(runs * trials[compile_key][0] for compile_key, runs in left.items()) / at_once,
        device=runner.request.manifest.setups[0]["device"],
    )
