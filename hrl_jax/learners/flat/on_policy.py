"""PPO (Schulman et al. 2017) and A2C (Mnih et al. 2016), with Stable-Baselines3's semantics."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import permutations, split
from hrl_jax.core.settings import extra, setting
from hrl_jax.core.tables import read
from hrl_jax.envs.actions import ActionRange
from hrl_jax.learners.base import MAX_BATCH, Context, Decision, Learner, Spaces, Transition
from hrl_jax.parts import returns
from hrl_jax.parts.distributions import Categorical, Gaussian, action_size, for_env, is_continuous
from hrl_jax.parts.networks import MLP, as_widths, features, masked_mean
from hrl_jax.parts.optimizers import TrainState, clipped


class Sample(NamedTuple):
    features: Any
    action: jax.Array
    log_prob: jax.Array  # when it was taken
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


Loss = Callable[[Any, Sample], jax.Array]


class OnPolicy(Learner, abstract=True):
    """Separate actor and critic networks, trained on each batch's generalised advantages."""

    ignores_invalid: ClassVar[bool] = True
    discrete_entropy_weight: ClassVar[float] = 0.005

    hidden: tuple[int, ...] = setting((64, 64), convert=as_widths)
    discount: float = setting(0.99, low=0, high=1)
    gae_lambda: float = setting(0.95, low=0, high=1)
    value_weight: float = setting(0.5, low=0)
    # A Gaussian's entropy has no upper bound, so by default only discrete actions have this bonus.
    entropy_weight: float | None = setting(None, low=0, traced=True)
    max_grad_norm: float = setting(0.5, low=1e-9)
    greedy: bool = False  # deploy the likeliest action, which in a deterministic world can loop for ever
    fit_actions: bool = extra(True)  # a Gaussian's -1 and 1 are the action space's bounds; if false it is only clipped

    def _entropy_weight(self, spaces: Spaces) -> float:
        default = 0.0 if is_continuous(spaces.action) else self.discrete_entropy_weight
        return default if self.entropy_weight is None else self.entropy_weight

    def resolved(self, spaces: Spaces) -> Self:
        fits = self.fit_actions and is_continuous(spaces.action) and not ActionRange.of(spaces.action).is_unit
        return self.replace(entropy_weight=self._entropy_weight(spaces), fit_actions=fits)

    def optimiser(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def policy_loss(self, log_prob: jax.Array, sample: Sample) -> jax.Array:
        raise NotImplementedError

    def learn(self, state: TrainState, samples: Sample, key: jax.Array, loss: Loss) -> tuple[TrainState, jax.Array]:
        return state.descend(self.optimiser(), lambda params: loss(params, samples), samples.valid.any())

    def _actor(self, spaces: Spaces) -> MLP:
        return MLP(self.hidden, action_size(spaces.action), "tanh", gain=0.01)

    def _critic(self) -> MLP:
        return MLP(self.hidden, 1, "tanh", gain=1.0)

    def policy(self, params: Any, features: jax.Array, spaces: Spaces) -> Categorical | Gaussian:
        outputs: Any = self._actor(spaces).apply(params["actor"], features)
        return Gaussian(outputs, params["log_std"]) if is_continuous(spaces.action) else Categorical(outputs)

    def value(self, params: Any, features: jax.Array) -> jax.Array:
        outputs: Any = self._critic().apply(params["critic"], features)
        return outputs[..., 0]

    def init(self, key: jax.Array, spaces: Spaces) -> TrainState:
        actor_key, critic_key = split(key)
        params = {
            "actor": self._actor(spaces).create(actor_key, spaces),
            "critic": self._critic().create(critic_key, spaces),
        }
        if is_continuous(spaces.action):
            params["log_std"] = jnp.zeros(action_size(spaces.action), jnp.float32)
        return TrainState.start(params, self.optimiser())

    def deployed(self, state: TrainState) -> TrainState:
        return TrainState(state.params)

    def act(self, state: TrainState, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        policy = self.policy(state.params, features(context.spaces, observation), context.spaces)
        action = policy.mode() if self.greedy and not context.exploring else policy.sample(key)
        taken = for_env(context.spaces.action, action, self.fit_actions)
        return Decision(taken, extras=(action, policy.log_prob(action)))

    def loss(self, params: Any, sample: Sample, spaces: Spaces) -> jax.Array:
        policy, error = (
            self.policy(params, sample.features, spaces),
            self.value(params, sample.features) - sample.target,
        )
        losses = self.policy_loss(policy.log_prob(sample.action), sample) + self.value_weight * error**2
        return masked_mean(losses - self._entropy_weight(spaces) * policy.entropy(), sample.valid)

    def update(
        self, state: TrainState, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[TrainState, jax.Array]:
        def value(observation: Any) -> jax.Array:
            return self.value(state.params, features(context.spaces, observation))

        seen = features(context.spaces, batch.observation)
        values, last = (
            self.value(state.params, seen),
            value(jax.tree.map(lambda leaf: leaf[-1:], batch.next_observation)),
        )
        # The next frame's observation is the next observation, unless an episode or the budget ran out.
        next_values = lax.cond(
            jnp.any(batch.truncated | ~batch.valid),
            lambda: value(batch.next_observation),
            lambda: jnp.concatenate([values[1:], last]),
        )
        advantages = returns.advantages(batch, values, next_values, self.discount, self.gae_lambda)
        action, log_prob = batch.extras
        samples = Sample(seen, action, log_prob, advantages, advantages + values, batch.valid)
        samples = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), samples)
        return self.learn(state, samples, key, lambda params, sample: self.loss(params, sample, context.spaces))


class A2C(OnPolicy):
    """Advantage actor-critic: one RMSProp step on each short batch."""

    num_envs: int = setting(16, low=1, high=MAX_BATCH)
    unroll: int = setting(5, low=1, high=MAX_BATCH)
    learning_rate: float | None = setting(None, low=0, traced=True)  # by default 0.0007, or 0.002 if continuous
    gae_lambda: float = setting(1.0, low=0, high=1)

    def _learning_rate(self, continuous: bool = False) -> float:
        return (2e-3 if continuous else 7e-4) if self.learning_rate is None else self.learning_rate

    def resolved(self, spaces: Spaces) -> Self:
        return super().resolved(spaces).replace(learning_rate=self._learning_rate(is_continuous(spaces.action)))

    def optimiser(self) -> optax.GradientTransformation:
        return clipped(self.max_grad_norm, optax.rmsprop(self._learning_rate(), 0.99, 1e-5, eps_in_sqrt=False))

    def policy_loss(self, log_prob: jax.Array, sample: Sample) -> jax.Array:
        return -log_prob * sample.advantage


class PPO(OnPolicy):
    """Proximal policy optimisation, for discrete and continuous actions."""

    discrete_entropy_weight: ClassVar[float] = 0.05

    num_envs: int = setting(8, low=1, high=MAX_BATCH)
    unroll: int = setting(128, low=1, high=MAX_BATCH)
    learning_rate: float = setting(1e-3, low=0)
    epochs: int | None = setting(None, low=1, high=1000)  # by default 4, or 10 for continuous actions
    minibatches: int = setting(4, low=1)
    clip: float = setting(0.2, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (frames := self.num_envs * self.unroll) % self.minibatches:
            nearest = min((n for n in range(1, frames + 1) if frames % n == 0), key=lambda n: abs(n - self.minibatches))
            raise InputError(
                f"minibatches must divide num_envs × unroll = {frames}; the nearest valid value is {nearest}"
            )

    def _epochs(self, continuous: bool) -> int:
        return self.epochs or (10 if continuous else 4)

    def resolved(self, spaces: Spaces) -> Self:
        return super().resolved(spaces).replace(epochs=self._epochs(is_continuous(spaces.action)))

    def optimiser(self) -> optax.GradientTransformation:
        return clipped(self.max_grad_norm, optax.adam(self.learning_rate, eps=1e-5))

    def policy_loss(self, log_prob: jax.Array, sample: Sample) -> jax.Array:
        count, centred = sample.valid.sum(), sample.advantage - masked_mean(sample.advantage, sample.valid)
        deviation = jnp.sqrt(masked_mean(centred**2, sample.valid) * count / jnp.maximum(count - 1, 1))
        advantage = jnp.where(count > 1, centred / (deviation + 1e-8), sample.advantage)
        ratio = jnp.exp(log_prob - sample.log_prob)
        return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * advantage)

    def learn(self, state: TrainState, samples: Sample, key: jax.Array, loss: Loss) -> tuple[TrainState, jax.Array]:
        def step(state: TrainState, rows: jax.Array) -> tuple[TrainState, jax.Array]:
            return OnPolicy.learn(self, state, jax.tree.map(lambda leaf: read(leaf, rows), samples), key, loss)

        epochs = self._epochs(continuous=jnp.issubdtype(samples.action.dtype, jnp.floating))
        orders = permutations(key, epochs, len(samples.valid))
        state, losses = lax.scan(step, state, orders.reshape(epochs * self.minibatches, -1))
        return state, losses.mean()
