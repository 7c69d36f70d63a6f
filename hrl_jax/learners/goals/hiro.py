"""HIRO (Nachum et al. 2018): a manager that gives subgoals to a worker, with both trained off-policy."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax import hierarchy
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.learners.actor_critic import Batch
from hrl_jax.learners.base import Context, Decision, Spaces, Transition
from hrl_jax.learners.goals.level import Level, goal_env
from hrl_jax.learners.goals.two_levels import Played, Twins, TwoLevels
from hrl_jax.parts.arrays import prefixed
from hrl_jax.parts.optimizers import Metrics
from hrl_jax.parts.replay import Frame
from hrl_jax.parts.schedules import Rate, rate

_CANDIDATE_SPREAD = 0.5  # as a share of half the range of subgoals


class HIROState(NamedTuple):
    manager: Twins
    worker: Twins
    replay: Any = None


def likeliest(candidates: jax.Array, actions: jax.Array, valid: jax.Array, policy: Any) -> jax.Array:
    """The off-policy correction: the subgoal under which today's worker would come nearest to doing what it did.

    Args:
        candidates: [candidates, ...] subgoals. The first wins a tie.
        actions, valid: [frames, size] those that were taken, and [frames] which of them count.
        policy: from a subgoal to the worker's actions in those frames.
    """
    errors = ((jax.vmap(policy)(candidates) - actions) ** 2).sum(-1)
    return candidates[jnp.where(valid, errors, 0).sum(1).argmin()]


class HIRO(TwoLevels):
    """Hierarchical RL with off-policy correction (Nachum et al. 2018), for a `GoalEnv`, best with a dense reward.

    Every `period` frames a manager gives a subgoal, and is paid the task's rewards. The worker is paid minus its
    distance from that subgoal. Both are TD3. Any float can be a `Linear`, or a function of the frames trained.

    Args:
        period: c, the frames of a subgoal. The manager takes one gradient step for so many of the worker's.
        reach: a subgoal lies at most so many frames away, at the `speed` of the environment's space of them.
        candidates: the random subgoals that the correction tries, beside the given and the achieved one.
        correction: whether replay relabels subgoals at all.
        manager_discount: γ for each `period` frames.
        reward_scale: the factor on the manager's rewards.
        subgoal_noise: the deviation of its exploration noise, as a share of half the range.
        action_cost: as in `GraphPlanner`.
        hidden, network, optimizer: as in `HAC`.
        discount, action_noise: as in `TD3`, for the worker.
        learning_rate, target_rate, num_envs, unroll, capacity, batch_size, gradient_steps,
        learning_starts: as in `TD3`.
    """

    period: int = setting(10, low=1, high=1000)
    reach: int = setting(40, low=1, high=2**24)
    candidates: int = setting(8, low=0, high=1000)
    correction: bool = True
    manager_discount: float = setting(0.97, low=0, high=1)
    reward_scale: float = setting(0.01, low=0)
    subgoal_noise: Rate = rate(0.3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < (least := 2 * self.num_envs * self.period):
            raise InputError(f"capacity must hold 2 × num_envs × period frames; the nearest valid value is {least}")

    def _levels(self, spaces: Spaces) -> tuple[Level, Level]:
        env = goal_env(self.label(), spaces)
        return (
            Level(env, env.goals, env.subgoals, 1, self.reach, self.torso, relative=True),
            Level(env, env.subgoals, spaces.action, self.period, 1, self.torso, relative=True),
        )

    def init(self, key: jax.Array, spaces: Spaces) -> HIROState:
        levels = self._levels(spaces)
        manager, worker = map(self._new_twins, levels, split(key))
        return HIROState(manager, worker, self._new_replay(levels[1], spaces))

    def deployed(self, state: HIROState) -> HIROState:
        return HIROState(state.manager.deployed(), state.worker.deployed())

    def with_options(self, state: HIROState, agent: HIROState) -> HIROState:
        return state._replace(worker=state.worker.starting_from(agent.worker))

    def starting_from(self, state: HIROState, agent: HIROState) -> HIROState:
        return self.with_options(state, agent)._replace(manager=state.manager.starting_from(agent.manager))

    def init_memory(self, spaces: Spaces) -> hierarchy.Running:
        return hierarchy.start(jnp.zeros(self._levels(spaces)[0].size, jnp.float32))

    def act(
        self, state: HIROState, memory: hierarchy.Running, observation: Any, key: jax.Array, context: Context
    ) -> Decision:
        (manager, worker), body = self._levels(context.spaces), observation["state"]

        # A subgoal is kept as a place. That is the paper's offset, moved in each frame by what the body has moved.
        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            if level:
                noise = self.action_noise * ~context.frozen[0] if context.exploring else 0
                return self._unit(worker, state.worker, worker.view(body, above.choices[0]), key, noise, context)
            view, noise = manager.view(body, observation["goal"]), self.subgoal_noise * context.exploring
            return manager.command(body, self._unit(manager, state.manager, view, key, noise, context))

        step = hierarchy.step(key, memory, context.masks, [jnp.float32(memory.elapsed[0] >= self.period)], choose)
        played = Played(step.action, step.running.choices[0], observation["goal"], step.running.elapsed[0] - 1)
        return Decision(worker.command(body, step.action), step.running, played, {"switches": step.switched})

    def _workers(self, levels: tuple[Level, Level], frame: Frame) -> Batch:
        """The end of an episode is none for the worker, whose subgoal has nothing to do with it."""
        (manager, worker), subgoal = levels, frame.choice.subgoal
        view, next_view = (worker.view(body, subgoal) for body in (frame.observation, frame.next_observation))
        achieved = worker.goals.project(frame.next_observation)
        gap = manager.unit(frame.observation, subgoal) - manager.unit(frame.observation, achieved)
        return Batch(view, frame.choice.unit, next_view, -jnp.linalg.norm(gap), jnp.bool_(False), jnp.bool_(True))

    def _managers(
        self, levels: tuple[Level, Level], state: HIROState, markov: Any, key: jax.Array, env: Any, number: Any
    ) -> tuple[Batch, jax.Array]:
        """The command under which a frame was played, and its discount; or with a `markov` target, that frame alone."""
        (manager, worker), replay, offsets = levels, state.replay, jnp.arange(self.period, dtype=jnp.int32)
        start = number - jnp.where(markov, 0, replay.at(env, number).choice.age)
        frames = replay.at(env, start + offsets)
        played = (frames.choice.age == offsets) & (start + offsets < replay.added[env])
        valid = jnp.where(markov, offsets == 0, played)
        first, last = (jax.tree.map(lambda leaf, at=at: leaf[at], frames) for at in (0, valid.sum() - 1))
        subgoal, body = first.choice.subgoal, first.observation
        if self.correction:
            achieved = manager.unit(body, worker.goals.project(last.next_observation))
            noise = jax.random.normal(key, (self.candidates, manager.size), jnp.float32)
            units = jnp.clip(jnp.vstack([achieved, achieved + _CANDIDATE_SPREAD * noise]), -1, 1)

            def policy(subgoal: jax.Array) -> jax.Array:
                views = jax.vmap(worker.view, (0, None))(frames.observation, subgoal)
                return worker.policy(state.worker.pair.actor.params, views)

            candidates = jnp.vstack([subgoal, jax.vmap(manager.command, (None, 0))(body, units)])
            subgoal = likeliest(candidates, frames.choice.unit, valid, policy)
        view, next_view = (manager.view(each, first.choice.goal) for each in (body, last.next_observation))
        # Each frame has its share of the discount, so that commands of any length have values on one scale.
        discounts = self.manager_discount ** (jnp.float32(offsets) / self.period)
        reward = self.reward_scale * jnp.where(valid, discounts * frames.reward, 0).sum()
        whole = start >= replay.added[env] - replay.length
        batch = Batch(view, manager.unit(body, subgoal), next_view, reward, last.terminated, whole)
        return batch, self.manager_discount ** (valid.sum() / self.period)

    def update(
        self, state: HIROState, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[HIROState, Metrics]:
        levels, keys, markov = self._levels(context.spaces), split(key, 4), context.targets[0].always[0] > 0.5
        replay, learning = self._stored(state.replay, batch, batch.extras)
        state = state._replace(replay=replay)

        def workers() -> tuple[Batch, Any]:
            made = self._drawn(
                keys[0], replay, self.gradient_steps, lambda _, *at: self._workers(levels, replay.at(*at))
            )
            return made, self.discount

        def managers() -> tuple[Batch, Any]:
            steps = math.ceil(self.gradient_steps / self.period)
            make = functools.partial(self._managers, levels, state, markov)
            tried = self.period * (self.candidates + 2) if self.correction else 1
            return self._drawn(keys[1], replay, steps, make, tried)

        worker, fit = self._fit(
            levels[1], state.worker, workers, keys[2], learning & ~context.frozen[0], self.action_cost
        )
        manager, own = self._fit(levels[0], state.manager, managers, keys[3], learning & context.root_learns)
        metrics = prefixed("worker", fit) | prefixed("manager", own) | {"loss": fit["loss"] + own["loss"]}
        return HIROState(manager, worker, replay), metrics
