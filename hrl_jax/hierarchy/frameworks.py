"""Frameworks: a mode for behaviour, one for targets and one for deployment (P1, Table 6)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import INT32_MAX, Settings, extra, setting
from hrl_jax.hierarchy.modes import ME, SME, Masks, Mode, as_mode


@dataclasses.dataclass(frozen=True)
class Below:
    """A target that differs by the node being optimised: `mode` for the levels below it, SME elsewhere."""

    mode: Mode

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", as_mode(self.mode))

    @property
    def name(self) -> str:
        return f"below:{self.mode.name}"

    def described(self) -> str:
        return self.name


def _as_target(target: Any) -> Mode | Below:
    if isinstance(target, str) and target.lower().startswith("below:"):
        return Below(as_mode(target.partition(":")[2]))
    return target if isinstance(target, Below) else as_mode(target)


class Stage(NamedTuple):
    """The masks in force during one episode."""

    behaviour: Masks
    targets: tuple[Masks, ...]  # for the node being optimised at each level, from the root down
    frozen: jax.Array  # [depth - 1] whether each subtask level has stopped learning


class Schedule(NamedTuple):
    """A framework's training side as arrays, so that one compilation serves every framework."""

    behaviour: Masks
    targets: tuple[Masks, ...]
    # [depth - 1] the episode, or the frame, at which each subtask level freezes and turns to ME
    stage_two: Any
    stage_two_frame: Any

    def at(self, episodes: Any, frames: Any = 0) -> Stage:
        # One comparison, since two slow a tabular frame down measurably.
        frozen = jnp.maximum(episodes - self.stage_two, frames - self.stage_two_frame) >= 0

        def staged(masks: Masks) -> Masks:
            return masks._replace(always=jnp.where(frozen, 1.0, masks.always))

        return Stage(staged(self.behaviour), tuple(map(staged, self.targets)), frozen)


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
    stage_frames: int | None = extra(low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage_episodes is not None and self.stage_frames is not None:
            raise InputError("stage_episodes and stage_frames both give the length of a stage; keep one")

    @property
    def label(self) -> str:
        modes = f"{self.behaviour.name}/{self.target.name}/{self.deployment.name}"
        length = {"": self.stage_episodes, " frames": self.stage_frames}
        stages = "/staged" + "".join(f":{size}{unit}" for unit, size in length.items() if size is not None)
        return self.name or modes + stages * self.staged

    def schedule(self, depth: int) -> Schedule:
        levels = np.arange(1, depth)
        below = isinstance(self.target, Below)
        target = (self.target.mode if isinstance(self.target, Below) else self.target).masks(depth)
        applies = [levels > node if below else levels > 0 for node in range(depth)]
        lengths = (n if self.staged and n is not None else INT32_MAX for n in (self.stage_episodes, self.stage_frames))
        return Schedule(
            self.behaviour.masks(depth),
            tuple(jax.tree.map(row.__mul__, target) for row in applies),
            *(np.minimum((depth - levels) * length, INT32_MAX).astype(np.int32) for length in lengths),
        )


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
    """A framework from itself, its name, or a table of its fields."""
    if isinstance(framework, Framework):
        return framework
    if isinstance(framework, Mapping):
        return Framework(**match_keys(framework, Framework.names(), "framework setting"))
    return FRAMEWORKS[match_name(framework, FRAMEWORKS, "framework")]
