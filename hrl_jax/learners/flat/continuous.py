"""TD3 and SAC: an actor and two critics that learn continuous actions from replay, as Stable-Baselines3's do."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from gymnax.environments.spaces import Box
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.envs.actions import ActionRange
from hrl_jax.learners.actor_critic import Batch, Pair, TD3Update, descend, least
from hrl_jax.learners.base import MAX_BATCH, Context, Decision, Spaces, Transition
from hrl_jax.learners.deep import if_learning
from hrl_jax.learners.flat.future_goals import can_relabel, with_hindsight
from hrl_jax.learners.off_policy import Replaying, as_frames
from hrl_jax.parts.arrays import prefixed
from hrl_jax.parts.models import Model
from hrl_jax.parts.networks import WithActions
from hrl_jax.parts.observations import Encoder
from hrl_jax.parts.optimizers import Metrics, TrainState, transformation
from hrl_jax.parts.replay import Replay
from hrl_jax.parts.schedules import Rate, rate

_LOG_STD_BOUNDS = (-20, 2)
_HINDSIGHT_GOALS = 4
# Adam's step on a lone number rounds as the code around it decides, so a seed would depend on the size of its block.
_TEMPERATURE_COPIES = 128


class Taken(NamedTuple):
    unit: jax.Array  # the action, between -1 and 1
    age: Any = None  # with hindsight goals, the frames of its episode before it


class Networks(NamedTuple):
    pair: Pair  # the critic's parameters are those of both; the actor's normalizer serves all
    temperature: Any = None  # SAC's logarithm of it, as a `TrainState` of equal copies
    targets: Any = None  # the parameters of a slow actor, which SAC has not, and of slow critics
    steps: Any = None  # of the critics


class ContinuousState(NamedTuple):
    networks: Networks
    replay: Any = None


class TwinCritics(Replaying, abstract=True):
    """Base class of `TD3` and `SAC`. On a `GoalEnv` the networks see its `view` of the state and the goal."""

    unroll: int = setting(4, low=1, high=MAX_BATCH)
    capacity: int = setting(250_000, low=1, high=100_000_000)
    batch_size: int = setting(128, low=1, high=MAX_BATCH)
    gradient_steps: int = setting(8, low=1, high=10_000)
    target_rate: Rate = rate(0.01, high=1)
    hindsight_goals: int | None = setting(None, low=0, high=1000)

    def _range(self, spaces: Spaces) -> ActionRange:
        if not (isinstance(spaces.action, Box) and ActionRange.of(spaces.action).bounded.all()):
            raise InputError(
                f"{self.label()} needs a Box of actions with finite bounds, "
                f"and {spaces.env.name} has {spaces.action}; try ppo"
            )
        return ActionRange.of(spaces.action)

    def _size(self, spaces: Spaces) -> int:
        return self._range(spaces).centre.size

    def _hindsight(self, spaces: Spaces) -> int:
        if self.hindsight_goals and not can_relabel(spaces.env):
            raise InputError(f"hindsight_goals needs a GoalEnv with its usual reward, and not {spaces.env.name}")
        return _HINDSIGHT_GOALS * can_relabel(spaces.env) if self.hindsight_goals is None else self.hindsight_goals

    def _normalizes(self, spaces: Spaces) -> Any:
        if can_relabel(spaces.env) and self.normalize:
            raise InputError(f"{self.label()} sees a GoalEnv through its view, which is scaled; leave normalize out")
        return not can_relabel(spaces.env) and super()._normalizes(spaces)

    def resolved(self, spaces: Spaces) -> Self:
        return super().resolved(spaces).replace(hindsight_goals=self._hindsight(spaces))

    def _seen(self, observation: Any, spaces: Spaces) -> Any:
        if not can_relabel(env := spaces.env):
            return observation
        view = jnp.vectorize(lambda state, goal: env.view(state, goal, env.goals, True), signature="(s),(g)->(v)")
        return view(observation["state"], observation["goal"])

    def _encoder(self, spaces: Spaces) -> Encoder:
        if not can_relabel(spaces.env):
            return spaces.encoder
        return Encoder(None, jax.eval_shape(lambda each: self._seen(each, spaces), spaces.example))

    def _view(self, pair: Pair, observation: Any, spaces: Spaces) -> Any:
        return self.torso.features(self._encoder(spaces), self._seen(observation, spaces), pair.actor.normalizer)

    def _actor(self, spaces: Spaces) -> Model:
        raise NotImplementedError

    def _critic(self, spaces: Spaces) -> Model:
        return Model(WithActions(inner=self.torso, size=self._size(spaces)), self._encoder(spaces), {"value": ()})

    def _values(self, critics: Any, view: Any, unit: jax.Array, spaces: Spaces) -> list[jax.Array]:
        return [self._critic(spaces)(params, (view, unit))["value"] for params in critics]

    def _steps(self) -> optax.GradientTransformation:
        return transformation(self.optimizer, optax.adam, self.learning_rate)

    def _new_networks(self, pair: Pair) -> Networks:
        raise NotImplementedError

    def _choose(self, actor: Any, view: Any, key: jax.Array, context: Context) -> jax.Array:
        raise NotImplementedError

    def _step(self, networks: Networks, batch: Batch, discount: Any, key: jax.Array, spaces: Spaces) -> Any:
        """The networks after one gradient step, and its metrics."""
        raise NotImplementedError

    def init(self, key: jax.Array, spaces: Spaces) -> ContinuousState:
        actor_key, *critic_keys = split(key, 3)
        actor = TrainState.start(self._actor(spaces).init(actor_key), self._steps(), self.new_normalizer(spaces))
        critic = TrainState.start(tuple(map(self._critic(spaces).init, critic_keys)), self._steps())
        taken = Taken(jnp.zeros(self._size(spaces), jnp.float32), self.init_memory(spaces))
        return ContinuousState(self._new_networks(Pair(actor, critic)), self._new_replay(spaces, taken))

    def deployed(self, state: ContinuousState) -> ContinuousState:
        pair, temperature, *_ = state.networks
        return ContinuousState(Networks(pair.deployed(), temperature and temperature.deployed()))

    def starting_from(self, state: ContinuousState, agent: ContinuousState) -> ContinuousState:
        networks = super().starting_from(state, agent).networks
        return state._replace(networks=networks._replace(targets=self._new_networks(networks.pair).targets))

    def init_memory(self, spaces: Spaces) -> Any:
        return jnp.int32(0) if self._hindsight(spaces) else None

    def act(self, state: ContinuousState, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        pair, reach, (own_key, uniform_key) = state.networks.pair, self._range(context.spaces), split(key)
        unit = self._choose(pair.actor.params, self._view(pair, observation, context.spaces), own_key, context)
        if context.exploring:
            uniform = jax.random.uniform(uniform_key, unit.shape, jnp.float32, -1, 1)
            unit = jnp.where(context.frames < self.learning_starts, uniform, unit)
        action = reach.action(unit.reshape(reach.centre.shape))
        return Decision(action, None if memory is None else memory + 1, Taken(unit, memory))

    def _batch(self, pair: Pair, replay: Replay, key: jax.Array, spaces: Spaces) -> tuple[Batch, Any]:
        if copies := self._hindsight(spaces):
            sample = with_hindsight(key, replay, spaces.env.goals, copies, self.batch_size, self.n_step)
            sample = sample if self.n_step > 1 else jax.tree.map(lambda leaf: leaf[0], sample)
        else:
            sample = self._sample(replay, key)
        frames, discount = self._folded(sample)
        view, next_view = (self._view(pair, each, spaces) for each in (frames.observation, frames.next_observation))
        valid = jnp.ones(self.batch_size, bool)
        return Batch(view, frames.choice.unit, next_view, frames.reward, frames.terminated, valid), discount

    def update(
        self, state: ContinuousState, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[ContinuousState, Metrics]:
        replay, pair = state.replay.add(as_frames(batch, batch.extras), batch.valid), state.networks.pair
        networks = state.networks._replace(pair=pair._replace(actor=self.observe(pair.actor, batch, context)))

        def step(networks: Networks, key: jax.Array) -> tuple[Networks, Metrics]:
            sample_key, noise_key = split(key)
            sample = self._batch(networks.pair, replay, sample_key, context.spaces)
            return self._step(networks, *sample, noise_key, context.spaces)

        def train() -> tuple[Networks, Metrics]:
            trained, metrics = lax.scan(step, networks, jax.random.split(key, self.gradient_steps))
            return trained, jax.tree.map(jnp.mean, metrics)

        networks, metrics = if_learning(
            batch.valid.any() & (replay.added.sum() > self.learning_starts), networks, train
        )
        return ContinuousState(networks, replay), metrics


class TD3(TwinCritics):
    """Twin delayed DDPG (Fujimoto et al. 2018), for a Box of actions with finite bounds.

    Noise is in units of half an action's range. Any float can be a `Linear`, or a function of the frames trained.

    Args:
        action_noise: the deviation of the exploration noise.
        target_noise, target_noise_clip: the deviation and the bound of the noise on the action in a target.
        action_cost: the actor pays this times the mean square of its action.
        policy_delay: the critics' steps for each one of the actor and of the target networks.
        target_rate: τ, how far the target networks move towards the others in such a step.
        hindsight_goals: on a `GoalEnv`, how many frames are replayed with a goal that their episode went on to achieve,
            for each one with its real goal. By default 4.
        network: an `MLP` or `Conv` of `hrl.networks`, or a flax module from one observation to a vector, after which a
            critic has one more layer that also sees the action. The actor and each critic have their own.
        hidden, optimizer, normalize, num_envs, unroll, discount, learning_rate, capacity, batch_size, gradient_steps,
        learning_starts, n_step, bonus: as in `DQN`.
    """

    action_noise: Rate = rate(0.1)
    target_noise: Rate = rate(0.2)
    target_noise_clip: Rate = rate(0.5)
    action_cost: float = setting(0.0, low=0)
    policy_delay: int = setting(2, low=1, traced=True)

    def _actor(self, spaces: Spaces) -> Model:
        return Model(self.torso, self._encoder(spaces), {"action": (self._size(spaces),)})

    def _policy(self, actor: Any, view: Any, spaces: Spaces) -> jax.Array:
        return jnp.tanh(self._actor(spaces)(actor, view)["action"])

    def _new_networks(self, pair: Pair) -> Networks:
        return Networks(pair, None, pair.params, jnp.int32(0))

    def _choose(self, actor: Any, view: Any, key: jax.Array, context: Context) -> jax.Array:
        unit = self._policy(actor, view, context.spaces)
        if not context.exploring:
            return unit
        return jnp.clip(unit + self.action_noise * jax.random.normal(key, unit.shape, jnp.float32), -1, 1)

    def _step(self, networks: Networks, batch: Batch, discount: Any, key: jax.Array, spaces: Spaces) -> Any:
        update = TD3Update(
            lambda actor, view: self._policy(actor, view, spaces),
            lambda critics, view, unit: self._values(critics, view, unit, spaces),
            self._steps(),
            discount,
            action_cost=self.action_cost,
        )
        noise, steps = self.target_noise * jax.random.normal(key, batch.unit.shape, jnp.float32), networks.steps + 1
        noise, due = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip), steps % self.policy_delay == 0
        pair, targets, fit, gain = update.delayed_step(
            networks.pair, networks.targets, batch, noise, due, self.target_rate
        )
        return Networks(pair, None, targets, steps), fit | prefixed("actor", optax.tree.scale(self.policy_delay, gain))


class SAC(TwinCritics):
    """Soft actor-critic (Haarnoja et al. 2018) with a learned temperature, for a Box of actions with finite bounds.

    Any float can be a `Linear`, or a function of the frames trained.

    Args:
        initial_temperature: α, the weight of the entropy, at first.
        target_entropy: the entropy that the temperature steers towards, in nats for each coordinate of an action.
        greedy: deploy the policy's centre, and not a sampled action.
        target_rate: τ, how far the target critics move towards the others in each step.
        hindsight_goals, network: as in `TD3`.
        hidden, optimizer, normalize, num_envs, unroll, discount, learning_rate, capacity, batch_size, gradient_steps,
        learning_starts, n_step, bonus: as in `DQN`.
    """

    initial_temperature: float = setting(1.0, low=1e-9)
    target_entropy: Rate = rate(-1.0, low=-math.inf, high=math.log(2))
    greedy: bool = True

    def _actor(self, spaces: Spaces) -> Model:
        return Model(self.torso, self._encoder(spaces), dict.fromkeys(("mean", "log_std"), (self._size(spaces),)))

    def _sampled(self, actor: Any, view: Any, key: jax.Array, spaces: Spaces) -> tuple[jax.Array, jax.Array]:
        """Actions from the Gaussian under a tanh, and the logs of their densities."""
        outputs = self._actor(spaces)(actor, view)
        log_std = jnp.clip(outputs["log_std"], *_LOG_STD_BOUNDS)
        noise = jax.random.normal(key, log_std.shape, jnp.float32)
        unit = jnp.tanh(outputs["mean"] + jnp.exp(log_std) * noise)
        return unit, (jax.scipy.stats.norm.logpdf(noise) - log_std - jnp.log(1 - unit**2 + 1e-6)).sum(-1)

    def _temperature_steps(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def _new_networks(self, pair: Pair) -> Networks:
        logs = jnp.full(_TEMPERATURE_COPIES, jnp.log(self.initial_temperature), jnp.float32)
        return Networks(pair, TrainState.start(logs, self._temperature_steps()), pair.critic.params)

    def _choose(self, actor: Any, view: Any, key: jax.Array, context: Context) -> jax.Array:
        if self.greedy and not context.exploring:
            return jnp.tanh(self._actor(context.spaces)(actor, view)["mean"])
        return self._sampled(actor, view, key, context.spaces)[0]

    def _step(self, networks: Networks, batch: Batch, discount: Any, key: jax.Array, spaces: Spaces) -> Any:
        (next_key, own_key), temperature = split(key), jnp.exp(networks.temperature.params[0])

        def soft_value(actor: Any, critics: Any, view: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            unit, log_prob = self._sampled(actor, view, key, spaces)
            return least(self._values(critics, view, unit, spaces)) - temperature * log_prob, -log_prob.mean()

        def values(critics: Any) -> Sequence[jax.Array]:
            return self._values(critics, batch.view, batch.unit, spaces)

        def cost(actor: Any, critics: Any) -> tuple[jax.Array, Metrics]:
            value, entropy = soft_value(actor, critics, batch.view, own_key)
            return -value, {"entropy": entropy}

        ahead = soft_value(networks.pair.actor.params, networks.targets, batch.next_view, next_key)[0]
        target = batch.reward + discount * ~batch.done * ahead
        pair, fit, gain = descend(networks.pair, self._steps(), batch, values, target, cost)
        fit |= {"entropy": (entropy := gain.pop("entropy")), "temperature": temperature}
        surplus = entropy - self.target_entropy * self._size(spaces)
        learned = networks.temperature.descend(self._temperature_steps(), lambda logs: (logs.sum() * surplus, {}))[0]
        targets = optax.incremental_update(pair.critic.params, networks.targets, self.target_rate)
        return Networks(pair, learned, targets), fit | prefixed("actor", gain)
