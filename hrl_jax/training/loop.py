"""The training loop of one seed: collect a batch, record the episodes that ended, update."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.random import seed_key, split
from hrl_jax.core.settings import INT32_MAX
from hrl_jax.core.tables import write
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.hierarchy import Schedule
from hrl_jax.learners.base import Context, Learner, Spaces, Transition
from hrl_jax.training.episode import Episode, Keys, Player, episode_params, select
from hrl_jax.training.faults import fault

RECORDS = 256  # episodes that a run holds on the device before it waits for the host to collect them
MAX_FRAMES = 2_000_000_000  # per seed: the counters have 32 bits


class Config(NamedTuple):
    """Everything numeric that defines a run. Runs that differ only in these share a compilation."""

    seed: Any
    learner: Learner
    params: Any  # the environment's
    schedule: Schedule


class Count(NamedTuple):
    frames: Any
    episodes: Any

    def below(self, limit: "Count") -> Any:
        return (self.frames < limit.frames) & (self.episodes < limit.episodes)


UNLIMITED = Count(MAX_FRAMES, INT32_MAX)


class Run(NamedTuple):
    """All that a run changes. It holds no key: each is derived from the seed and `updates`."""

    state: Any  # the learner's
    episodes: Episode  # [num_envs, ...] in progress
    spent: Count
    updates: jax.Array
    diverged: Any  # the frame count when a reward or loss was not finite, or -1
    records: Any  # [RECORDS + batch, columns] of finished episodes: metrics by name, then which of several environments
    recorded: Any
    fault: Any = None  # where the environment is watched: 0, or what it did wrong


class Streams(NamedTuple):
    """A seed's independent keys."""

    init: jax.Array
    env: jax.Array
    frames: jax.Array
    update: jax.Array
    evaluation: jax.Array

    @classmethod
    def of(cls, seed: Any) -> "Streams":
        return cls(*split(seed_key(seed), len(cls._fields)))


