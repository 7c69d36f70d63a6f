"""Option-critic with networks (Bacon, Harb and Precup 2017), and this library's extension of PSIF to it.

The critic learns from replay. The policies and terminations learn from the newest frames only. As in the
tabular learner there are two critics, here two heads: the root's and the options'.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnax.environments.spaces import Discrete
from jax import lax

from hrl_jax import hierarchy
from hrl_jax.core.random import split
from hrl_jax.core.settings import extra, setting
from hrl_jax.core.tables import best
from hrl_jax.exact import Execution
from hrl_jax.learners.base import MAX_BATCH, Context, Decision, Spaces, Transition
from hrl_jax.learners.off_policy import Critic, OffPolicy, Remembered
from hrl_jax.learners.options.targets import Arrival, deliberated, option_target, termination_gradient
from hrl_jax.learners.policies import deployed_softmax, epsilon_greedy, option_execution
from hrl_jax.parts.distributions import Categorical
from hrl_jax.parts.networks import MLP, batched_index, features, masked_mean
from hrl_jax.parts.optimizers import TrainState, clipped


class OptionNetworks(NamedTuple):
    critic: Critic
    options: TrainState  # every option's policy and termination


class DeepOptionCritic(OffPolicy):
    """Deep option-critic, for discrete actions. `epsilon` is of the choice among options."""

    depth: ClassVar[int] = 2
    has_values: ClassVar[bool] = True

    num_options: int = setting(4, low=1, high=1024)
    unroll: int = setting(4, low=1, high=MAX_BATCH)
    learning_rate: float = setting(3e-4, low=0)  # of the critic
    target_period: int = setting(500, low=1, traced=True)
    policy_rate: float = setting(3e-4, low=0)  # of the policies and terminations
    entropy_weight: float = setting(3e-3, low=0)
    margin: float = 0.0  # ξ: how much better another option must be before ending pays
    greedy: bool = False  # deploy the likeliest action, which in a deterministic world can loop for ever
    deliberation_cost: float | None = extra(low=0)

    def _critic(self) -> MLP:
        return MLP(self.hidden, 2 * self.num_options, "relu")

    def _options(self, spaces: Spaces) -> MLP:
        return MLP(self.hidden, self.num_options * (self.discrete_size(spaces, "action") + 1), "tanh", gain=0.01)

    def _policy_optimiser(self) -> optax.GradientTransformation:
        return clipped(self.max_grad_norm, optax.adam(self.policy_rate))

    def values(self, params: Any, observation: Any, spaces: Spaces) -> list[jax.Array]:
        """V_hi and V_lo, each [..., options]."""
        outputs: Any = self._critic().apply(params, features(spaces, observation))
        return jnp.split(outputs, 2, -1)

    def logits(self, params: Any, observation: Any, spaces: Spaces) -> tuple[jax.Array, jax.Array]:
        """Of the policies [..., options, actions], and of the terminations [..., options]."""
        outputs: Any = self._options(spaces).apply(params, features(spaces, observation))
        by_option = outputs.reshape(*outputs.shape[:-1], self.num_options, -1)
        return by_option[..., :-1], by_option[..., -1]

    def init(self, key: jax.Array, spaces: Spaces) -> OptionNetworks:
        critic_key, options_key = split(key)
        options = TrainState.start(self._options(spaces).create(options_key, spaces), self._policy_optimiser())
        critic = self.new_critic(self._critic().create(critic_key, spaces), spaces, jnp.int32(0))
        return OptionNetworks(critic, options)

    def deployed(self, state: OptionNetworks) -> OptionNetworks:
        return OptionNetworks(state.critic.deployed(), TrainState(state.options.params))

    def init_memory(self, spaces: Spaces) -> hierarchy.Running:
        return hierarchy.start(jnp.int32(0))

    def act(
        self, state: OptionNetworks, memory: hierarchy.Running, observation: Any, key: jax.Array, context: Context
    ) -> Decision:
        high, _ = self.values(state.critic.online.params, observation, context.spaces)
        policies, stops = self.logits(state.options.params, observation, context.spaces)

        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            if level == 0:
                return (
                    epsilon_greedy(key, high, self.exploration(state.critic, context))
                    if context.exploring
                    else best(high)[0]
                )
            policy = Categorical(batched_index(policies, *above.choices))
            return policy.mode() if self.greedy and not context.exploring else policy.sample(key)

        (running,) = memory.choices
        beta, guide = jax.nn.sigmoid(batched_index(stops, running)), [best(high)[1], batched_index(high, running)]
        step = hierarchy.step(key, memory, context.masks, [beta], choose, guide)
        return Decision(step.action, step.running, step.running.choices[0], {"switches": step.switched})

    def execution(self, state: OptionNetworks, spaces: Spaces) -> Execution | None:
        if not isinstance(spaces.observation, Discrete):
            return None
        states = jnp.arange(spaces.observation.n)
        high, _ = self.values(state.critic.online.params, states, spaces)
        policies, stops = self.logits(state.options.params, states, spaces)
        return option_execution(high, deployed_softmax(policies, 1.0, self.greedy), stops, high)

    def _arrivals(self, params: Any, frames: Remembered, spaces: Spaces) -> list[Arrival]:
        """The root's, and the options'. Both leave for the option that the root prefers."""
        high, low = self.values(params, frames.next_observation, spaces)
        root, own = (
            Arrival(batched_index(values, high.argmax(-1)), batched_index(values, frames.choice))
            for values in (high, low)
        )
        return [root, Arrival(*deliberated(own, self.deliberation_cost))]

    def _beta(self, params: Any, frames: Remembered, spaces: Spaces) -> jax.Array:
        return jax.nn.sigmoid(batched_index(self.logits(params, frames.next_observation, spaces)[1], frames.choice))

    def _target(self, frames: Remembered, masks: hierarchy.Masks, beta: jax.Array, values: Arrival) -> jax.Array:
        return option_target(frames.reward, self.discount * ~frames.terminated, masks, beta, values)

    def critic_loss(
        self, params: Any, target_params: Any, options: Any, sample: Remembered, context: Context
    ) -> jax.Array:
        beta, arrivals = (
            self._beta(options, sample, context.spaces),
            self._arrivals(target_params, sample, context.spaces),
        )
        high, low = (
            optax.huber_loss(batched_index(values, sample.choice), self._target(sample, masks, beta, arrival)).mean()
            for values, masks, arrival in zip(
                self.values(params, sample.observation, context.spaces), context.targets, arrivals, strict=True
            )
        )
        return high + low * ~context.frozen[0]

    def option_loss(self, params: Any, critic: Any, batch: Transition, context: Context) -> jax.Array:
        spaces = context.spaces
        frames = Remembered(batch.observation, batch.extras, batch.reward, batch.next_observation, batch.terminated)
        policy = Categorical(batched_index(self.logits(params, frames.observation, spaces)[0], frames.choice))
        stop = batched_index(self.logits(params, frames.next_observation, spaces)[1], frames.choice)
        beta, arrival = lax.stop_gradient(jax.nn.sigmoid(stop)), self._arrivals(critic, frames, spaces)[1]
        baseline = batched_index(self.values(critic, frames.observation, spaces)[1], frames.choice)
        advantage = self._target(frames, context.targets[1], beta, arrival) - baseline
        ending = termination_gradient(beta, arrival._replace(leave=arrival.leave - self.margin)) * ~frames.terminated
        gains = policy.log_prob(batch.action) * advantage + self.entropy_weight * policy.entropy() + stop * ending
        return -masked_mean(gains, batch.valid)

    def update(
        self, state: OptionNetworks, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[OptionNetworks, jax.Array]:
        def critic_loss(params: Any, target_params: Any, sample: Remembered) -> jax.Array:
            return self.critic_loss(params, target_params, state.options.params, sample, context)

        critic, value_loss = self.train_critic(state.critic, batch, batch.extras, key, critic_loss)
        learning = batch.valid.any() & ~context.frozen[0] & (critic.frames > self.learning_starts)
        options, option_loss = state.options.descend(
            self._policy_optimiser(),
            lambda params: self.option_loss(params, critic.online.params, batch, context),
            learning,
        )
        return OptionNetworks(critic, options), value_loss + option_loss
