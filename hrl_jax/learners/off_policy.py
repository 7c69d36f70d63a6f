"""What learners with a replay buffer and a target network share."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import setting
from hrl_jax.learners.base import MAX_BATCH, Context, Learner, Spaces, Transition
from hrl_jax.parts.networks import as_widths
from hrl_jax.parts.optimizers import TrainState, clipped
from hrl_jax.parts.replay import Replay


class Remembered(NamedTuple):
    observation: Any
    choice: Any  # what the critic values: an action or an option
    reward: Any
    next_observation: Any
    terminated: Any


class Critic(NamedTuple):
    online: TrainState
    target: Any = None
    replay: Any = None
    frames: Any = None

    def deployed(self) -> "Critic":
        return Critic(TrainState(self.online.params), frames=self.frames)


class OffPolicy(Learner, abstract=True):
    """Periods are counted in frames, over all environments."""

    ignores_invalid: ClassVar[bool] = True

    hidden: tuple[int, ...] = setting((64, 64), convert=as_widths)
    num_envs: int = setting(8, low=1, high=MAX_BATCH)
    unroll: int = setting(1, low=1, high=MAX_BATCH)
    discount: float = setting(0.99, low=0, high=1)
    learning_rate: float = setting(1e-3, low=0)
    max_grad_norm: float = setting(10.0, low=1e-9)
    capacity: int = setting(50_000, low=1, high=100_000_000)
    batch_size: int = setting(64, low=1, high=MAX_BATCH)
    gradient_steps: int = setting(1, low=1, high=10_000)  # after each batch of num_envs × unroll frames
    learning_starts: int = setting(1000, low=0, traced=True)
    target_period: int = setting(1000, low=1, traced=True)
    initial_epsilon: float = setting(1.0, low=0, high=1)
    epsilon: float = setting(0.05, low=0, high=1)  # once it has fallen
    exploration_fraction: float = setting(0.1, low=0, high=1)  # of the budget, over which it falls

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < (batch := self.num_envs * self.unroll):
            raise InputError(f"capacity must hold num_envs × unroll frames; the nearest valid value is {batch}")

    def optimiser(self) -> optax.GradientTransformation:
        return clipped(self.max_grad_norm, optax.adam(self.learning_rate))

    def new_critic(self, params: Any, spaces: Spaces, choice: Any) -> Critic:
        example = Remembered(spaces.example, choice, jnp.float32(0), spaces.example, jnp.bool_(False))
        replay = Replay.empty(example, self.capacity)
        return Critic(TrainState.start(params, self.optimiser()), params, replay, jnp.int32(0))

    def exploration(self, critic: Critic, context: Context) -> jax.Array:
        fallen = jnp.where(
            context.progress < self.exploration_fraction, context.progress / self.exploration_fraction, 1
        )
        epsilon = self.initial_epsilon + fallen * (self.epsilon - self.initial_epsilon)
        return jnp.where(critic.frames < self.learning_starts, 1.0, epsilon)

    def train_critic(
        self,
        critic: Critic,
        batch: Transition,
        choice: Any,
        key: jax.Array,
        loss: Callable[[Any, Any, Remembered], jax.Array],
    ) -> tuple[Critic, jax.Array]:
        """Remembers the batch, then descends `loss(params, target params, sample)`."""
        remembered = Remembered(batch.observation, choice, batch.reward, batch.next_observation, batch.terminated)
        replay = critic.replay.add(*jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), (remembered, batch.valid)))
        frames = replay.added
        due = frames // self.target_period > critic.frames // self.target_period
        target = optax.tree.where(due, critic.online.params, critic.target)

        def step(online: TrainState, key: jax.Array) -> tuple[TrainState, jax.Array]:
            sample = replay.sample(key, self.batch_size)
            return online.descend(
                self.optimiser(),
                lambda params: loss(params, target, sample),
                batch.valid.any() & (frames > self.learning_starts),
            )

        online, losses = lax.scan(step, critic.online, jax.random.split(key, self.gradient_steps))
        return Critic(online, target, replay, frames), losses.mean()