def over(size: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap` over a leading axis, which for one element is left out: nested vmaps compile to slower code."""
    if size > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], arguments)))


def _player(spaces: Spaces, config: Config, state: Any, count: Count, budget: Count) -> Player:
    stage = config.schedule.at(count.episodes, count.frames)
    progress = jnp.maximum(count.frames / budget.frames, count.episodes / budget.episodes)
    context = Context(spaces, True, stage.behaviour, stage.targets, stage.frozen, progress)
    params = episode_params(spaces.env, Streams.of(config.seed).env, config.params, count.episodes)
    return Player(config.learner, state, params, context)


def begin(spaces: Spaces, config: Config) -> Run:
    learner, zero = config.learner, jnp.int32(0)
    state_key, episode_key = split(Streams.of(config.seed).init)
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), learner.init(state_key, spaces))
    player = _player(spaces, config, state, Count(zero, zero), UNLIMITED)
    episodes = over(learner.num_envs, player.begin, jax.random.split(episode_key, learner.num_envs))
    columns = len(episodes.totals) + (learner.num_envs > 1)
    records = jnp.zeros((RECORDS + learner.unroll * learner.num_envs, columns), jnp.float32)
    return Run(state, episodes, Count(zero, zero), zero, jnp.int32(-1), records, zero, zero if spaces.watched else None)


def running(run: Run, pause: Count) -> jax.Array:
    return run.spent.below(pause) & (run.recorded < RECORDS) & (run.diverged < 0)


def _record(run: Run, ended: jax.Array, totals: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    columns = [totals[name] for name in sorted(totals)]
    if ended.shape[1] > 1:
        columns.append(lax.broadcasted_iota(jnp.float32, ended.shape, 1))
    ended, rows = ended.ravel(), jnp.stack([column.ravel() for column in columns], axis=-1)
    if len(ended) == 1:
        # The next free row is overwritten until an episode ends in it.
        return write([run.records], [((run.recorded,), rows[0])])[0], run.recorded + ended[0]
    slots = jnp.where(ended, run.recorded + jnp.cumsum(ended) - 1, len(run.records))
    return run.records.at[slots].set(rows, mode="drop"), run.recorded + ended.sum(dtype=jnp.int32)


def _collect(player: Player, config: Config, run: Run, active: jax.Array, budget: Count) -> tuple[Run, Transition, Any]:
    """Plays one batch. Returns the run, its transitions, and the episodes' totals at each."""
    spaces, learner, streams = player.spaces, config.learner, Streams.of(config.seed)
    envs = jnp.arange(learner.num_envs, dtype=jnp.int32)

    def frame(carry: tuple[Episode, Count], time: Any) -> tuple[tuple[Episode, Count], tuple[Transition, Any]]:
        episodes, count = carry
        next_params = episode_params(spaces.env, streams.env, config.params, count.episodes + 1)

        def play(env: jax.Array, episode: Episode) -> tuple[Episode, Transition, Any]:
            number = (run.updates * learner.unroll + time) * learner.num_envs + env
            keys = Keys(*split(jax.random.fold_in(streams.frames, number), 3))
            return player.play(keys, episode, next_params)

        played, transitions, totals = over(learner.num_envs, play, envs, episodes)
        ended = (transitions.terminated | transitions.truncated).astype(jnp.int32)
        valid = active & Count(count.frames + envs, count.episodes + jnp.cumsum(ended) - ended).below(budget)
        count = Count(count.frames + valid.sum(dtype=jnp.int32), count.episodes + (valid * ended).sum(dtype=jnp.int32))
        episodes = over(learner.num_envs, select, valid, played, episodes)
        return (episodes, count), (transitions._replace(valid=valid), totals)

    if learner.unroll > 1:
        times = jnp.arange(learner.unroll, dtype=jnp.int32)
        (episodes, count), (batch, totals) = lax.scan(frame, (run.episodes, run.spent), times)
    else:
        (episodes, count), outputs = frame((run.episodes, run.spent), 0)
        batch, totals = jax.tree.map(lambda leaf: leaf[None], outputs)
    return run._replace(episodes=episodes, spent=count), batch, totals


def _batch_limit(config: Config, spent: Count, budget: Count) -> Count:
    """Under an episode budget a batch ends with its stage, or one batch could take all the episodes of the next."""
    if not config.learner.batched or config.learner.depth == 1:
        return budget
    ahead = (config.schedule.stage_two > spent.episodes) & (budget.frames == MAX_FRAMES)
    next_stage = jnp.where(ahead, config.schedule.stage_two, INT32_MAX).min()
    return budget._replace(episodes=jnp.minimum(budget.episodes, next_stage))


def iterate(spaces: Spaces, config: Config, run: Run, pause: Count, budget: Count) -> Run:
    """Collects one batch and learns from it. A run that is not `running` is left as it is.

    `pause` is looked at between batches and `budget` at every frame, so pausing never changes a run.
    """
    learner, active = config.learner, running(run, pause)
    player = _player(spaces, config, learner.deployed(run.state), run.spent, budget)
    played, batch, totals = _collect(player, config, run, active, _batch_limit(config, run.spent, budget))
    key = jax.random.fold_in(Streams.of(config.seed).update, run.updates)
    state, loss = learner.update(run.state, batch, key, player.context)
    if not learner.ignores_invalid:
        state = select(active, state, run.state)
    healthy = jnp.isfinite(loss) & jnp.all(jnp.isfinite(batch.reward) | ~batch.valid)
    diverged = jnp.where(active & ~healthy, played.spent.frames, run.diverged)
    records, recorded = _record(run, batch.valid & (batch.terminated | batch.truncated), totals)
    played = played._replace(state=state, updates=run.updates + active, diverged=diverged)
    if spaces.watched:
        limit = player.params.max_steps_in_episode
        limit = jnp.where(budget.frames < MAX_FRAMES, limit, jnp.minimum(limit, MAX_STEPS))
        watch = functools.partial(over, learner.num_envs, functools.partial(fault, spaces, limit=limit))
        faults = batch.valid * over(learner.unroll, watch, batch, totals["steps"])
        played = played._replace(fault=jnp.maximum(run.fault, faults.max()))
    return played._replace(records=records, recorded=recorded)
