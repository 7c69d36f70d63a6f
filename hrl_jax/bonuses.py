"""What a learner's `bonus` can be: rewards for exploring, which no reported return includes."""

from hrl_jax.parts.bonuses import RND, Bonus, Count, Rises

__all__ = ["RND", "Bonus", "Count", "Rises"]
