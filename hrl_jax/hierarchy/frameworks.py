"""Frameworks: a mode for behaviour, one for targets and one for deployment (P1, Table 6)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import Settings, setting
from hrl_jax.hierarchy.modes import ME, SME, Mode, as_mode
from hrl_jax.hierarchy.phases import Phase, Schedule


@dataclasses.dataclass(frozen=True)
class Below:
    """A target that differs by the node being optimised: `mode` for the levels below it, SME elsewhere.

    Args:
        mode: a `Mode`, or anything that `as_mode` takes.
    """

    mode: Mode

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", as_mode(self.mode))

    @property
    def name(self) -> str:
        """Its label in results."""
        return f"below:{self.mode.name}"

    def described(self) -> str:
        """How a run folder stores it."""
        return self.name


def _as_target(target: Any) -> Mode | Below:
    if isinstance(target, str) and target.lower().startswith("below:"):
        return Below(as_mode(target.partition(":")[2]))
    return target if isinstance(target, Below) else as_mode(target)


class Framework(Settings):
    """How subtasks are interrupted while exploring, in learning targets, and once deployed.

    Args:
        name: its label in results.
        behaviour: the mode while exploring.
        target: the mode in every node's learning target, or `Below(mode)`.
        deployment: the mode that the agent is scored under.
        staged: whether training has a stage for each level. At the end of one, the lowest level that still learns
            is frozen, and is called under ME from then on.
        stage_episodes, stage_frames: the length of a stage. Give at most one. By default the stages share a sweep's
            budget equally, in its own unit.
    """

    name: str = setting("", convert=str)
    behaviour: Mode = setting(SME, convert=as_mode)
    target: Mode | Below = setting(SME, convert=_as_target)
    deployment: Mode = setting(SME, convert=as_mode)
    staged: bool = False
    stage_episodes: int | None = setting(None, low=0)
    stage_frames: int | None = setting(None, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage_episodes is not None and self.stage_frames is not None:
            raise InputError("stage_episodes and stage_frames both give the length of a stage; keep one")

    @property
    def label(self) -> str:
        """Its name, or else its modes."""
        modes = f"{self.behaviour.name}/{self.target.name}/{self.deployment.name}"
        length = {"": self.stage_episodes, " frames": self.stage_frames}
        stages = "/staged" + "".join(f":{size}{unit}" for unit, size in length.items() if size is not None)
        return self.name or modes + stages * self.staged

    def phases(self, depth: int) -> tuple[Phase, ...]:
        """Its stages, for a hierarchy of this `depth`. If it is not staged the first never ends."""
        length = {"episodes": self.stage_episodes, "frames": self.stage_frames} if self.staged else {}
        stages = (Phase(learn=tuple(range(levels)), markov=True) for levels in range(depth, 0, -1))
        return tuple(stage.replace(**length) for stage in stages)

    def schedule(self, depth: int, phases: Sequence[Phase] = ()) -> Schedule:
        """Its training side as arrays, for a hierarchy of this `depth`, with any `phases` in place of its stages."""
        levels = np.arange(1, depth)
        below = isinstance(self.target, Below)
        target = (self.target.mode if isinstance(self.target, Below) else self.target).masks(depth)
        applies = [levels > node if below else levels > 0 for node in range(depth)]
        targets = tuple(jax.tree.map(row.__mul__, target) for row in applies)
        return Schedule.of(self.behaviour.masks(depth), targets, phases or _stages(self, depth))


_stages = functools.lru_cache(maxsize=256)(Framework.phases)


FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework(name="baseline"),
        Framework(name="esif", deployment=ME),
        Framework(name="psif-2s", deployment=ME, staged=True),
        Framework(name="psif-1s", deployment=ME, target=Below(ME)),
    )
}


def as_framework(framework: Any) -> Framework:
    """A `framework` from itself, its name, or a table of its fields."""
    if isinstance(framework, Framework):
        return framework
    if isinstance(framework, Mapping):
        return Framework(**match_keys(framework, Framework.names(), "framework setting"))
    return FRAMEWORKS[match_name(framework, FRAMEWORKS, "framework")]
