"""Fitting phases, and the stages of a framework such as psif-2s, into a sweep's first budget."""

import math
import warnings

from hrl_jax.analysis.data.results import Results
from hrl_jax.core.errors import InputError
from hrl_jax.hierarchy import Framework, Phase
from hrl_jax.learners import Learner
from hrl_jax.storage.jobs import Job
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.training.loop import MAX_FRAMES


def _last_batch(batch: int, frames: int) -> int:
    """The frame at which it begins. A stage changes only between batches."""
    return (frames - 1) // batch * batch


def with_stage_length(framework: Framework, depth: int, batch: int, protocol: ExperimentProtocol) -> Framework:
    """A staged framework that gives no length gets an equal share of the budget for each stage."""
    if not framework.staged or (framework.stage_episodes, framework.stage_frames) != (None, None):
        return framework
    share = protocol.first_size // depth
    if protocol.frames is None:
        return framework.replace(stage_episodes=share)
    return framework.replace(stage_frames=min(share, _last_batch(batch, protocol.first_size) // (depth - 1)))


def with_lengths(phases: tuple[Phase, ...], protocol: ExperimentProtocol) -> tuple[Phase, ...]:
    """The phases with a count for the length of all but the last, which has none."""
    if not phases:
        return ()
    (*earlier, last), size = phases, protocol.first_size
    adds_up = math.isclose(sum(phase.fraction or 0 for phase in phases), 1)
    if (last.frames, last.episodes) != (None, None) or (last.fraction is not None and not adds_up):
        raise InputError("the last phase lasts to the end of the budget; leave out its length")
    units = {unit for phase in earlier for unit in ("frames", "episodes") if getattr(phase, unit) is not None}
    units |= {protocol.unit for phase in earlier if (phase.frames, phase.episodes) == (None, None)}
    if len(units) > 1:
        raise InputError(f"phases are counted in one unit; give each a length in {protocol.unit}, or as a fraction")
    unit = units.pop() if units else protocol.unit
    lengths = [getattr(phase, unit) if phase.fraction is None else round(phase.fraction * size) for phase in earlier]
    share = max(size - sum(filter(None, lengths)), 0) // (lengths.count(None) + 1)
    counted = (share if length is None else length for length in lengths)
    return *(each.replace(fraction=None, **{unit: n}) for each, n in zip(earlier, counted, strict=True)), last.replace(
        fraction=None
    )


def check_phases(phases: tuple[Phase, ...], learner: Learner, framework: Framework) -> None:
    """Refuses phases that the learner would not heed."""
    name, depth = learner.label(), learner.depth
    if phases and framework.staged:
        raise InputError(f"{framework.label} has phases of its own; use esif with phases, and Phase(markov=True)")
    for phase in phases:
        if isinstance(phase.learn, tuple) and max(phase.learn, default=0) >= depth:
            raise InputError(f"a phase names level {phase.learn[-1]}, but {name} has only levels 0 to {depth - 1}")
        if (learning := phase.learning(depth))[1:].any() and not learning[0] and not learner.freezes_root:
            raise InputError(f"{name} cannot freeze its root while its options learn")
        if phase.reward != "task" and not learner.uses_reward:
            raise InputError(f"{name} learns from its goals, and not from a reward that a phase could replace")


def _before_last_phase(job: Job) -> tuple[str, int]:
    """The unit and count at which it begins; 0 if there is only one."""
    earlier = (job.phases or job.framework.phases(job.learner.depth))[:-1]
    unit = "episodes" if earlier and earlier[0].episodes is not None else "frames"
    return unit, sum(getattr(phase, unit) or 0 for phase in earlier)


def check_stages(job: Job, protocol: ExperimentProtocol, optimal_steps: float | None) -> None:
    """Refuses stages or phases of which the last cannot begin within the budget."""
    framework, batch = job.framework, job.learner.num_envs * job.learner.unroll
    if not (framework.staged or job.phases):
        return
    unit, start = _before_last_phase(job)
    if unit == "episodes":
        # Over many episodes, no agent averages half the steps of the optimal one.
        shortest = max((optimal_steps or 0) / 2, 1) if start >= 30 else 1
        last = protocol.size - 1 if protocol.frames is None else _last_batch(batch, protocol.size) // shortest
    else:
        frames = protocol.frames or protocol.size * int(min(job.env_spec.params.max_steps_in_episode, MAX_FRAMES))
        last = _last_batch(batch, frames)
    within = f"would not begin within {protocol.size:,} {protocol.unit}"
    if start > last and job.phases:
        raise InputError(
            f"after {start:,} {unit}, the last phase {within}, in batches of {batch:,} frames; shorten the others"
        )
    if start > last:
        raise InputError(
            f"with stage_{unit} = {getattr(framework, f'stage_{unit}'):,}, the last stage of {framework.label} "
            f"{within}; lower it, or leave it out for stages that share the budget equally"
        )


def warn_of_missed_stages(results: Results) -> None:
    """Whether stages that are counted in another unit than the budget all come depends on the episodes' lengths."""
    for name, job in results.jobs.items():
        unit, start = _before_last_phase(job) if job.framework.staged or job.phases else ("", 0)
        if start and unit != results.protocol.unit:
            advice = f"lower stage_{unit}, or leave it out for stages that share the budget equally"
            what = "the last phase; shorten the others" if job.phases else f"its last stage; {advice}"
            if missed := int((results.reader.read(unit, name, results.seeds, dtype=float) < start).sum()):
                warnings.warn(f"{missed:,} seeds of {job.framework.label} ended before {what}", stacklevel=4)
