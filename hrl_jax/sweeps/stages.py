"""Fitting the stages of a framework such as psif-2s into a sweep's budget."""

import warnings

from hrl_jax.analysis.data.results import Results
from hrl_jax.core.errors import InputError
from hrl_jax.hierarchy import Framework
from hrl_jax.storage.jobs import Job
from hrl_jax.storage.manifest import ExperimentProtocol
from hrl_jax.training.loop import MAX_FRAMES


def _last_batch(batch: int, frames: int) -> int:
    """The frame at which it begins. A stage changes only between batches."""
    return (frames - 1) // batch * batch


def with_stage_length(framework: Framework, depth: int, batch: int, protocol: ExperimentProtocol) -> Framework:
    """A staged framework that gives no length gets an equal share of the budget for each stage."""
    if not framework.staged or (framework.stage_episodes, framework.stage_frames) != (None, None):
        return framework
    share = protocol.size // depth
    if protocol.frames is None:
        return framework.replace(stage_episodes=share)
    return framework.replace(stage_frames=min(share, _last_batch(batch, protocol.frames) // (depth - 1)))


def check_stages(job: Job, protocol: ExperimentProtocol, optimal_steps: float | None) -> None:
    """Refuses stages of which the last cannot begin within the budget."""
    framework, earlier, batch = job.framework, job.learner.depth - 1, job.learner.num_envs * job.learner.unroll
    if not framework.staged:
        return
    if framework.stage_episodes is not None:
        name, length = "stage_episodes", framework.stage_episodes
        # Over many episodes, no agent averages half the steps of the optimal one.
        shortest = max((optimal_steps or 0) / 2, 1) if length >= 30 else 1
        last = protocol.size - 1 if protocol.frames is None else _last_batch(batch, protocol.size) // shortest
    else:
        name, length = "stage_frames", framework.stage_frames or 0
        frames = protocol.frames or protocol.size * int(min(job.env_spec.params.max_steps_in_episode, MAX_FRAMES))
        last = _last_batch(batch, frames)
    if earlier * length > last:
        raise InputError(
            f"with {name} = {length:,}, the last stage of {framework.label} would not begin within {protocol.size:,} "
            f"{protocol.unit}; lower it, or leave it out for stages that share the budget equally"
        )


def warn_of_missed_stages(results: Results) -> None:
    """Whether stages that are counted in another unit than the budget all come depends on the episodes' lengths."""
    unit = "frames" if results.protocol.frames is None else "episodes"
    for name, job in results.jobs.items():
        if job.framework.staged and (length := getattr(job.framework, f"stage_{unit}")):
            spent = results.reader.read(unit, name, results.seeds, dtype=float)
            if missed := int((spent < (job.learner.depth - 1) * length).sum()):
                warnings.warn(
                    f"{missed:,} seeds of {job.framework.label} ended before its last stage; "
                    f"lower stage_{unit}, or leave it out for stages that share the budget equally",
                    stacklevel=4,
                )
