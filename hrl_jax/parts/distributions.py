"""A policy's distribution over actions: categorical, or Gaussian for a continuous action space."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments import spaces as gymnax_spaces

from hrl_jax.core.errors import InputError
from hrl_jax.core.tables import best, sample, softmax
from hrl_jax.envs.actions import ActionRange
from hrl_jax.parts.networks import batched_index


class Categorical(NamedTuple):
    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return sample(key, softmax(self.logits))

    def mode(self) -> jax.Array:
        return best(self.logits)[0]

    def log_prob(self, action: jax.Array) -> jax.Array:
        return batched_index(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> jax.Array:
        logs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(logs) * logs).sum(-1)


class Gaussian(NamedTuple):
    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape, jnp.float32)

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(action, self.mean, jnp.exp(self.log_std)).sum(-1)

    def entropy(self) -> jax.Array:
        return jnp.broadcast_to(self.log_std + math.log(2 * math.pi * math.e) / 2, self.mean.shape).sum(-1)


def is_continuous(space: Any) -> bool:
    if not isinstance(space, gymnax_spaces.Discrete | gymnax_spaces.Box):
        raise InputError(f"a policy needs a Discrete or Box action space, and not a {type(space).__name__}")
    return isinstance(space, gymnax_spaces.Box)


def action_size(space: Any) -> int:
    return math.prod(space.shape) if is_continuous(space) else int(space.n)


def for_env(space: Any, action: jax.Array, fitted: bool = True) -> jax.Array:
    """A sampled action as the environment takes it. Learning uses the one that was not clipped.

    A continuous action is in the units of `ActionRange` if `fitted`, and else in the environment's own.
    """
    if not is_continuous(space):
        return action
    action = action.reshape(space.shape)
    return ActionRange.of(space).action(action) if fitted else jnp.clip(action, space.low, space.high)
