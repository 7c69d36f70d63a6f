"""Multi-step returns."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.learners.base import Transition


def advantages(
    batch: Transition, values: jax.Array, next_values: jax.Array, discount: Any, gae_lambda: Any
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al. 2016), [unroll, num_envs].

    `next_values` are those of the true next observations, which a truncated episode bootstraps from.
    """
    chex.assert_equal_shape([batch.reward, values, next_values])
    errors = jnp.where(batch.valid, batch.reward + discount * jnp.where(batch.terminated, 0, next_values) - values, 0)
    decays = discount * gae_lambda * ~(batch.terminated | batch.truncated)

    def earlier(later: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = frame[0] + frame[1] * later
        return advantage, advantage

    return lax.scan(earlier, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]
