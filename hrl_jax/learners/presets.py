"""Learners with settings that a search found, by name."""

from hrl_jax.learners.base import Learner
from hrl_jax.learners.options.proximal_option_critic import ProximalOptionCritic

PRESETS: dict[str, Learner] = {
    # The most sample-efficient hierarchy on get-gem in scripts/studies/search.py, which ran it under psif-1s.
    "crafter": ProximalOptionCritic(
        learning_rate=2e-3,
        entropy_weight=0.1,
        gae_lambda=0.9,
        deliberation_cost=0.03,
        root_entropy_weight=0.3,
        unroll=32,
    ),
}
