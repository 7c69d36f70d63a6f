"""Frameworks: a mode for behaviour, one for targets and one for deployment (P1, Table 6)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import INT32_MAX, Settings, setting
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
    stage_two: Any  # [depth - 1] the episode at which each subtask level freezes and turns to ME

    def at(self, episodes: Any) -> Stage:
        frozen = jnp.asarray(episodes >= self.stage_two)

        def staged(masks: Masks) -> Masks:
            return masks._replace(always=jnp.where(frozen, 1.0, masks.always))

        return Stage(staged(self.behaviour), tuple(map(staged, self.targets)), frozen)


class Framework(Settings):
    """How subtasks are interrupted while exploring, in learning targets, and once deployed.

    If `staged`, one more level enters stage 2 every `stage_episodes` episodes, from the bottom up.
    """

    name: str = setting("", convert=str)
    behaviour: Mode = setting(SME, convert=as_mode)
    target: Mode | Below = setting(SME, convert=_as_target)
    deployment: Mode = setting(SME, convert=as_mode)
    staged: bool = False
    stage_episodes: int = setting(500, low=0)

    @property
    def label(self) -> str:
        modes = f"{self.behaviour.name}/{self.target.name}/{self.deployment.name}"
        return self.name or modes + f"/staged:{self.stage_episodes}" * self.staged

    def schedule(self, depth: int) -> Schedule:
        levels = np.arange(1, depth)
        below = isinstance(self.target, Below)
        target = (self.target.mode if isinstance(self.target, Below) else self.target).masks(depth)
        applies = [levels > node if below else levels > 0 for node in range(depth)]
        stage_two = (depth - levels) * self.stage_episodes if self.staged else np.full(depth - 1, INT32_MAX)
        return Schedule(
            self.behaviour.masks(depth),
            tuple(jax.tree.map(row.__mul__, target) for row in applies),
            np.minimum(stage_two, INT32_MAX).astype(np.int32),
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
