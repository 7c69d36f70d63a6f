"""A job is everything that decides how a seed trains. Settings that differ only in deployment share one."""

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
    framework: Framework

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


def _restore_learner(description: dict[str, Any]) -> Learner | None:
    for cls in LEARNERS.values():
        if class_name(cls) == description["class"]:
            try:
                return cls(**description["settings"])
            except InputError:
                return None
    return None


def restore_job(description: dict[str, Any], learner: Learner | None = None, env: Any = None) -> Job:
    """The job with this description, built from classes that are already defined and from nothing else.

    `learner` and `env` supply what a description cannot: a task tree, or a class of the user's own.
    """

    def fitted(given: Any, role: str) -> Any:
        """`given` with the stored values of the settings that a grid may have changed."""
        stored, current = description[role]["settings"], describe(given)["settings"]
        changed = {name: value for name, value in stored.items() if current.get(name, value) != value}
        return given.replace(
            **{name: value for name, value in changed.items() if isinstance(value, int | float)}
        )

    rebuilt = {
        "learner": _restore_learner(description["learner"])
        if learner is None
        else fitted(learner, "learner"),
        "env": restore_world(description["env"]) if env is None else fitted(as_world(env), "env"),
    }
    for role, value in rebuilt.items():
        if value is None:
            raise InputError(
                f"a run folder holds no code, so {description[role]['class']} cannot be rebuilt; pass it as {role}="
            )
        for difference in differences(description[role], describe(value), role):
            raise InputError(
                f"this is not the {role} that was trained with: {difference}; pass that one as {role}="
            )
    return Job(rebuilt["learner"], rebuilt["env"], Framework(**description["framework"]))


def stack_configs(jobs: list[Job], index: np.ndarray, seeds: np.ndarray) -> Config:
    """The configs of runs, each with the job at its `index`."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[index], *(job.config for job in jobs))
    return stacked._replace(seed=seeds.astype(np.int32))
