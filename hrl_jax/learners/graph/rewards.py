"""What the task's rewards say of the graph: which are more than ordinary, and whether planning earns them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_RATE = 0.05  # of the running means
_LEAST_UNEXPLAINED = 0.01  # so that one such reward counts until about thirty others have had effects


class Rewards(NamedTuple):
    """Running statistics of the rewards.

    Attributes:
        ordinary, lead: the reward of most frames, by Boyer and Moore's majority vote, and the votes that it leads by.
        unexplained: the share of the latest other rewards that came with no effect.
        returns: [2] the mean of the latest episodes that followed the plan, and of those left to the task's option.
        so_far: [env] the return of each episode in progress.
    """

    ordinary: jax.Array
    lead: jax.Array
    unexplained: jax.Array
    returns: jax.Array
    so_far: Any = None

    @classmethod
    def start(cls, num_envs: int) -> "Rewards":
        zero = jnp.float32(0)
        return cls(zero, jnp.int32(0), zero, jnp.full(2, -jnp.inf, jnp.float32), jnp.zeros(num_envs, jnp.float32))

    @property
    def beyond_effects(self) -> jax.Array:
        """Whether there are rewards that only the task's own option can learn about."""
        return self.unexplained > _LEAST_UNEXPLAINED

    @property
    def planning_pays(self) -> jax.Array:
        return self.returns[0] >= self.returns[1]

    def observe(self, frame: Any, explained: jax.Array, discount: Any) -> tuple["Rewards", jax.Array]:
        """With one frame of each environment. Also returns its gains [env]: what it paid beyond an ordinary one.

        Args:
            frame: a `Transition`.
            explained: [env] whether it had an effect.
            discount: the task's. Where every frame costs, to end an episode gains all the costs that would follow.
        """
        reward, valid = frame.reward, frame.valid
        lead = self.lead + jnp.where(valid, jnp.where(reward == self.ordinary, 1, -1), 0).sum(dtype=jnp.int32)
        ordinary = jnp.where(lead < 0, reward[0], self.ordinary)
        gain = valid * (reward - ordinary * (1 + frame.terminated * discount / jnp.maximum(1 - discount, 1e-3)))
        rare = (gain != 0).sum()
        share = ((gain != 0) & ~explained).sum() / jnp.maximum(rare, 1)
        unexplained = self.unexplained + (1 - (1 - _RATE) ** rare) * (share - self.unexplained)
        return self._replace(ordinary=ordinary, lead=jnp.clip(lead, 0, 2**30), unexplained=unexplained), gain

    def with_returns(self, frame: Any, kinds: jax.Array) -> "Rewards":
        """With a `frame` of each environment. `kinds` [env, 2] says whether its episode counts as either kind."""
        totals, ended = self.so_far + frame.valid * frame.reward, frame.valid & (frame.terminated | frame.truncated)
        count = (counted := kinds & ended[:, None]).sum(0)
        mean = (counted * totals[:, None]).sum(0) / jnp.maximum(count, 1)
        moved = self.returns + (1 - (1 - _RATE) ** count) * (mean - self.returns)
        returns = jnp.where(count > 0, jnp.where(jnp.isfinite(self.returns), moved, mean), self.returns)
        return self._replace(returns=returns, so_far=jnp.where(ended, 0, totals))
