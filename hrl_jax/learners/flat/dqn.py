"""Deep Q-networks."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from hrl_jax.core.settings import added, setting
from hrl_jax.learners.base import Context, Decision, Spaces, Transition
from hrl_jax.learners.exploration import Repeat, epsilon_z_greedy, optional_zeta
from hrl_jax.learners.off_policy import Critic, OffPolicy
from hrl_jax.parts.arrays import batched_index
from hrl_jax.parts.models import Model
from hrl_jax.parts.optimizers import Metrics
from hrl_jax.parts.replay import Frame


class DQN(OffPolicy):
    """Deep Q-learning (Mnih et al. 2015), for discrete actions, with Stable-Baselines3's Huber loss.

    Periods are counted in frames, over all environments. Any float can be a `Linear`, or a function of the frames.

    Args:
        hidden: the layers of the default network: short for `network=MLP(hidden=...)`.
        network: an `MLP` or `Conv` of `hrl.networks`, or a flax module from one observation to a vector.
        optimizer: a function from the learning rate to an optax transformation. Adam by default.
        normalize: whether observations are scaled by their running statistics: all, none, or with "auto" the numbers
            of an awkward size. That is the default, except for a flax module.
        num_envs, unroll: the environments, and the frames of each, between updates.
        discount: γ.
        learning_rate: the optimiser's.
        max_grad_norm: gradients are scaled down to this norm.
        capacity: the frames that replay holds.
        batch_size, gradient_steps: the frames in a gradient step, and the steps in an update.
        learning_starts: the frames of random play before the first step.
        target_period: the frames between copies to the target network.
        initial_epsilon, epsilon, exploration_fraction: the share of random actions falls from the first to the
            second, over this share of the budget.
        deployed_epsilon: that share once deployed. In a deterministic world, 0 can loop for ever.
        n_step: the rewards in a target, before it bootstraps.
        double: the online network picks the next action, and the target network values it (van Hasselt et al. 2016).
        zeta: for εz-greedy: a random action lasts n frames with a probability in proportion to n^−zeta. 2 is usual.
        bonus: a reward for exploring, of `hrl.bonuses`.
    """

    deployed_epsilon: float = setting(0.05, low=0, high=1)
    double: bool = added(setting(False))
    zeta: float | None = optional_zeta()

    def _model(self, spaces: Spaces) -> Model:
        return Model(self.torso, spaces.encoder, {"values": (self.discrete_size(spaces, "action"),)})

    def values(self, params: Any, observation: Any, spaces: Spaces, normalizer: Any = None) -> jax.Array:
        """Q [..., actions] with the weights `params`, for an `observation` of `spaces` and the state's `normalizer`."""
        model = self._model(spaces)
        return model(params, model.features(observation, normalizer))["values"]

    def init(self, key: jax.Array, spaces: Spaces) -> Any:
        return self._new_critic(self._model(spaces).init(key), spaces, jnp.int32(0))

    def deployed(self, state: Any) -> Any:
        return state.deployed()

    def starting_from(self, state: Any, agent: Any) -> Any:
        return state.starting_from(agent)

    def init_memory(self, spaces: Spaces) -> Any:
        return Repeat.none() if self.zeta else ()

    def act(self, state: Any, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        epsilon, zeta = (self._exploration(context), self.zeta) if context.exploring else (self.deployed_epsilon, None)
        values = self.values(state.online.params, observation, context.spaces, state.online.normalizer)
        return Decision(*epsilon_z_greedy(key, values, epsilon, zeta, memory))

    def update(self, state: Any, batch: Transition, key: jax.Array, context: Context) -> tuple[Any, Metrics]:
        return self._learn(state, batch, key, context)

    def _learn(
        self, state: Critic, batch: Transition, key: jax.Array, context: Context, learning: Any = True
    ) -> tuple[Critic, Metrics]:
        def loss(params: Any, critic: Critic, sample: Frame) -> tuple[jax.Array, Metrics]:
            (frames, discount), given = self._folded(sample), (context.spaces, critic.online.normalizer)
            ahead = self.values(critic.target, frames.next_observation, *given)
            if self.double:
                ahead = batched_index(ahead, self.values(params, frames.next_observation, *given).argmax(-1))
            target = frames.reward + discount * ~frames.terminated * (ahead if self.double else ahead.max(-1))
            value = batched_index(self.values(params, frames.observation, *given), frames.choice)
            return optax.huber_loss(value, target).mean(), {"value": value.mean()}

        return self._train_critic(state, batch, batch.action, key, context, loss, learning)
