"""One environment's past frames, and the three kinds of transition that HAC makes of them when it samples."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.random import split
from hrl_jax.core.tables import scale_to_index
from hrl_jax.envs.goals import GoalSpace
from hrl_jax.parts.replay import RingBuffer


class Frame(NamedTuple):
    state: jax.Array
    next_state: jax.Array
    commands: tuple[jax.Array, ...]  # the goal, each subgoal, and the action: level i is asked [i] and gives [i + 1]
    missed: jax.Array  # [levels] the level's previous command was tested, and the level below ran out of attempts


class Relabelled(NamedTuple):
    """A transition of one level."""

    state: jax.Array
    goal: jax.Array
    command: jax.Array
    reward: jax.Array
    next_state: jax.Array
    done: jax.Array
    valid: jax.Array


class History(NamedTuple):
    """Frames are grouped into spans, one for each command: tier 0 has the episodes, and the last single frames."""

    frames: RingBuffer
    spans: RingBuffer  # for each frame, [tiers] the numbers of the spans that it lies in
    starts: tuple[RingBuffer, ...]  # for each tier, the first frame of every span

    @classmethod
    def empty(cls, example: Frame, capacity: int) -> "History":
        tiers = len(example.commands)
        starts = tuple(RingBuffer.empty(jnp.int32(0), capacity) for _ in range(tiers))
        return cls(RingBuffer.empty(example, capacity), RingBuffer.empty(jnp.zeros(tiers, jnp.int32), capacity), starts)

    def add(self, frames: Frame, new: jax.Array, valid: jax.Array) -> "History":
        """`new` is [frames, tiers]: whether each command was given in that frame."""
        times = self.frames.added + jnp.arange(len(valid), dtype=jnp.int32)
        spans = jnp.stack([starts.added for starts in self.starts]) + jnp.cumsum(new, 0, jnp.int32) - 1
        starts = tuple(starts.add(times, valid & new[:, tier]) for tier, starts in enumerate(self.starts))
        return History(self.frames.add(frames, valid), self.spans.add(spans, valid), starts)

    def kept(self, tier: int) -> tuple[jax.Array, jax.Array]:
        """The first and last span of a tier that has ended and is still whole."""
        oldest = self.frames.added - self.frames.capacity
        return jnp.where(oldest > 0, self.spans.row(oldest)[tier] + 1, 0), self.starts[tier].added - 2

    def end(self, tier: int, span: jax.Array) -> jax.Array:
        """The last frame of a span, so far."""
        starts = self.starts[tier]
        return jnp.where(span + 1 < starts.added, starts.row(span + 1), self.frames.added) - 1

    def siblings(self, tier: int, time: jax.Array, of: int) -> tuple[jax.Array, jax.Array]:
        """The first and last kept span of a tier within the span of tier `of` that holds a frame."""
        (oldest, newest), parent = self.kept(tier), self.spans.row(time)[of]
        began = jnp.maximum(self.starts[of].row(parent), self.frames.added - self.frames.capacity)
        first, last = (self.spans.row(frame)[tier] for frame in (began, self.end(of, parent)))
        return jnp.maximum(first, oldest), jnp.minimum(last, newest)


def between(key: jax.Array, first: jax.Array, last: jax.Array) -> jax.Array:
    return first + scale_to_index(jax.random.uniform(key, dtype=jnp.float32), jnp.maximum(last - first + 1, 1))


def relabelled(
    history: History,
    level: int,
    spaces: tuple[GoalSpace, GoalSpace | None],
    span: jax.Array,
    hindsight: jax.Array,
    penalty: Any,
) -> Relabelled:
    """What a level learns from its command number `span`. `spaces` are those of its goal and of that command.

    The goal is the real one if `hindsight` is negative, and else what command number `hindsight` achieved.
    A `penalty` above 0 makes it the transition of a failed subgoal test.
    """
    (goals, subgoals), tier = spaces, level + 1
    first, last = history.frames.row(history.starts[tier].row(span)), history.frames.row(history.end(tier, span))
    achieved = goals.project(history.frames.row(history.end(tier, hindsight)).next_state)
    goal, command = jnp.where(hindsight < 0, first.commands[level], achieved), first.commands[tier]
    if subgoals is not None:
        as_given = subgoals.reached(last.next_state, command) | (penalty > 0)
        command = jnp.where(as_given, command, subgoals.project(last.next_state))
    return _scored(goals, first.state, goal, command, last, penalty)


def _scored(
    goals: GoalSpace, state: jax.Array, goal: jax.Array, command: jax.Array, last: Frame, penalty: Any = 0
) -> Relabelled:
    reached = goals.reached(last.next_state, goal)
    reward = jnp.where(penalty > 0, -penalty, reached - jnp.float32(1))
    return Relabelled(state, goal, command, reward, last.next_state, reached | (penalty > 0), jnp.bool_(True))


def sample_command(
    key: jax.Array,
    history: History,
    level: int,
    spaces: tuple[GoalSpace, GoalSpace | None],
    hindsight_goals: Any,
    penalty: Any,
) -> Relabelled:
    """A uniform command of the level, then one of its copies: as it was, with a hindsight goal, or penalised."""
    tier, (span_key, copy_key, goal_key) = level + 1, split(key, 3)
    oldest, newest = history.kept(tier)
    span = between(span_key, oldest, newest)
    missed = history.frames.row(history.starts[tier].row(span + 1)).missed[level]
    copy = between(copy_key, jnp.int32(0), hindsight_goals + missed)
    first, last = history.siblings(tier, history.starts[tier].row(span), level)
    hindsight = jnp.where(copy == 1, last, between(goal_key, first, last))
    penalised = copy > hindsight_goals
    made = relabelled(
        history, level, spaces, span, jnp.where((copy == 0) | penalised, -1, hindsight), penalty * penalised
    )
    return made._replace(valid=newest >= oldest)


def sample_frame(key: jax.Array, history: History, level: int, goals: GoalSpace, hindsight_goals: Any) -> Relabelled:
    """One frame with the subgoal that the level commanded in it, under its real goal or one achieved later."""
    tier, (time_key, copy_key, goal_key) = len(history.starts) - 1, split(key, 3)
    oldest, newest = history.kept(tier)
    frame = history.frames.row(time := between(time_key, oldest, newest))
    later = history.frames.row(between(goal_key, time, history.siblings(tier, time, level)[1]))
    real = between(copy_key, jnp.int32(0), hindsight_goals) == 0
    goal = jnp.where(real, frame.commands[level], goals.project(later.next_state))
    return _scored(goals, frame.state, goal, frame.commands[level + 1], frame)._replace(valid=newest >= oldest)
