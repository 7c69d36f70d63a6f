"""How many runs go into a block, given the memory that there is."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from hrl_jax.backend.tuning import Backend
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_number
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.memory import available_bytes
from hrl_jax.sweeps.stopping import in_threads
from hrl_jax.training import program as programs
from hrl_jax.training.program import CompileKey, Program, nbytes

_CPU_BLOCK = 1024  # runs: enough to keep the lanes full, and few enough to share out among cores
_CPU_BLOCK_BYTES = 2**26
_CHECKPOINT_BYTES = 6 * 10**9  # so that it is written within 20 s of a scheduler's warning
_HOST_BLOCK_BYTES = 2**28  # of records and snapshots, for each thread on a CPU
_SHORT_EPISODE = 16  # frames; a guess, for the room that records take under a frame budget
_UNITS = {
    "b": 1,
    **{f"{p}b": 1000**n for n, p in enumerate("kmgt", 1)},
    **{f"{p}ib": 1024**n for n, p in enumerate("kmgt", 1)},
}


def as_bytes(size: Any) -> int:
    """From a number of bytes, or text such as "4GB"."""
    number, unit = (
        re.split(r"(?=[a-df-z])", f"{size}".lower().strip(), maxsplit=1)
        if re.search("[a-df-zA-DF-Z]", f"{size}")
        else (size, "b")
    )
    return int(as_number("memory", number, float, 0) * _UNITS[match_name(unit, _UNITS, "unit of memory")])


def in_units(size: float) -> str:
    unit = next((unit for unit in ("tb", "gb", "mb") if size >= _UNITS[unit]), "kb")
    return f"{size / _UNITS[unit]:,.1f} {unit.upper()}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _free_bytes(device: Any) -> int:
    stats = device.memory_stats() or {}
    if not stats.get("bytes_limit"):
        raise InputError(f'{device.device_kind} does not report its memory; give the most to use, as in memory="16GB"')
    return stats["bytes_limit"] - stats["bytes_in_use"]


@dataclasses.dataclass(frozen=True)
class Machine:
    backend: Backend
    processes: int  # that share the sweep, this one included
    workers: int  # blocks in flight: on a CPU, one for each core
    device_bytes: int  # for all the blocks in flight on one device
    host_bytes: int

    @classmethod
    def of(
        cls,
        devices: Any = None,
        memory: Any = None,
        threads: int | None = None,
        processes: int | None = None,
        shard: str = "seeds",
    ) -> "Machine":
        local = jax.local_devices()
        if not isinstance(devices, list | tuple):
            devices = local if devices is None else local[: as_number("devices", devices, int, 1, len(local))]
        host, backend = int(0.8 * available_bytes()), Backend.of(devices, shard)
        processes = jax.process_count() if processes is None else as_number("processes", processes, int, 1, 2**20)
        if backend.on_cpu:
            host = host if memory is None else as_bytes(memory)
            workers = (
                max(cores() // len(devices), 1) if threads is None else as_number("threads", threads, int, 1, 1024)
            )
            return cls(backend, processes, workers, host // len(devices), host)
        free = int(0.8 * min(map(_free_bytes, devices))) if memory is None else as_bytes(memory)
        return cls(backend, processes, 1, free, host)


def functions(compile_key: CompileKey, protocol: ExperimentProtocol, starts: Sequence[Any]) -> list[Callable[..., Any]]:
    """Those that a block calls. `starts` are any that take over stored agents."""
    evaluate = [programs.Evaluate(compile_key.evaluation)] * (protocol.evals > 0)
    return [programs.advance, *evaluate, programs.begin, *starts]


def stored_bytes(compile_key: CompileKey, protocol: ExperimentProtocol, episodes: float) -> int:
    """What one run of so many episodes takes, on disk and on the host until it is saved."""
    metrics = 4 * (len(compile_key.run.episodes.totals) + (compile_key.config.learner.num_envs > 1))
    agents = nbytes(compile_key.agent) * (1 + protocol.snapshots * protocol.evaluations)
    logs = 2 * nbytes(compile_key.run.log)
    return int(
        agents
        + logs
        + metrics * (protocol.records * episodes + protocol.evaluations * len(compile_key.evaluation.modes))
    )


def host_bytes(compile_key: CompileKey, protocol: ExperimentProtocol, episodes: float) -> int:
    """The most that one run takes on the host, which is as it is saved."""
    # Records are copied into the file's layout. A GPU's runs are fetched, and a held one has a copy from before.
    copies = (not compile_key.backend.on_cpu) + compile_key.config.learner.batched
    return 2 * stored_bytes(compile_key, protocol, episodes) + copies * nbytes(compile_key.run)


def state_bytes(compile_key: CompileKey) -> int:
    """What a final state adds to that, at the most."""
    learner, run = compile_key.config.learner, compile_key.run
    return nbytes((run.state, run.episodes)) - nbytes(compile_key.agent) * (not learner.batched)


def least_episodes(protocol: ExperimentProtocol, params: Any) -> int:
    return protocol.episodes or int(protocol.size // max(float(params.max_steps_in_episode), 1))


def program_for(compile_key: CompileKey, runs: int) -> Program:
    return programs.program(compile_key.training, math.ceil(runs / compile_key.granule) * compile_key.granule)


def device_bytes(compile_key: CompileKey, protocol: ExperimentProtocol, runs: int, starts: Sequence[Any]) -> int:
    """What a block needs on each device, as the compiler reports it."""
    program = program_for(compile_key, runs)
    return max(in_threads(program.memory, functions(compile_key, protocol, starts), threads=3))


def _refusal(what: str, needed: int, there: int, advice: str) -> InputError:
    return InputError(f"{what} needs {in_units(needed)} of memory and {in_units(there)} is available; {advice}")


def check_fits(compile_key: CompileKey, protocol: ExperimentProtocol, machine: Machine, episodes: int) -> None:
    """Refuses, without compiling, a request whose smallest block is too large."""
    if (needed := nbytes(compile_key.run) * compile_key.granule // machine.backend.shards) > machine.device_bytes:
        raise _refusal("the smallest block", needed, machine.device_bytes, "use a smaller learner or environment")
    if (needed := host_bytes(compile_key, protocol, episodes)) > machine.host_bytes:
        advice = "turn records or snapshots off, or use a smaller learner"
        raise _refusal("saving what one seed records", needed, machine.host_bytes, advice)


def balanced(runs: int, size: int, machine: Machine, least: int) -> int:
    """The size of equal blocks of at most `size`, as many for each worker, that are not cut below `least`."""
    workers = machine.workers * machine.processes
    return max(math.ceil(runs / math.ceil(runs / size / workers) / workers), min(least, size, runs))


def _largest_block(compile_key: CompileKey, protocol: ExperimentProtocol, machine: Machine) -> int:
    """From the sizes of arrays alone."""
    backend, granule, run = compile_key.backend, compile_key.granule, nbytes(compile_key.run)
    episodes, on_device = (
        protocol.episodes or protocol.size / _SHORT_EPISODE,
        machine.device_bytes // machine.workers // 3,
    )
    stored = max(stored_bytes(compile_key, protocol, episodes), 1)
    sizes = [backend.shards * on_device // run, _CHECKPOINT_BYTES // (run + stored)]
    if backend.on_cpu:
        sizes += [backend.shards * min(_CPU_BLOCK_BYTES // run, _CPU_BLOCK), _HOST_BLOCK_BYTES // stored]
    on_host = machine.host_bytes * 2 // 3 // machine.workers // max(host_bytes(compile_key, protocol, episodes), 1)
    return min(max(min(sizes) // granule, 1) * granule, max(on_host, 1))


def block_size(
    compile_key: CompileKey,
    protocol: ExperimentProtocol,
    machine: Machine,
    runs: int,
    asked: int | None,
    starts: Sequence[Any],
) -> int:
    """The most runs in a block. Compiles the key's program, to measure it."""
    room = machine.device_bytes // machine.workers
    if asked is None:
        size = balanced(runs, _largest_block(compile_key, protocol, machine), machine, compile_key.granule)
    else:
        size = min(asked, runs)
    while (needed := device_bytes(compile_key, protocol, size, starts)) * min(
        machine.workers, math.ceil(runs / size)
    ) > machine.device_bytes:
        if asked is not None or size <= compile_key.granule:
            at_once = min(machine.workers, math.ceil(runs / size))
            advice = "lower block_size" if size > compile_key.granule else "use fewer threads, or a smaller learner"
            raise _refusal(f"running {at_once} × {size:,} seeds", needed * at_once, machine.device_bytes, advice)
        size = max(size * room // needed // compile_key.granule, 1) * compile_key.granule
    return size
