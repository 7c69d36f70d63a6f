"""`hrl.sweep`."""

import dataclasses
import functools
import inspect
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from hrl_jax.analysis.runs import Runs
from hrl_jax.backend.cache import cached_compilations
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_flag, as_number
from hrl_jax.hierarchy.phases import Phase, as_phases
from hrl_jax.learners import Learner
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import GridPoint, Manifest
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.choices import as_seeds
from hrl_jax.sweeps.estimate import estimate
from hrl_jax.sweeps.grid import Grid
from hrl_jax.sweeps.progress import ProgressBar
from hrl_jax.sweeps.request import make_request
from hrl_jax.sweeps.runner import Runner
from hrl_jax.sweeps.sizing import Machine
from hrl_jax.sweeps.stages import warn_of_missed_stages
from hrl_jax.sweeps.stopping import interruptibly
from hrl_jax.sweeps.warm_start import WarmStart


def _start(
    init: Any, reuse: Any, frozen: bool, phases: tuple[Phase, ...]
) -> tuple[WarmStart | None, tuple[Phase, ...]]:
    if init is None:
        if frozen or reuse != "all":
            raise InputError("reuse and frozen say what to do with the agents of init; give init too")
        return None, phases
    start = WarmStart.of(init, reuse)
    if frozen and phases:
        raise InputError('frozen is short for phases=Phase(learn="root"), or "none" for a whole agent; keep one')
    return start, (Phase(learn="root" if start.reuse == "options" else "none"),) if frozen else phases


def _remarks(runs: Runs) -> list[str]:
    def latest(setting: GridPoint, metric: str) -> np.ndarray:
        logs = pd.DataFrame(runs.read_logs(metric, setting, runs.seeds, np.arange(max(runs.most_logs, 1))))
        return logs.ffill(axis=1).iloc[:, -1].to_numpy()

    remarks = (runs.jobs[each.job].learner.remark(functools.partial(latest, each)) for each in runs.settings)
    return list(dict.fromkeys(filter(None, remarks)))


