"""Hierarchical reinforcement learning on JAX, thousands of seeds at a time."""

import importlib
from typing import TYPE_CHECKING, Any

# Names are imported when first used, so that `hrl-jax --help` does not wait for JAX.
_HOMES = {
    "analysis.runs": ("Runs", "load"),
    "core.errors": ("InputError", "StorageError"),
    "core.settings": ("setting",),
    "hierarchy": ("Below", "Framework", "Mode"),
    "learners": ("ActorCritic", "Learner", "OptionCritic", "QLearning", "Random", "TreeQ"),
    "sweeps.redeploy": ("evaluate",),
    "sweeps.sweep": ("sweep",),
    "training.agent": ("Agent",),
}
_PACKAGES = ("analysis", "envs", "exact", "hierarchy", "learners")
__all__ = [*_PACKAGES, *(name for names in _HOMES.values() for name in names)]  # noqa: PLE0604

if TYPE_CHECKING:
    from hrl_jax import analysis as analysis
    from hrl_jax import envs as envs
    from hrl_jax import exact as exact
    from hrl_jax import hierarchy as hierarchy
    from hrl_jax import learners as learners
    from hrl_jax.analysis.runs import Runs as Runs
    from hrl_jax.analysis.runs import load as load
    from hrl_jax.core.errors import InputError as InputError
    from hrl_jax.core.errors import StorageError as StorageError
    from hrl_jax.core.settings import setting as setting
    from hrl_jax.hierarchy import Below as Below
    from hrl_jax.hierarchy import Framework as Framework
    from hrl_jax.hierarchy import Mode as Mode
    from hrl_jax.learners import ActorCritic as ActorCritic
    from hrl_jax.learners import Learner as Learner
    from hrl_jax.learners import OptionCritic as OptionCritic
    from hrl_jax.learners import QLearning as QLearning
    from hrl_jax.learners import Random as Random
    from hrl_jax.learners import TreeQ as TreeQ
    from hrl_jax.sweeps.redeploy import evaluate as evaluate
    from hrl_jax.sweeps.sweep import sweep as sweep
    from hrl_jax.training.agent import Agent as Agent


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("hrl-jax")
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
