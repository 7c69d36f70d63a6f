"""From what a user asks for to the points of a grid."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hrl_jax.core.describe import describe, digest
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import INT32_MAX, as_number
from hrl_jax.core.sources import sources
from hrl_jax.envs.registry import as_spec
from hrl_jax.envs.spec import EnvSpec
from hrl_jax.hierarchy import Framework, as_framework
from hrl_jax.learners import LEARNERS, PRESETS, Learner, Spaces
from hrl_jax.storage.jobs import Identified, Job
from hrl_jax.storage.manifest import ExperimentProtocol
from hrl_jax.sweeps.stages import with_stage_length

MAX_SETTINGS = 100_000
MAX_RUNS = 100_000_000
_PREFIXES = {"learner": "", "env": "env.", "framework": "framework."}
# These name the dimensions and variables of results.
_RESERVED = ("seed", "episode", "eval", "mode", "steps", "return", "success", "frames", "episodes")


class Point(NamedTuple):
    labels: dict[str, Any]
    job: Job
    ignored: list[str]


def _learner_name(text: str) -> str:
    return match_name(text, [*LEARNERS, *PRESETS], "learner")


def as_learner(learner: Any) -> Learner:
    if isinstance(learner, str):
        name = _learner_name(learner)
        return PRESETS[name] if name in PRESETS else LEARNERS[name]()
    if isinstance(learner, type):
        raise InputError(f"learner must be an instance: write {learner.__name__}()")
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a Learner or a name such as 'option-critic', not {learner!r}")
    return learner


def as_seeds(seeds: Any) -> np.ndarray:
    """Seed numbers from their count or from themselves."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return np.arange(as_number("seeds", seeds, int, 1, MAX_RUNS))
    if isinstance(seeds, range) and len(seeds) > MAX_RUNS:
        raise InputError(f"{len(seeds):,} seeds are too many; the limit is {MAX_RUNS:,}")
    numbers = np.asarray(seeds if hasattr(seeds, "ndim") else list(seeds))
    if numbers.ndim != 1 or len(numbers) == 0:
        raise InputError("seeds must be a count, or a flat list with at least one seed number")
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= INT32_MAX:
        numbers = np.array([as_number("a seed", number, int, 0, INT32_MAX - 1) for number in numbers.tolist()])
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < len(numbers):
        raise InputError(f"seed {distinct[counts.argmax()]} is listed twice; keep one")
    return numbers.astype(int)


def _env_label(given: Any, env_spec: EnvSpec) -> str:
    if not isinstance(given, str | Path):
        return env_spec.env.name
    return Path(given).stem if str(given).lower().endswith(".toml") else str(given).strip().lower()


_ROLES: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], str]]] = {
    "learner": (as_learner, lambda given, learner: _learner_name(given) if isinstance(given, str) else learner.label()),
    "env": (as_spec, _env_label),
    "framework": (as_framework, lambda _, framework: framework.label),
}


def _as_list(key: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"the grid needs a list of values for {key}, such as [{values!r}]")
    listed = list(itertools.islice(values, MAX_SETTINGS + 1))
    if not listed:
        raise InputError(f"the grid has no values for {key}")
    return listed


def _labelled(role: str, choices: Any) -> dict[str, Any]:
    convert, label = _ROLES[role]
    if isinstance(choices, Mapping) and choices:
        return {str(name): convert(choice) for name, choice in choices.items()}
    labelled: dict[str, Any] = {}
    for choice in _as_list(role, choices):
        name = label(choice, value := convert(choice))
        if name in labelled:
            raise InputError(f"the {role} {name!r} is listed twice; drop one, or name them in a dictionary")
        labelled[name] = value
    return labelled


def _label(value: Any) -> Any:
    plain = describe(getattr(value, "label", value))
    if isinstance(plain, bool | int | float | str):
        return plain
    return "none" if plain is None else str(tuple(plain) if isinstance(plain, list) else plain)


def _get(part: Any, name: str) -> Any:
    return part.get(name) if isinstance(part, EnvSpec) else getattr(part, name)


def _takes(role: str, part: Any, name: str) -> bool:
    if role == "framework" and name in ("stage_episodes", "stage_frames"):
        return part.staged
    return name in part.names()