@cached_compilations()
def sweep(
    learner: Learner | str | Sequence[Learner | str] | Mapping[str, Learner | str],
    env: Any,
    *,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    framework: Any = None,
    settings: Mapping[str, Any] | None = None,
    phases: Phase | Sequence[Phase] | None = None,
    init: Runs | str | os.PathLike[str] | None = None,
    reuse: Literal["all", "options"] = "all",
    frozen: bool = False,
    seeds: int | Iterable[int] = 64,
    episodes: int | None = None,
    frames: int | None = None,
    evals: int = 10,
    eval_episodes: int = 100,
    evaluation: Literal["auto", "exact", "sampled"] = "auto",
    modes: Any = (),
    records: bool = True,
    snapshots: bool = False,
    logs: int = 50,
    out: str | os.PathLike[str] | None = None,
    keep_state: bool | None = None,
    block_size: int | None = None,
    memory: int | str | None = None,
    devices: Any = None,
    shard: Literal["seeds", "envs"] = "seeds",
    threads: int | None = None,
    processes: int | None = None,
    checkpoint_s: float = 30.0,
    callback: Callable[[pd.DataFrame], Any] | None = None,
    progress: bool | None = None,
    dry_run: bool = False,
    **unknown: Any,
) -> Runs:
    """Trains every seed under every setting of a grid, and returns the `Runs`.

    Args:
        learner: a learner or its name. A list, or a dictionary by label, adds the grid key `learner`.
        env: a gymnax environment, a pair of one and its parameters, or a name for `envs.make`. A list, or
            a dictionary by label, adds the grid key `env`.
        grid: lists of values for `framework`, for learner settings (dotted, to reach into a part), and for `env.`
            and `framework.` settings, whose product is run. Or a list of points, such as `sample` gives.
        framework: the one framework to use, if the grid has none. The default is `baseline`.
        settings: single values for any of the grid's keys.
        phases: which levels learn, from which reward, for which part of the budget.
        init: the results of another sweep, or its folder. Each seed starts from its own stored agent there.
        reuse: "all" of that agent, or only its "options".
        frozen: whether what is reused stays as it is.
        seeds: a count, or the seed numbers.
        episodes, frames: the budget of each seed. Give one.
        evals: evaluations of each run, evenly spaced, the last at its end.
        eval_episodes: episodes of a sampled evaluation, for each mode.
        evaluation: "auto" is exact where that costs no more than sampling.
        modes: to evaluate under, besides SME, ME and the frameworks' deployment modes.
        records: whether to keep each training episode's metrics.
        snapshots: whether to keep the agents at every evaluation, and not only the last.
        logs: the stretches of the budget over which the updates' metrics are averaged, for `Runs.updates`.
        out: the run folder. The same call resumes it, more seeds or grid values extend it, and a larger budget
            trains it on.
        keep_state: whether `out` keeps the optimisers and replay that training on needs. By default it does if they
            take under 1 GB and a tenth of the free disk, and otherwise the sweep warns before it starts.
        block_size: runs in a block, in place of what memory suggests.
        memory: the most to use on each device, in bytes or as text such as "4GB".
        devices: the local devices to use, or their number. The default is all.
        shard: what those devices share out: the "seeds", or the "envs" of each seed, for a few seeds with thousands.
        threads: blocks to run at once on a CPU. The default is one for each core.
        processes: how many share `out`, so that each gets blocks. By default, those joined by `jax.distributed`.
        checkpoint_s: seconds between saves of an unfinished block.
        callback: gets a table of labelled metrics after each segment of each block.
        progress: whether to show a progress bar. By default, on a terminal.
        dry_run: print and return an `Estimate` in place of the runs, and write nothing.
        unknown: any other name is refused, with the nearest one.
    """
    for name in unknown:
        spelling = match_name(name, OPTIONS, "argument")
        raise InputError(f"unknown argument {name!r}; did you mean {spelling!r}?")
    protocol = ExperimentProtocol(
        episodes=episodes,
        frames=frames,
        evals=evals,
        eval_episodes=eval_episodes,
        evaluation=evaluation,
        modes=modes,
        records=records,
        snapshots=snapshots,
        logs=logs,
    )
    points, numbers = Grid(learner, env, framework, grid, settings), as_seeds(seeds)
    start, phased = _start(init, reuse, as_flag("frozen", frozen), as_phases(phases))
    keep_state = None if keep_state is None else as_flag("keep_state", keep_state)
    block_size = None if block_size is None else as_number("block_size", block_size, int, 1)
    checkpoint_s = as_number("checkpoint_s", checkpoint_s, float, 0)
    machine = Machine.of(devices, memory, threads, processes, shard)
    if out is None and machine.processes > 1:
        raise InputError("several processes need out, a folder that all of them can reach")
    folder, started = Folder(out), time.perf_counter()
    stored = Manifest.read(folder) if folder.manifest.exists() else None
    protocol = protocol.following(stored.protocol) if stored else protocol
    request = interruptibly(lambda: make_request(points, numbers, protocol, machine.backend, stored, phased, start))
    with ProgressBar(progress and not dry_run) as bar:
        runner = Runner(
            request, folder, machine, block_size, checkpoint_s, callback, bar, keep_state, time.perf_counter() - started
        )
        if as_flag("dry_run", dry_run):
            print(estimated := interruptibly(lambda: estimate(runner)))
            return cast(Runs, estimated)
        whole = runner.run()
    runs = Runs(
        folder, dataclasses.replace(request.manifest, blocks=whole.blocks, setups=whole.setups), numbers, request.jobs
    )
    warn_of_missed_stages(runs)
    for remark in _remarks(runs):
        warnings.warn(remark, stacklevel=3)
    if len(diverged := runs.diverged):
        first = ", ".join(f"{key}={value}" for key, value in diverged.astype(object).iloc[0].items())
        warnings.warn(
            f"{len(diverged):,} runs diverged, the first with {first}; runs.diverged lists them", stacklevel=3
        )
    return runs


OPTIONS = list(inspect.unwrap(sweep).__kwdefaults__)
"""The names of `sweep`'s keyword arguments."""
