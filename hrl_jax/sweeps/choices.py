"""The learners, environments, frameworks and seeds that a user names."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.rebuild import NotStored
from hrl_jax.core.settings import INT32_MAX, as_number
from hrl_jax.envs.registry import as_spec
from hrl_jax.envs.spec import EnvSpec
from hrl_jax.hierarchy import as_framework
from hrl_jax.learners import LEARNERS, PRESETS, Learner

MAX_SETTINGS = 100_000
MAX_RUNS = 100_000_000


def _learner_name(text: str) -> str:
    return match_name(text, [*LEARNERS, *PRESETS], "learner")


def as_learner(learner: Any) -> Learner:
    if isinstance(learner, str):
        name = _learner_name(learner)
        return PRESETS[name] if name in PRESETS else LEARNERS[name]()
    if isinstance(learner, type):
        raise InputError(f"learner must be an instance: write {learner.__name__}()")
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a Learner or a name such as 'option-critic', not {learner!r:.100}")
    for name in (name for name in learner.names() if isinstance(getattr(learner, name), NotStored)):
        raise InputError(f"this learner came from a run folder, which holds no code; give it its {name} again")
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


ROLES: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], str]]] = {
    "learner": (as_learner, lambda given, learner: _learner_name(given) if isinstance(given, str) else learner.label()),
    "env": (as_spec, _env_label),
    "framework": (as_framework, lambda _, framework: framework.label),
}


def as_list(key: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"the grid needs a list of values for {key}, such as [{values!r}]")
    listed = list(itertools.islice(values, MAX_SETTINGS + 1))
    if not listed:
        raise InputError(f"the grid has no values for {key}")
    return listed


def by_label(role: str, choices: Any) -> dict[str, Any]:
    convert, label = ROLES[role]
    if isinstance(choices, Mapping) and choices:
        return {str(name): convert(choice) for name, choice in choices.items()}
    labelled: dict[str, Any] = {}
    for choice in as_list(role, choices):
        name = label(choice, value := convert(choice))
        if name in labelled:
            raise InputError(f"the {role} {name!r} is listed twice; drop one, or name them in a dictionary")
        labelled[name] = value
    return labelled
