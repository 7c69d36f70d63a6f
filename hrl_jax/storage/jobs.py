"""A job is everything that decides how a seed trains. Settings that differ only in deployment share one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from hrl_jax.core.describe import describe, differences, portable
from hrl_jax.core.errors import InputError
from hrl_jax.core.rebuild import matched, rebuilt
from hrl_jax.envs.checker import check_spec
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.envs.registry import as_spec, restore_spec
from hrl_jax.envs.spec import EnvSpec
from hrl_jax.hierarchy import Framework, Phase
from hrl_jax.learners import Learner, Spaces
from hrl_jax.storage.identity import Code, changes, env_code, learner_code
from hrl_jax.training.loop import Config


def _as_array(path: Any, leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    narrow = array.astype(f"{array.dtype.kind}4") if array.dtype.kind in "fiu" and array.itemsize == 8 else array
    if array.dtype == object or (array.dtype.kind in "iu" and (narrow != array).any()):
        name = jax.tree_util.keystr(path[1:], simple=True, separator=".")
        raise InputError(f"{name} must be a number or an array that fits in 32 bits, not {leaf!r:.60}")
    return narrow


class Identified(dict[Any, Code]):
    """What the jobs of one call share, so that code is traced once for all that differ only in traced settings."""

    def __init__(self) -> None:
        self.token = object()


_SOUND: set[str] = set()  # the computations of the environments that have passed the checker


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    learner: Learner
    env_spec: EnvSpec
    framework: Framework = Framework()  # noqa: RUF009  # it is frozen
    identified: Identified = dataclasses.field(default_factory=Identified)
    phases: tuple[Phase, ...] = ()  # with their lengths as counts
    init: dict[str, Any] | None = None  # the stored `job` that it starts from, how long that trained, and the `reuse`

    @functools.cached_property
    def config(self) -> Config:
        """For seed 0."""
        schedule = self.framework.schedule(self.learner.depth, self.phases)
        return jax.tree.map_with_path(_as_array, Config(0, self.learner, self.env_spec.params, schedule))

    def _once(self, spaces: Spaces, tree: Any, identify: Callable[[Spaces, Any], Code]) -> Code:
        leaves, structure = jax.tree.flatten(tree)
        key = (spaces, structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if key not in self.identified:
            with jax.core.eval_context():
                self.identified[key] = identify(spaces, tree)
        return self.identified[key]

    @functools.cached_property
    def _env_identity(self) -> tuple[Spaces, Code]:
        spaces = dataclasses.replace(Spaces.of(self.env_spec), token=self.identified.token)
        env = self._once(spaces, self.config.params, env_code)
        watched = bool(env.programs or self.env_spec.params.max_steps_in_episode > MAX_STEPS)
        return dataclasses.replace(spaces, code=env.computation, own=bool(env.programs), watched=watched), env

    def check_env(self) -> None:
        """Raises `InputError` for a user's environment that fails the checker's quick tests."""
        if (spaces := self._env_identity[0]).own and spaces.code not in _SOUND:
            with spaces.tracing():
                check_spec(self.env_spec, strict=False)
            _SOUND.add(spaces.code)

    @functools.cached_property
    def _identity(self) -> tuple[Spaces, dict[str, Code]]:
        spaces, env = self._env_identity
        learner = self._once(spaces, self.config, learner_code)
        token = spaces.token if env.programs or learner.programs else None
        spaces = dataclasses.replace(spaces, code=spaces.code + learner.computation, token=token)
        return spaces, {"env": env, "learner": learner}

    @property
    def spaces(self) -> Spaces:
        return self._identity[0]

    @property
    def code(self) -> dict[str, Code]:
        """Of the "env" and the "learner"."""
        return self._identity[1]

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        framework = describe(self.framework)["settings"]
        trained = ["behaviour", "target", *["staged", "stage_episodes", "stage_frames"] * self.framework.staged]
        return {
            "learner": describe(self.learner),
            "env": self.env_spec.described(),
            "framework": {name: framework[name] for name in trained if name in framework},
        } | {name: describe(value) for name, value in (("phases", self.phases), ("init", self.init)) if value}

    def resembling(self, description: dict[str, Any]) -> "Job":
        """The described job, which shares this one's compilation. It is only good for its `config`."""
        env_spec = restore_spec(description["env"])
        env_spec = _verified("env", description["env"], env_spec, None if env_spec else self.env_spec)
        learner = restore_learner(description["learner"], self.learner)
        return Job(learner, env_spec, Framework(**description["framework"]), phases=self.phases)


def _verified(role: str, description: dict[str, Any], restored: Any, given: Any) -> Any:
    """What was given, with the stored values of any settings that a grid changed, or else what was restored."""
    if given is not None:
        restored = matched(given, description)
    if restored is None:
        raise InputError(
            f"a run folder holds no code, so this {description['class']} cannot be rebuilt; pass it as {role}="
        )
    current = {key: value for key, value in describe(restored).items() if key in description}
    for difference in differences(portable(description), portable(current), role):
        raise InputError(f"this is not the {role} that was trained with: {difference}; pass that one as {role}=")
    return restored


def restore_learner(description: dict[str, Any], given: Learner | None = None) -> Learner:
    restored = None
    with contextlib.suppress(InputError):
        restored = None if given else rebuilt(description)
    return _verified("learner", description, restored, given)


def restore_job(
    description: dict[str, Any], code: Mapping[str, Code | None], learner: Learner | None = None, env: Any = None
) -> Job:
    """The job with this description and code, built from classes that are already defined and from nothing else.

    `learner` and `env` supply what a description cannot: a task tree, or a class of the user's own.
    """
    rebuilt, given = (restore_spec(description["env"]), None) if env is None else (None, as_spec(env))
    env_spec = _verified("env", description["env"], rebuilt, given)
    job = Job(restore_learner(description["learner"], learner), env_spec, Framework(**description["framework"]))
    for role, old in code.items():
        new = job.code[role]
        # An agent that is already trained neither starts nor updates, and its phases are over.
        unused = {"init": "", "update": ""}
        if old and old.programs and new.programs and old.programs | unused != new.programs | unused:
            for change in changes(old, new):
                raise InputError(f"this is not the {role} that was trained with: {change}; pass that one as {role}=")
    return job


def stack_configs(jobs: list[Job], index: np.ndarray, seeds: np.ndarray) -> Config:
    """The configs of runs, each with the job at its `index`."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[index], *(job.config for job in jobs))
    return stacked._replace(seed=seeds.astype(np.int32))