class Grid:
    """The product of some learners, environments and frameworks, and of values for their settings."""

    def __init__(self, learner: Any, env: Any, framework: Any, grid: Any, fixed: Any = None) -> None:
        if not isinstance(grid := {} if grid is None else grid, Mapping):
            raise InputError(f"grid must map each setting's name to a list of values, not {grid!r}")
        given = {"learner": learner, "env": env, "framework": framework}
        several = [role for role in ("learner", "env") if isinstance(given[role], list | Mapping)]
        several += ["framework"] * isinstance(framework, list)
        axes = {role: given[role] for role in several}
        for key, values in grid.items():
            role = str(key).strip().lower()
            if role in axes or (role == "framework" and framework is not None):
                raise InputError(f"{role} is given both on its own and in the grid; keep one")
            axes[role if role in _ROLES else key] = values
        given["framework"] = framework or "baseline"
        self.parts = {
            role: _labelled(role, axes[role]) if role in axes else {"": convert(given[role])}
            for role, (convert, _) in _ROLES.items()
        }
        self.fields = {
            _PREFIXES[role] + name: (role, name)
            for role, parts in self.parts.items()
            for part in parts.values()
            for name in part.names()
        }
        axes = match_keys(axes, [*self.fields, *_ROLES], "grid key")
        fixed = match_keys(fixed or {}, self.fields, "setting")
        for key, value in fixed.items():
            if key in axes:
                raise InputError(f"{key} is both set and in the grid; keep one")
            role = self.fields[key][0]
            self.parts[role] |= {label: self._set(key, part, value) for label, part in self._takers(key).items()}

        self.values = {key: self._values(key, values) for key, values in axes.items()}
        if (size := math.prod(map(len, self.values.values()))) > MAX_SETTINGS:
            raise InputError(f"the grid has {size:,} settings; the limit is {MAX_SETTINGS:,}")
        if framework is not None or any(key.startswith("framework") for key in (*axes, *fixed)):
            self._require_hierarchy()

    def _require_hierarchy(self) -> None:
        learners = self.parts["learner"].values()
        if all(learner.depth == 1 for learner in learners):
            reasons = " and ".join(learner.label() + learner.why_no_framework for learner in learners)
            raise InputError(f"a framework says how subtasks are interrupted, and {reasons}; leave it out")

    def _takers(self, key: str) -> dict[str, Any]:
        role, name = self.fields[key]
        takers = {label: part for label, part in self.parts[role].items() if _takes(role, part, name)}
        if not takers:
            raise InputError(f"{key} applies only to a staged framework, such as psif-2s")
        return takers

    def _set(self, key: str, part: Any, value: Any) -> Any:
        return part.replace(**{self.fields[key][1]: value})

    def _values(self, key: str, values: Any) -> dict[Any, Any]:
        """An axis's values by label."""
        if key in _ROLES:
            return self.parts[key]
        if key in _RESERVED:
            raise InputError(f"{key} cannot be a grid key, because results use that name; rename the setting")
        part, labelled = next(iter(self._takers(key).values())), dict[Any, Any]()
        for value in _as_list(key, values):
            label = _label(_get(self._set(key, part, value), self.fields[key][1]))
            if label in labelled and callable(value) and value is not labelled[label]:
                label += f"-{digest(sources(value).own)}"  # such as two lambdas
            if label in labelled:
                raise InputError(f"the grid lists {key} = {label} twice; keep one")
            labelled[label] = value
        return labelled

    def base(self) -> dict[str, dict[str, Any]]:
        """What every later call on the same run folder must agree with."""
        base = {role: {label: describe(part) for label, part in parts.items()} for role, parts in self.parts.items()}
        for role, name in (self.fields[key] for key in self.values if key not in _ROLES):
            for description in base[role].values():
                description["settings"].pop(name, None)
                description.pop("params", None)
        return base

    def points(self, protocol: ExperimentProtocol) -> list[Point]:
        """With the defaults that depend on the spaces, or on the budget, filled in."""
        built: dict[Any, Any] = {}  # so that points share their learners and environments

        def build(role: str, labels: dict[str, Any], ignored: list[str]) -> Any:
            part = self.parts[role][labels.get(role, "")]
            keys = [key for key in labels if key in self.fields and self.fields[key][0] == role]
            ignored += [key for key in keys if not _takes(role, part, self.fields[key][1])]
            identity = (role, labels.get(role), *(labels[key] for key in keys))
            if identity not in built:
                changes = {self.fields[key][1]: self.values[key][labels[key]] for key in keys if key not in ignored}
                built[identity] = part.replace(**changes) if changes else part
            return built[identity]

        points, flat, identified = [], Framework(), Identified()
        spaces, staged = functools.cache(Spaces.of), functools.cache(with_stage_length)
        for combination in itertools.product(*self.values.values()):
            labels, ignored = dict(zip(self.values, combination, strict=True)), list[str]()
            learner, env_spec, framework = (build(role, labels, ignored) for role in _ROLES)
            if learner.depth == 1:
                framework = flat
                ignored += [key for key in labels if key.startswith("framework") and key not in ignored]
            if (key := (id(learner), spaces(env_spec))) not in built:
                built[key] = learner.resolved(spaces(env_spec))
            learner = built[key]
            framework = staged(framework, learner.depth, learner.num_envs * learner.unroll, protocol)
            points.append(Point(labels, Job(learner, env_spec, framework, identified), ignored))
        return points
