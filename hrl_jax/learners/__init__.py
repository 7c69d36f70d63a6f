"""The mathematics of each learner, and the protocol that the runner asks of them."""

from hrl_jax.learners.flat import ActorCritic, QLearning, Random
from hrl_jax.learners.option_critic import OptionCritic
from hrl_jax.learners.protocol import LEARNERS, Context, Decision, Learner, Spaces, Transition, only_frame
from hrl_jax.learners.tree_q import TreeQ

__all__ = [
    "LEARNERS",
    "ActorCritic",
    "Context",
    "Decision",
    "Learner",
    "OptionCritic",
    "QLearning",
    "Random",
    "Spaces",
    "Transition",
    "TreeQ",
    "only_frame",
]
