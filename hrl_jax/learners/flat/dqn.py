"""Deep Q-networks (Mnih et al. 2015), with Stable-Baselines3's semantics: a Huber loss and a plain maximum."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from hrl_jax.core.settings import setting
from hrl_jax.learners.base import Context, Decision, Spaces, Transition
from hrl_jax.learners.off_policy import Critic, OffPolicy, Remembered
from hrl_jax.learners.policies import epsilon_greedy
from hrl_jax.parts.networks import MLP, batched_index, features


class DQN(OffPolicy):
    """Deep Q-learning, for discrete actions."""

    deployed_epsilon: float = setting(0.05, low=0, high=1)  # in a deterministic world, 0 can loop for ever

    def _network(self, spaces: Spaces) -> MLP:
        return MLP(self.hidden, self.discrete_size(spaces, "action"), "relu")

    def values(self, params: Any, observation: Any, spaces: Spaces) -> Any:
        return self._network(spaces).apply(params, features(spaces, observation))

    def init(self, key: jax.Array, spaces: Spaces) -> Critic:
        return self.new_critic(self._network(spaces).create(key, spaces), spaces, jnp.int32(0))

    def deployed(self, state: Critic) -> Critic:
        return state.deployed()

    def act(self, state: Critic, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        epsilon = self.exploration(state, context) if context.exploring else self.deployed_epsilon
        return Decision(epsilon_greedy(key, self.values(state.online.params, observation, context.spaces), epsilon))

    def update(self, state: Critic, batch: Transition, key: jax.Array, context: Context) -> tuple[Critic, jax.Array]:
        def loss(params: Any, target_params: Any, sample: Remembered) -> jax.Array:
            ahead = self.values(target_params, sample.next_observation, context.spaces).max(-1)
            target = sample.reward + self.discount * ~sample.terminated * ahead
            return optax.huber_loss(
                batched_index(self.values(params, sample.observation, context.spaces), sample.choice), target
            ).mean()

        return self.train_critic(state, batch, batch.action, key, loss)
