"""`hrl.sweep`."""

import dataclasses
import inspect
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import jax
import pandas as pd

from hrl_jax.analysis.runs import Runs
from hrl_jax.backend.cache import cached_compilations
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_flag, as_number
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import ExperimentProtocol, Manifest
from hrl_jax.sweeps.estimate import estimate
from hrl_jax.sweeps.grid import Grid, as_seeds
from hrl_jax.sweeps.progress import ProgressBar
from hrl_jax.sweeps.request import make_request
from hrl_jax.sweeps.runner import Runner
from hrl_jax.sweeps.sizing import Machine
from hrl_jax.sweeps.stages import warn_of_missed_stages
from hrl_jax.sweeps.stopping import interruptibly


@cached_compilations()
def sweep(
    learner: Any,
    env: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    framework: Any = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 64,
    episodes: int | None = None,
    frames: int | None = None,
    evals: int = 10,
    eval_episodes: int = 100,
    evaluation: Literal["auto", "exact", "sampled"] = "auto",
    modes: Any = (),
    records: bool = True,
    snapshots: bool = False,
    out: str | os.PathLike[str] | None = None,
    block_size: int | None = None,
    memory: int | str | None = None,
    devices: Any = None,
    threads: int | None = None,
    checkpoint_s: float = 30.0,
    callback: Callable[[pd.DataFrame], Any] | None = None,
    progress: bool | None = None,
    dry_run: bool = False,
    **unknown: Any,
) -> Any:
    """Trains every seed under every setting of a grid, and returns the `Runs`.

    Args:
        learner: a learner or its name. A list, or a dictionary by label, adds the grid key `learner`.
        env: a gymnax environment, a pair of one and its parameters, or a name for `envs.make`. A list, or
            a dictionary by label, adds the grid key `env`.
        grid: values for `framework`, for learner fields, and for `env.` and `framework.` fields.
        framework: the one framework to use, if the grid has none. The default is `baseline`.
        settings: single values for any of the grid's keys.
        seeds: a count, or the seed numbers.
        episodes, frames: the budget of each seed. Give one.
        evals: evaluations of each run, evenly spaced, the last at its end.
        eval_episodes: episodes of a sampled evaluation, for each mode.
        evaluation: "auto" is exact where that costs no more than sampling.
        modes: to evaluate under, besides SME, ME and the frameworks' deployment modes.
        records: whether to keep each training episode's metrics.
        snapshots: whether to keep the agents at every evaluation, and not only the last.
        out: the run folder. The same call resumes it, and more seeds or grid values extend it.
        block_size: runs in a block, in place of what memory suggests.
        memory: the most to use on each device, in bytes or as text such as "4GB".
        devices: the local devices to use, or their number. The default is all.
        threads: blocks to run at once on a CPU. The default is one for each core.
        checkpoint_s: seconds between saves of an unfinished block.
        callback: gets a table of labelled metrics after each segment of each block.
        progress: whether to show a progress bar. By default, on a terminal.
        dry_run: print and return an `Estimate`, and write nothing.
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
    )
    points, numbers = Grid(learner, env, framework, grid, settings), as_seeds(seeds)
    block_size = None if block_size is None else as_number("block_size", block_size, int, 1)
    checkpoint_s, machine = (as_number("checkpoint_s", checkpoint_s, float, 0), Machine.of(devices, memory, threads))
    if out is None and jax.process_count() > 1:
        raise InputError("several processes need out, a folder that all of them can reach")
    folder, started = Folder(out), time.perf_counter()
    stored = Manifest.read(folder) if folder.manifest.exists() else None
    request = interruptibly(lambda: make_request(points, numbers, protocol, machine.devices, stored))
    with ProgressBar(progress and not dry_run) as bar:
        runner = Runner(
            request, folder, machine, block_size, checkpoint_s, callback, bar, time.perf_counter() - started
        )
        if as_flag("dry_run", dry_run):
            print(estimated := interruptibly(lambda: estimate(runner)))
            return estimated
        whole = runner.run()
    runs = Runs(
        folder, dataclasses.replace(request.manifest, blocks=whole.blocks, setups=whole.setups), numbers, request.jobs
    )
    warn_of_missed_stages(runs)
    if len(diverged := runs.diverged):
        first = ", ".join(f"{key}={value}" for key, value in diverged.astype(object).iloc[0].items())
        warnings.warn(
            f"{len(diverged):,} runs diverged, the first with {first}; runs.diverged lists them", stacklevel=3
        )
    return runs


OPTIONS = list(inspect.unwrap(sweep).__kwdefaults__)
"""The names of `sweep`'s keyword arguments."""
