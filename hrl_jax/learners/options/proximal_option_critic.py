"""Proximal option-critic (Klissarov et al. 2017): PPO within each option, under a softmax policy over options.

As in the other forms the root has a critic of its own, so that a framework can give it another target.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax import hierarchy
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.learners.base import Context, Decision, Spaces, Transition
from hrl_jax.learners.flat.on_policy import PPO, Sample
from hrl_jax.learners.options.targets import Arrival, arrival_value, deliberated
from hrl_jax.parts import returns
from hrl_jax.parts.distributions import Categorical, Gaussian, action_size, for_env, is_continuous
from hrl_jax.parts.networks import MLP, batched_index, features, masked_mean
from hrl_jax.parts.optimizers import TrainState


class ProximalNetworks(NamedTuple):
    options: TrainState  # PPO's actor and critic with outputs for each option, and the terminations
    root: TrainState  # the policy over options, and V_hi


class Seen(NamedTuple):
    """What takes the place of the features in PPO's samples."""

    features: jax.Array
    option: jax.Array
    previous: jax.Array  # the option that arrived here
    gain: jax.Array  # of ending that one; 0 at the start of an episode


class ProximalOptionCritic(PPO):
    """Option-critic with PPO's updates, for discrete and continuous actions. With one option it is PPO."""

    depth: ClassVar[int] = 2
    has_values: ClassVar[bool] = True

    num_options: int = setting(2, low=1, high=1024)
    deliberation_cost: float = setting(0.0, low=0)
    termination_weight: float = setting(1.0, low=0)  # of the termination loss, beside PPO's
    root_entropy_weight: float = setting(0.1, low=0)

    def _actor(self, spaces: Spaces) -> MLP:
        return MLP(self.hidden, self.num_options * action_size(spaces.action), "tanh", gain=0.01)

    def _critic(self) -> MLP:
        return MLP(self.hidden, self.num_options, "tanh", gain=1.0)

    def _head(self, outputs: int) -> MLP:
        return MLP(self.hidden[:1], outputs * self.num_options, "tanh", gain=0.01)

    def policy(self, params: Any, seen: Any, spaces: Spaces) -> Categorical | Gaussian:
        outputs: Any = self._actor(spaces).apply(params["actor"], seen.features)
        own = batched_index(outputs.reshape(*seen.option.shape, self.num_options, -1), seen.option)
        return Gaussian(own, params["log_std"]) if is_continuous(spaces.action) else Categorical(own)

    def values(self, params: Any, seen: jax.Array) -> Any:
        """V_lo, [..., options]."""
        return self._critic().apply(params["critic"], seen)

    def value(self, params: Any, seen: Any) -> jax.Array:
        return batched_index(self.values(params, seen.features), seen.option)

    def beta(self, params: Any, seen: jax.Array, option: jax.Array) -> jax.Array:
        logits: Any = self._head(1).apply(params["stop"], seen)
        return jax.nn.sigmoid(batched_index(logits, option))

    def root(self, params: Any, seen: jax.Array) -> list[jax.Array]:
        """The logits of the policy over options, and V_hi, each [..., options]."""
        outputs: Any = self._head(2).apply(params, seen)
        return jnp.split(outputs, 2, -1)

    def init(self, key: jax.Array, spaces: Spaces) -> Any:
        _, _, stop_key, root_key = split(key, 4)  # PPO takes the first two
        options = super().init(key, spaces).params | {"stop": self._head(1).create(stop_key, spaces)}
        networks = options, self._head(2).create(root_key, spaces)
        return ProximalNetworks(*(TrainState.start(params, self.optimiser()) for params in networks))

    def deployed(self, state: Any) -> Any:
        return ProximalNetworks(TrainState(state.options.params), TrainState(state.root.params))

    def init_memory(self, spaces: Spaces) -> hierarchy.Running:
        return hierarchy.start(jnp.int32(0))

    def act(
        self, state: Any, memory: hierarchy.Running, observation: Any, key: jax.Array, context: Context
    ) -> Decision:
        seen, (running,), params = features(context.spaces, observation), memory.choices, state.options.params
        logits, high = self.root(state.root.params, seen)

        def policy(option: jax.Array) -> Categorical | Gaussian:
            return self.policy(params, Seen(seen, option, option, option), context.spaces)

        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            among = policy(*above.choices) if level else Categorical(logits)
            return among.mode() if self.greedy and not context.exploring else among.sample(key)

        beta = self.beta(params, seen, running)
        step = hierarchy.step(key, memory, context.masks, [beta], choose, _arrival(logits, high, running))
        (option,), previous = step.running.choices, jnp.where(memory.elapsed[0] > 0, running, -1)
        extras = step.action, policy(option).log_prob(step.action), option, previous
        taken = for_env(context.spaces.action, step.action, self.fit_actions)
        return Decision(taken, step.running, extras, {"switches": step.switched})

    def loss(self, params: Any, sample: Any, spaces: Spaces) -> jax.Array:
        seen = sample.features
        gains = self.beta(params, seen.features, seen.previous) * seen.gain
        return super().loss(params, sample, spaces) - self.termination_weight * masked_mean(gains, sample.valid)

    def root_loss(self, params: Any, sample: Any) -> jax.Array:
        """The policy gradient is summed over the options, so it needs no ratio. It is scaled as PPO's is."""
        (logits, high), valid = self.root(params, sample.features.features), sample.valid
        gaps = lax.stop_gradient(high - high.mean(-1, keepdims=True))
        gaps /= jnp.sqrt(masked_mean(sample.advantage**2, valid)) + 1e-8
        gains = (jax.nn.softmax(logits) * gaps).sum(-1) + self.root_entropy_weight * Categorical(logits).entropy()
        return masked_mean(
            self.value_weight * (batched_index(high, sample.features.option) - sample.target) ** 2 - gains, valid
        )

    def update(self, state: Any, batch: Transition, key: jax.Array, context: Context) -> tuple[Any, jax.Array]:
        spaces, params, (action, log_prob, option, previous) = context.spaces, state.options.params, batch.extras
        seen, next_seen = (features(spaces, each) for each in (batch.observation, batch.next_observation))
        (logits, high), (next_logits, next_high) = (self.root(state.root.params, each) for each in (seen, next_seen))
        low, next_low = (self.values(params, each) for each in (seen, next_seen))
        beta, following = self.beta(params, next_seen, option), jnp.roll(option, -1, 0)

        def chance(masks: hierarchy.Masks) -> jax.Array:
            """That under a mode the option of the next frame would have been the one that ran."""
            (fires,) = hierarchy.interrupts(masks, [beta], _arrival(next_logits, next_high, option))
            return fires * batched_index(jax.nn.softmax(next_logits), following) + (1 - fires) * (following == option)

        def samples(values: jax.Array, next_values: jax.Array, masks: hierarchy.Masks, cost: Any) -> Sample:
            ahead = arrival_value(masks, [beta], deliberated(_arrival(next_logits, next_values, option), cost))
            # Retrace: a return is cut where the target's mode would have been less likely to follow it.
            trace = self.gae_lambda * jnp.fmin(chance(masks) / chance(context.masks), 1)
            advantages = returns.advantages(batch, batched_index(values, option), ahead, self.discount, trace)
            made = Sample(inputs, action, log_prob, advantages, advantages + batched_index(values, option), batch.valid)
            return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), made)

        leave, stay = deliberated(_arrival(logits, low, previous), self.deliberation_cost)
        inputs = Seen(seen, option, previous, jnp.where(previous >= 0, leave - stay, 0))
        own = samples(low, next_low, context.targets[1], self.deliberation_cost)
        own = own._replace(valid=own.valid & ~context.frozen[0])
        options, loss = self.learn(state.options, own, key, lambda params, sample: self.loss(params, sample, spaces))
        root, root_loss = self.learn(
            state.root, samples(high, next_high, context.targets[0], None), key, self.root_loss
        )
        return ProximalNetworks(options, root), loss + root_loss


def _arrival(logits: jax.Array, values: jax.Array, option: jax.Array) -> Arrival:
    return Arrival((jax.nn.softmax(logits) * values).sum(-1), batched_index(values, option))
