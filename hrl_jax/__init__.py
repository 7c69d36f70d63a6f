"""Hierarchical reinforcement learning on JAX, thousands of seeds at a time."""

from typing import TYPE_CHECKING

from hrl_jax.core.lazy import lazy_names

__version__ = "0.3.0"

if TYPE_CHECKING:
    from hrl_jax import analysis as analysis
    from hrl_jax import bonuses as bonuses
    from hrl_jax import envs as envs
    from hrl_jax import exact as exact
    from hrl_jax import hierarchy as hierarchy
    from hrl_jax import learners as learners
    from hrl_jax import networks as networks
    from hrl_jax import parts as parts
    from hrl_jax.analysis.runs import Runs as Runs
    from hrl_jax.analysis.runs import load as load
    from hrl_jax.core.errors import InputError as InputError
    from hrl_jax.core.errors import StorageError as StorageError
    from hrl_jax.core.settings import setting as setting
    from hrl_jax.core.stored import stored_as as stored_as
    from hrl_jax.hierarchy import Below as Below
    from hrl_jax.hierarchy import Framework as Framework
    from hrl_jax.hierarchy import Mode as Mode
    from hrl_jax.hierarchy import Phase as Phase
    from hrl_jax.learners import A2C as A2C
    from hrl_jax.learners import DQN as DQN
    from hrl_jax.learners import HAC as HAC
    from hrl_jax.learners import HIRO as HIRO
    from hrl_jax.learners import PPO as PPO
    from hrl_jax.learners import PQN as PQN
    from hrl_jax.learners import SAC as SAC
    from hrl_jax.learners import TD3 as TD3
    from hrl_jax.learners import ActorCritic as ActorCritic
    from hrl_jax.learners import DeepOptionCritic as DeepOptionCritic
    from hrl_jax.learners import FeUdal as FeUdal
    from hrl_jax.learners import GraphPlanner as GraphPlanner
    from hrl_jax.learners import Learner as Learner
    from hrl_jax.learners import OptionCritic as OptionCritic
    from hrl_jax.learners import ProximalOptionCritic as ProximalOptionCritic
    from hrl_jax.learners import QLearning as QLearning
    from hrl_jax.learners import Random as Random
    from hrl_jax.learners import SkillChaining as SkillChaining
    from hrl_jax.learners import SubtaskGraph as SubtaskGraph
    from hrl_jax.learners import TreeQ as TreeQ
    from hrl_jax.parts.schedules import Linear as Linear
    from hrl_jax.parts.schedules import Part as Part
    from hrl_jax.sweeps.experiment import read_experiment as read_experiment
    from hrl_jax.sweeps.redeploy import evaluate as evaluate
    from hrl_jax.sweeps.sampling import sample as sample
    from hrl_jax.sweeps.sweep import sweep as sweep
    from hrl_jax.training.agent import Agent as Agent

# So that `hrl-jax --help` does not wait for JAX.
__getattr__, __all__ = lazy_names(
    __name__,
    {
        "analysis.runs": ("Runs", "load"),
        "core.errors": ("InputError", "StorageError"),
        "core.settings": ("setting",),
        "hierarchy": ("Below", "Framework", "Mode", "Phase"),
        "core.stored": ("stored_as",),
        "parts.schedules": ("Linear", "Part"),
        "sweeps.sampling": ("sample",),
        "learners": (
            "A2C",
            "DQN",
            "HAC",
            "HIRO",
            "GraphPlanner",
            "PPO",
            "PQN",
            "SAC",
            "TD3",
            "ActorCritic",
            "DeepOptionCritic",
            "FeUdal",
            "Learner",
            "OptionCritic",
            "ProximalOptionCritic",
            "QLearning",
            "Random",
            "SkillChaining",
            "SubtaskGraph",
            "TreeQ",
        ),
        "sweeps.experiment": ("read_experiment",),
        "sweeps.redeploy": ("evaluate",),
        "sweeps.sweep": ("sweep",),
        "training.agent": ("Agent",),
    },
)
