"""What `HIRO` and `GraphPlanner` share: a root that gives subgoals to a worker, and TD3 for a level."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax.backend.pieces import map_in_pieces
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.learners.actor_critic import Batch, Pair, TD3Update
from hrl_jax.learners.base import MAX_BATCH, Context, Spaces, Transition
from hrl_jax.learners.deep import DeepLearner, if_learning
from hrl_jax.learners.goals.level import Level
from hrl_jax.parts.networks import as_widths
from hrl_jax.parts.optimizers import Metrics, TrainState, transformation
from hrl_jax.parts.replay import Frame, Replay
from hrl_jax.parts.schedules import Rate, rate

_TARGET_NOISE, _TARGET_NOISE_CLIP, _POLICY_DELAY = 0.2, 0.5, 2  # TD3's own


class Twins(NamedTuple):
    """A level's actor and two critics."""

    pair: Pair
    targets: Any = None
    steps: Any = None

    def deployed(self) -> "Twins":
        return Twins(self.pair.deployed())

    def starting_from(self, agent: "Twins") -> "Twins":
        pair = Pair(*(new._replace(params=old.params) for new, old in zip(self.pair, agent.pair, strict=True)))
        return Twins(pair, pair.params, self.steps)


class Played(NamedTuple):
    """The `choice` of a frame in replay, whose observations are the states alone."""

    unit: jax.Array  # the action, between -1 and 1
    subgoal: jax.Array
    goal: jax.Array
    age: jax.Array  # the frames before it in its episode, or under its subgoal


class TwoLevels(DeepLearner, abstract=True):
    """Base class of `HIRO` and `GraphPlanner`. The second documents these settings."""

    depth: ClassVar[int] = 2
    freezes_root: ClassVar[bool] = True

    hidden: tuple[int, ...] = setting((128, 128), convert=as_widths)
    discount: float = setting(0.95, low=0, high=1)
    learning_rate: Rate = rate(1e-3)
    target_rate: Rate = rate(0.02, high=1)
    action_noise: Rate = rate(0.2)
    action_cost: float = setting(0.0, low=0)
    num_envs: int = setting(8, low=1, high=MAX_BATCH)
    unroll: int = setting(8, low=1, high=MAX_BATCH)
    capacity: int = setting(250_000, low=1, high=100_000_000)
    batch_size: int = setting(128, low=1, high=MAX_BATCH)
    gradient_steps: int = setting(16, low=1, high=10_000)
    learning_starts: int = setting(2000, low=0, traced=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < (least := self.num_envs * self.unroll):
            raise InputError(f"capacity must hold num_envs × unroll frames; the nearest valid value is {least}")

    def _steps(self) -> optax.GradientTransformation:
        return transformation(self.optimizer, optax.adam, self.learning_rate)

    def _new_twins(self, level: Level, key: jax.Array) -> Twins:
        (actor, first), (_, second) = map(level.create, split(key))
        pair = Pair(TrainState.start(actor, self._steps()), TrainState.start((first, second), self._steps()))
        return Twins(pair, pair.params, jnp.int32(0))

    def _new_replay(self, worker: Level, spaces: Spaces) -> Replay:
        unit, subgoal = (jnp.zeros(size, jnp.float32) for size in (worker.size, len(worker.goals.low)))
        state, played = spaces.example["state"], Played(unit, subgoal, spaces.example["goal"], jnp.int32(0))
        example = Frame(state, played, jnp.float32(0), state, jnp.bool_(False), jnp.bool_(False))
        return Replay.empty(example, self.capacity, self.num_envs)

    def _stored(self, replay: Replay, batch: Transition, played: Played) -> tuple[Replay, jax.Array]:
        """With a `batch`. Also returns whether to learn from it."""
        states = batch.observation["state"], batch.next_observation["state"]
        frames = Frame(states[0], played, batch.reward, states[1], batch.terminated, batch.truncated)
        replay = replay.add(frames, batch.valid)
        return replay, batch.valid.any() & (replay.added.sum() > self.learning_starts)

    def _unit(self, level: Level, twins: Twins, view: jax.Array, key: jax.Array, noise: Any, context: Context) -> Any:
        """A level's command, with `noise`. In training that is uniform until learning starts."""
        unit, (normal_key, uniform_key) = level.policy(twins.pair.actor.params, view), split(key)
        noisy = jnp.clip(unit + noise * jax.random.normal(normal_key, unit.shape, jnp.float32), -1, 1)
        if not context.exploring:
            return noisy
        uniform = jax.random.uniform(uniform_key, unit.shape, jnp.float32, -1, 1)
        return jnp.where((context.frames < self.learning_starts) & (noise > 0), uniform, noisy)

    def _fit(
        self,
        level: Level,
        twins: Twins,
        batches: Callable[[], tuple[Batch, Any]],
        key: jax.Array,
        when: Any,
        cost: Any = None,
    ) -> tuple[Twins, Metrics]:
        """`when` it holds, a step of TD3 on each of the `batches()` [steps, size], which come with their discounts.

        Any `cost` is that of the level's actions.
        """

        def step(twins: Twins, inputs: tuple[Batch, Any, jax.Array]) -> tuple[Twins, Metrics]:
            batch, discount, noise = inputs
            update = TD3Update(
                level.policy,
                lambda critics, view, unit: [level.score(each, view, unit) for each in critics],
                self._steps(),
                discount,
                action_cost=cost,
            )
            due = (twins.steps + 1) % _POLICY_DELAY == 0
            pair, targets, fit, _ = update.delayed_step(twins.pair, twins.targets, batch, noise, due, self.target_rate)
            return Twins(pair, targets, twins.steps + 1), fit

        def train() -> tuple[Twins, Metrics]:
            batch, discount = batches()
            noise = _TARGET_NOISE * jax.random.normal(key, batch.unit.shape, jnp.float32)
            inputs = batch, discount + 0 * batch.reward, jnp.clip(noise, -_TARGET_NOISE_CLIP, _TARGET_NOISE_CLIP)
            trained, metrics = lax.scan(step, twins, inputs)
            return trained, jax.tree.map(jnp.mean, metrics)

        return if_learning(when, twins, train)

    def _drawn(self, key: jax.Array, replay: Replay, steps: int, make: Callable[..., Any], inputs_each: int = 1) -> Any:
        """`make(key, env, number)` of uniform frames, with the leading axes [steps, batch_size].

        `inputs_each` are those that one call gives to a network.
        """
        frames_key, key = split(key)
        size = steps * self.batch_size
        made = map_in_pieces(make, inputs_each, jax.random.split(key, size), *replay.numbers(frames_key, size))
        return jax.tree.map(lambda leaf: leaf.reshape(steps, self.batch_size, *leaf.shape[1:]), made)
