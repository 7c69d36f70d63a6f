"""Phases of training: which levels learn, from which reward, for which part of the budget."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.rebuild import from_text
from hrl_jax.core.settings import INT32_MAX, Settings, as_number, setting
from hrl_jax.hierarchy.modes import Masks

MAX_PHASES = 32


def _as_levels(value: Any) -> str | tuple[int, ...]:
    if isinstance(value, str):
        return match_name(value, ("all", "root", "options", "none"), "set of levels")
    return tuple(sorted({as_number("a level", level, int, 0) for level in np.atleast_1d(value).tolist()}))


def _as_reward(value: Any) -> Any:
    return value if callable(value) else match_name(value, ("task", "none"), "reward")


class Phase(Settings):
    """A stretch of training. A phase gives way to the next between two batches.

    Args:
        learn: the levels that learn: "all", the "root", the "options" below it, "none", or their numbers, from 0 for
            the root. The others are frozen, and still act.
        reward: what they learn from: the "task"'s; "none", which leaves only any that the learner pays itself; or a
            function `(observation, action, next_observation)` of one frame. Results always have the task's.
        markov: whether frozen levels are called under Markov execution, in behaviour and in every target.
        fraction, frames, episodes: its length, as a share of the budget or as a count. Give at most one. The last
            phase lasts to the end, and those without a length share equally what the others leave.
    """

    learn: str | tuple[int, ...] = setting("all", convert=_as_levels)
    reward: str | Callable[[Any, Any, Any], Any] = setting("task", convert=_as_reward)
    markov: bool = False
    fraction: float | None = setting(None, low=0, high=1)
    frames: int | None = setting(None, low=0)
    episodes: int | None = setting(None, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(length is not None for length in (self.fraction, self.frames, self.episodes)) > 1:
            raise InputError("fraction, frames and episodes each give the length of a phase; keep one")

    def learning(self, depth: int) -> np.ndarray:
        """Whether each level of a hierarchy of this `depth` learns."""
        levels = np.arange(depth)
        if isinstance(self.learn, str):
            return {"all": levels >= 0, "root": levels == 0, "options": levels > 0, "none": levels < 0}[self.learn]
        return np.isin(levels, self.learn)


def as_phases(phases: Any) -> tuple[Phase, ...]:
    """From a phase or a list of them, each as itself, a table, the levels that learn, or text such as "Phase(...)"."""

    def one(phase: Any) -> Phase:
        if isinstance(phase, Mapping):
            return Phase(**match_keys(phase, Phase.names(), "phase setting"))
        if isinstance(phase, str):
            return from_text(phase, {"phase": Phase}, "phase") if "(" in phase else Phase(learn=phase)
        if not isinstance(phase, Phase):
            raise InputError(f"phases must be a list of Phase, not of {phase!r:.60}")
        return phase

    listed = phases if isinstance(phases, list | tuple) else [] if phases is None else [phases]
    if len(listed) > MAX_PHASES:
        raise InputError(f"{len(listed):,} phases are too many; the limit is {MAX_PHASES}")
    return tuple(map(one, listed))


class Stage(NamedTuple):
    """What is in force during one batch.

    Attributes:
        behaviour: the mode to explore under.
        targets: the mode in the target of each level, from the root down.
        frozen: bool [depth - 1], the subtask levels that do not learn.
        root_learns: whether the root does. It is Python's True if it always does.
        phase: the number of the phase.
    """

    behaviour: Masks
    targets: tuple[Masks, ...]
    frozen: Any
    root_learns: Any
    phase: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schedule:
    """A framework's modes and a run's phases as arrays, so that one compilation serves every framework.

    Attributes:
        stages: a `Stage` for each phase, whose `root_learns` is None if the root always does.
        episodes, frames: [phases - 1] the counts at which each phase after the first begins.
        rewards: each phase's, or nothing if all have the task's.
    """

    stages: tuple[Stage, ...]
    episodes: Any
    frames: Any
    rewards: tuple[Any, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, behaviour: Masks, targets: tuple[Masks, ...], phases: Sequence[Phase]) -> "Schedule":
        """From the modes of `behaviour` and of the `targets`, and `phases` whose lengths are counts."""
        learning = [phase.learning(len(targets)) for phase in phases]
        always_root = all(levels[0] for levels in learning)

        def stage(phase: Phase, levels: np.ndarray) -> Stage:
            own, *others = (
                masks._replace(always=np.where(~levels[1:] & phase.markov, np.float32(1), masks.always))
                for masks in (behaviour, *targets)
            )
            return Stage(own, tuple(others), ~levels[1:], None if always_root else levels[0], None)

        def starts(unit: str) -> np.ndarray:
            lengths = (getattr(phase, unit) for phase in phases[:-1])
            ends = np.cumsum([INT32_MAX if length is None else length for length in lengths])
            return np.minimum(ends, INT32_MAX).astype(np.int32)

        rewards = tuple(phase.reward for phase in phases)
        own_rewards = rewards * any(reward != "task" for reward in rewards)
        return cls(tuple(map(stage, phases, learning)), starts("episodes"), starts("frames"), own_rewards)

    def at(self, episodes: Any, frames: Any = 0) -> Stage:
        """The stage of a run that has finished so many `episodes`, and played so many `frames`."""
        # One comparison, since two slow a tabular frame down measurably.
        begun = jnp.maximum(episodes - self.episodes, frames - self.frames) >= 0
        stage = self.stages[0]
        for number, later in enumerate(self.stages[1:]):
            stage = jax.tree.map(lambda new, old, number=number: jnp.where(begun[number], new, old), later, stage)
        return stage._replace(root_learns=True if stage.root_learns is None else stage.root_learns, phase=begun.sum())
