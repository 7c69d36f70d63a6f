"""Taking trained agents out of a run folder."""

import functools
from typing import Any

import jax
import numpy as np

from hrl_jax.analysis.data.results import Results
from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.parts.schedules import Elapsed
from hrl_jax.storage.blocks import from_host, open_block
from hrl_jax.storage.jobs import Job, restore_job
from hrl_jax.storage.manifest import GridPoint
from hrl_jax.training import loop
from hrl_jax.training.agent import Agent
from hrl_jax.training.evaluation import Deployed


def job_of(results: Results, setting: GridPoint, learner: Any = None, env: Any = None) -> Job:
    if setting.job in results.jobs and learner is None and env is None:
        return results.jobs[setting.job]
    return restore_job(results.record(setting)["training"], results.manifest.code_of(setting.job), learner, env)


def state_shapes(job: Job) -> Any:
    with job.spaces.tracing():
        return job.learner.deployed(jax.eval_shape(functools.partial(loop.begin, job.spaces), job.config).state)


def stored_states(results: Results, job: str, seeds: np.ndarray, group: str = "agents") -> dict[str, np.ndarray]:
    """The leaves of these runs' states, by name."""
    leaves: dict[str, np.ndarray] = {}
    for name, positions, rows in results.reader.locate(job, seeds):
        with open_block(results.folder.block(name)) as block:
            for leaf, values in block.group(group, slice(rows.min(), rows.max() + 1)).items():
                leaves.setdefault(leaf, np.empty((len(seeds), *values.shape[1:]), values.dtype))[positions] = values[
                    rows - rows.min()
                ]
    return leaves


def deployed(
    results: Results, setting: GridPoint, job: Job, seeds: np.ndarray, number: int | None = None
) -> tuple[Any, Any, Elapsed]:
    """The learner states, environment parameters and training [seeds, ...] at the end, or at an evaluation."""
    protocol = results.protocol
    last = protocol.segments - 1
    number = last if number is None else as_number("eval", number, int, -protocol.segments, last) % protocol.segments
    if number < last and not protocol.snapshots:
        raise InputError("only the last agents were kept; run the sweep with snapshots on to keep each evaluation's")
    for seed in seeds[results.reader.segments(setting.job, seeds) <= number][:1]:
        raise InputError(f"seed {seed} has not got that far yet; repeat the sweep to finish it")
    counts = {
        name: np.int32(
            results.reader.read(name, setting.job, seeds, dtype=float)
            if number == last
            else results.read_evals(name, setting, seeds, np.array([number]))[:, 0]
        )
        for name in loop.Count._fields
    }
    elapsed = Elapsed(counts["frames"], counts[protocol.unit], np.full(len(seeds), protocol.first_size, np.int32))
    leaves = stored_states(results, setting.job, seeds, "agents" if number == last else f"snapshots/{number}")

    def params(seed: Any, episodes: Any) -> Any:
        return Deployed(job.config._replace(seed=seed), None, episodes, elapsed, 0, True).params(job.spaces)

    return from_host(leaves, state_shapes(job)), jax.vmap(params)(seeds.astype(np.int32), counts["episodes"]), elapsed


def agent(results: Results, setting: GridPoint, job: Job, seed: int, number: int | None, mode: Any) -> Agent:
    mode = job.learner.check_mode(setting.deployment if mode is None else mode)
    state, params, elapsed = jax.tree.map(
        lambda leaf: jax.numpy.asarray(leaf[0]), deployed(results, setting, job, np.array([seed]), number)
    )
    return Agent(job.learner.at(elapsed), state, job.env_spec.env, params, mode, job.spaces)
