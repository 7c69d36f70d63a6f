"""The mathematics of each learner, and the protocol that the runner asks of them."""

from hrl_jax.learners.deep_option_critic import DeepOptionCritic
from hrl_jax.learners.dqn import DQN
from hrl_jax.learners.feudal import FeUdal
from hrl_jax.learners.flat import ActorCritic, QLearning, Random
from hrl_jax.learners.hac import HAC
from hrl_jax.learners.on_policy import A2C, PPO
from hrl_jax.learners.option_critic import OptionCritic
from hrl_jax.learners.presets import PRESETS
from hrl_jax.learners.protocol import LEARNERS, Context, Decision, Learner, Spaces, Transition, only_frame
from hrl_jax.learners.proximal_option_critic import ProximalOptionCritic
from hrl_jax.learners.skill_chaining import SkillChaining
from hrl_jax.learners.tree_q import TreeQ

__all__ = [
    "A2C",
    "DQN",
    "HAC",
    "LEARNERS",
    "PPO",
    "PRESETS",
    "ActorCritic",
    "Context",
    "Decision",
    "DeepOptionCritic",
    "FeUdal",
    "Learner",
    "OptionCritic",
    "ProximalOptionCritic",
    "QLearning",
    "Random",
    "SkillChaining",
    "Spaces",
    "Transition",
    "TreeQ",
    "only_frame",
]
