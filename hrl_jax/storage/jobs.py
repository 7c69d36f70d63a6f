"""A job is everything that decides how a seed trains. Settings that differ only in deployment share one."""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from hrl_jax.core.describe import class_name, describe, differences
from hrl_jax.core.errors import InputError
from hrl_jax.envs.registry import as_world, restore_world
from hrl_jax.envs.world import World
from hrl_jax.hierarchy import Framework
from hrl_jax.learners import LEARNERS, Learner, Spaces
from hrl_jax.training.loop import Config


def _as_array(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype({"f": np.float32, "i": np.int32}[array.dtype.kind]) if array.itemsize == 8 else array


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    learner: Learner
    world: World
    framework: Framework = Framework()  # noqa: RUF009  # it is frozen

    @functools.cached_property
    def spaces(self) -> Spaces:
        return Spaces.of(self.world)

    @functools.cached_property
    def config(self) -> Config:
        """For seed 0."""
        schedule = self.framework.schedule(self.learner.depth)
        return jax.tree.map(_as_array, Config(0, self.learner, self.world.params, schedule))

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        framework = describe(self.framework)["settings"]
        trained = ["behaviour", "target", *["staged", "stage_episodes"] * self.framework.staged]
        return {
            "learner": describe(self.learner),
            "env": self.world.described(),
            "framework": {name: framework[name] for name in trained},
        }


def _verified(role: str, description: dict[str, Any], rebuilt: Any, given: Any) -> Any:
    """What was given, with the stored values of any settings that a grid changed, or else what was rebuilt."""
    if given is not None:
        current = dict.fromkeys(given.names()) | describe(given)["settings"]
        changed = {name: value for name, value in description["settings"].items() if current.get(name, value) != value}
        rebuilt = given.replace(**{name: value for name, value in changed.items() if isinstance(value, int | float)})
    if rebuilt is None:
        raise InputError(
            f"a run folder holds no code, so this {description['class']} cannot be rebuilt; pass it as {role}="
        )
    for difference in differences(description, describe(rebuilt), role):
        raise InputError(f"this is not the {role} that was trained with: {difference}; pass that one as {role}=")
    return rebuilt


def restore_learner(description: dict[str, Any], given: Learner | None = None) -> Learner:
    rebuilt = None
    for cls in LEARNERS.values():
        if class_name(cls) == description["class"]:
            with contextlib.suppress(InputError):
                rebuilt = cls(**description["settings"])
    return _verified("learner", description, rebuilt, given)


def restore_job(description: dict[str, Any], learner: Learner | None = None, env: Any = None) -> Job:
    """The job with this description, built from classes that are already defined and from nothing else.

    `learner` and `env` supply what a description cannot: a task tree, or a class of the user's own.
    """
    rebuilt, given = (restore_world(description["env"]), None) if env is None else (None, as_world(env))
    world = _verified("env", description["env"], rebuilt, given)
    return Job(restore_learner(description["learner"], learner), world, Framework(**description["framework"]))


def stack_configs(jobs: list[Job], index: np.ndarray, seeds: np.ndarray) -> Config:
    """The configs of runs, each with the job at its `index`."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[index], *(job.config for job in jobs))
    return stacked._replace(seed=seeds.astype(np.int32))
