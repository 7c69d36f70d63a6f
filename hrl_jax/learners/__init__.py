"""The mathematics of each learner, and the protocol that the runner asks of them."""

from hrl_jax.learners.base import LEARNERS, Context, Decision, Learner, Spaces, Transition, only_frame
from hrl_jax.learners.deep import DeepLearner, EncodingLearner
from hrl_jax.learners.flat.continuous import SAC, TD3
from hrl_jax.learners.flat.dqn import DQN
from hrl_jax.learners.flat.on_policy import A2C, PPO
from hrl_jax.learners.flat.pqn import PQN
from hrl_jax.learners.flat.tabular import ActorCritic, QLearning, Random
from hrl_jax.learners.goals.feudal import FeUdal
from hrl_jax.learners.goals.graph_planner import GraphPlanner
from hrl_jax.learners.goals.hac import HAC
from hrl_jax.learners.goals.hiro import HIRO
from hrl_jax.learners.graph.subtask_graph import SubtaskGraph
from hrl_jax.learners.options.deep_option_critic import DeepOptionCritic
from hrl_jax.learners.options.option_critic import OptionCritic
from hrl_jax.learners.options.proximal_option_critic import ProximalOptionCritic
from hrl_jax.learners.options.skill_chaining import SkillChaining
from hrl_jax.learners.options.tree_q import TreeQ
from hrl_jax.learners.presets import PRESETS

__all__ = [
    "A2C",
    "DQN",
    "HAC",
    "HIRO",
    "LEARNERS",
    "PPO",
    "PQN",
    "PRESETS",
    "SAC",
    "TD3",
    "ActorCritic",
    "Context",
    "Decision",
    "DeepLearner",
    "DeepOptionCritic",
    "EncodingLearner",
    "FeUdal",
    "GraphPlanner",
    "Learner",
    "OptionCritic",
    "ProximalOptionCritic",
    "QLearning",
    "Random",
    "SkillChaining",
    "Spaces",
    "SubtaskGraph",
    "Transition",
    "TreeQ",
    "only_frame",
]
