"""Ways to choose from a row of values, shared by the tabular learners."""

from typing import Any

import jax
import jax.numpy as jnp

from hrl_jax.core.tables import best, sample, scale_to_index, softmax


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: Any) -> jax.Array:
    """A uniform index with probability `epsilon`, and otherwise the first of the best."""
    draw = jax.random.uniform(key, dtype=jnp.float32)
    return jnp.where(draw < epsilon, scale_to_index(draw / epsilon, len(values)), best(values)[0])


def boltzmann(preferences: jax.Array, temperature: Any) -> jax.Array:
    return softmax(preferences / temperature)


def softmax_action(key: jax.Array, preferences: jax.Array, temperature: Any, greedy: bool) -> jax.Array:
    return best(preferences)[0] if greedy else sample(key, boltzmann(preferences, temperature))


def policy_gradient(preferences: jax.Array, temperature: Any, action: jax.Array) -> jax.Array:
    """∂ log π(action) / ∂ preferences, times the temperature."""
    return (jnp.arange(len(preferences)) == action) - boltzmann(preferences, temperature)
