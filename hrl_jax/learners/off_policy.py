"""What learners with a replay buffer and a target network share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax.backend.skipping import rarely
from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import added, setting
from hrl_jax.learners.base import MAX_BATCH, Context, Spaces, Transition
from hrl_jax.learners.deep import EncodingLearner
from hrl_jax.learners.exploration import falling
from hrl_jax.parts.optimizers import Metrics, TrainState, transformation
from hrl_jax.parts.replay import Frame, Replay, folded
from hrl_jax.parts.schedules import Rate, rate


class Critic(NamedTuple):
    online: TrainState
    target: Any = None
    replay: Any = None
    frames: Any = None  # that it has been given

    def deployed(self) -> "Critic":
        return Critic(self.online.deployed(), frames=self.frames)

    def starting_from(self, agent: "Critic") -> "Critic":
        online = agent.online._replace(optimizer_state=self.online.optimizer_state)
        return self._replace(online=online, target=online.params)


def as_frames(batch: Transition, choice: Any) -> Frame:
    return Frame(batch.observation, choice, batch.reward, batch.next_observation, batch.terminated, batch.truncated)


def descents(
    step: Callable[[TrainState, jax.Array], tuple[TrainState, Metrics]], state: TrainState, keys: jax.Array, when: Any
) -> tuple[TrainState, Metrics]:
    """A `step` for each of the `keys`, and its mean metrics. Unless `when` holds, none is taken and they are 0."""
    if when is True:
        state, metrics = lax.scan(step, state, keys)
        return state, jax.tree.map(jnp.mean, metrics)

    def add_step(number: jax.Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, metrics = traced(carry[0], keys[number])
        return state, jax.tree.map(lambda mean, new: mean + new / len(keys), carry[1], metrics)

    traced = jax.jit(step)  # so that its shapes cost no second trace
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(state, keys[0])[1])
    # A loop that may have no turns, since the other branch of a `cond` would copy the state.
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(keys) * when), add_step, (state, zeros))


class Replaying(EncodingLearner, abstract=True):
    """Base class of learners that replay frames. `DQN` documents its settings."""

    num_envs: int = setting(8, low=1, high=MAX_BATCH)
    unroll: int = setting(1, low=1, high=MAX_BATCH)
    discount: float = setting(0.99, low=0, high=1)
    learning_rate: Rate = rate(1e-3)
    capacity: int = setting(50_000, low=1, high=100_000_000)
    batch_size: int = setting(64, low=1, high=MAX_BATCH)
    gradient_steps: int = setting(1, low=1, high=10_000)
    learning_starts: int = setting(1000, low=0, traced=True)
    n_step: int = added(setting(1, low=1, high=1000))

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("unroll", "n_step"):
            if self.capacity < (least := self.num_envs * getattr(self, name)):
                raise InputError(f"capacity must hold num_envs × {name} frames; the nearest valid value is {least}")

    def _new_replay(self, spaces: Spaces, choice: Any) -> Replay:
        example = Frame(spaces.example, choice, jnp.float32(0), spaces.example, jnp.bool_(False), jnp.bool_(False))
        return Replay.empty(example, self.capacity, self.num_envs)

    def _sample(self, replay: Replay, key: jax.Array) -> Frame:
        """Frames [batch_size], or with n-step returns the sequences [n_step, batch_size] that begin with them."""
        if self.n_step == 1:
            return replay.sample(key, self.batch_size)
        return replay.sequences(key, self.batch_size, self.n_step)[0]

    def _first(self, sample: Any) -> Any:
        """Of anything that has the axes of a sample, the part for each sequence's first frame."""
        return sample if self.n_step == 1 else jax.tree.map(lambda leaf: leaf[0], sample)

    def _folded(self, sample: Frame) -> tuple[Frame, Any]:
        """Frames that each stand for up to `n_step`, and the discount of what follows them."""
        return (sample, self.discount) if self.n_step == 1 else folded(sample, self.discount)


class OffPolicy(Replaying, abstract=True):
    """Base class of `DQN` and the hierarchies that are built like it. `DQN` documents its settings."""

    max_grad_norm: float = setting(10.0, low=1e-9)
    target_period: int = setting(1000, low=1, traced=True)
    initial_epsilon: float = setting(1.0, low=0, high=1)
    epsilon: Rate = rate(0.05, high=1)
    exploration_fraction: float = setting(0.1, low=0, high=1)

    def _steps(self, learning_rate: Any) -> optax.GradientTransformation:
        return transformation(self.optimizer, optax.adam, learning_rate, self.max_grad_norm)

    def _new_critic(self, params: Any, spaces: Spaces, choice: Any) -> Critic:
        online = TrainState.start(params, self._steps(self.learning_rate), self.new_normalizer(spaces))
        return Critic(online, params, self._new_replay(spaces, choice), jnp.int32(0))

    def _exploration(self, context: Context) -> jax.Array:
        epsilon = falling(self.initial_epsilon, self.epsilon, self.exploration_fraction, context.progress)
        return jnp.where(context.frames < self.learning_starts, 1.0, epsilon)

    def _train_critic(
        self,
        critic: Critic,
        batch: Transition,
        choice: Any,
        key: jax.Array,
        context: Context,
        loss: Callable[[Any, Critic, Any], tuple[jax.Array, Metrics]],
        learning: Any = True,
    ) -> tuple[Critic, Metrics]:
        """Stores the batch, then if `learning` descends `loss(params, critic, sample)`. `critic` has the target."""
        replay = critic.replay.add(as_frames(batch, choice), batch.valid)
        frames = critic.frames + batch.valid.sum(dtype=jnp.int32)
        due = frames // self.target_period > critic.frames // self.target_period
        target = rarely(due, critic.online.params, critic.target)
        critic = Critic(self.observe(critic.online, batch, context), target, replay, frames)

        def step(online: TrainState, key: jax.Array) -> tuple[TrainState, Metrics]:
            sample = self._sample(replay, key)
            return online.descend(
                self._steps(self.learning_rate),
                lambda params: loss(params, critic, sample),
                batch.valid.any() & (frames > self.learning_starts),
            )

        online, metrics = descents(step, critic.online, jax.random.split(key, self.gradient_steps), learning)
        return critic._replace(online=online), metrics | {"epsilon": self._exploration(context)}
