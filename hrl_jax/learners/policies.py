"""Ways to choose from a row of values, shared by the tabular learners."""

from typing import Any

import jax
import jax.numpy as jnp

from hrl_jax.core.tables import best, scale_to_index, softmax, total
from hrl_jax.exact import Execution


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: Any) -> jax.Array:
    """With `key`, a uniform index with probability `epsilon`, and otherwise that of the first of the best `values`."""
    draw = jax.random.uniform(key, dtype=jnp.float32)
    return jnp.where(draw < epsilon, scale_to_index(draw / epsilon, len(values)), best(values)[0])


def boltzmann(preferences: jax.Array, temperature: Any) -> jax.Array:
    return softmax(preferences / temperature)


def first_best(values: jax.Array) -> jax.Array:
    """The greedy policy for every row, as probabilities."""
    return jax.nn.one_hot(best(jnp.moveaxis(values, -1, 0))[0], values.shape[-1], dtype=jnp.float32)


def deployed_softmax(preferences: jax.Array, temperature: Any, greedy: bool) -> jax.Array:
    """The probabilities that a softmax policy is deployed with, for every row."""
    if greedy:
        return first_best(preferences)
    return jnp.moveaxis(boltzmann(jnp.moveaxis(preferences, -1, 0), temperature), 0, -1)


def option_execution(
    values: jax.Array, policies: jax.Array, termination_logits: jax.Array, ranks: jax.Array
) -> Execution:
    """From tables of options' values, policies and termination logits, and of what their choice maximises."""
    chosen = first_best(ranks)
    return Execution(
        policies=(chosen[..., None], policies),
        terminations=(jax.nn.sigmoid(termination_logits)[..., None],),
        values=((chosen * values).sum(1)[:, None, None], values[..., None]),
    )


def surprise(probabilities: jax.Array, action: jax.Array) -> jax.Array:
    """−log π(action), whose mean over frames is the entropy, for the cost of one logarithm."""
    return -jnp.log(total(jnp.where(jnp.arange(len(probabilities)) == action, probabilities, 0)) + 1e-30)


def policy_gradient(probabilities: jax.Array, action: jax.Array) -> jax.Array:
    """∂ log π(action) / ∂ preferences of a softmax, times its temperature."""
    return (jnp.arange(len(probabilities)) == action) - probabilities
