"""One frame of an execution tree, sampled (`step`) and in expectation (`continuation`).

A frame has four stages (P1, 4.1): preparation, decision, interaction and termination. `step` makes one
turn of that cycle from one interaction to the next, so that its caller can own the environment.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.tables import computed_once
from hrl_jax.hierarchy.modes import Masks


class Running(NamedTuple):
    """The subtask that runs at each of the levels 1 to depth - 1.

    Attributes:
        choices: for each level, what the level above chose, such as an option's number or a subgoal.
        elapsed: for each level, an integer scalar: the frames that its subtask has acted in, the latest included. It
            is 0 only before an episode's first frame.
    """

    choices: tuple[Any, ...]
    elapsed: tuple[jax.Array, ...]


class Step(NamedTuple):
    """What `step` decided in one frame. The last three fields are scalars.

    Attributes:
        action: what the lowest level chose.
        running: the subtasks that now run, to pass to the next frame's `step`.
        exit: the level of the caller of the highest subtask that terminated (P1, Definition C.4); depth - 1 if
            none did.
        authority: the highest level that chose in this frame (P1, Definition C.7); depth - 1 if no subtask was
            interrupted.
        switched: whether any running subtask was replaced by a different one.
    """

    action: Any
    running: Running
    exit: jax.Array
    authority: jax.Array
    switched: jax.Array


def start(*placeholders: Any) -> Running:
    """The `Running` before an episode's first frame, in which every level will choose.

    Args:
        *placeholders: for each subtask level, any value with the shape and type of its choices.
    """
    return Running(placeholders, tuple(jnp.int32(0) for _ in placeholders))


def interrupts(masks: Masks, terminations: Sequence[Any], values: Sequence[Any] | None = None) -> list[Any]:
    """The interrupt probability β̂ of each subtask level, from its termination probability β.

    Args:
        masks: the execution mode, from `Mode.masks`.
        terminations: β of each subtask level, from level 1 down; scalars or arrays.
        values: the value of each level, from the root down, if it chooses now. Only guided modes need them: a level
            is interrupted where its caller's value is above that of carrying on (P1, Theorem 4.3).
    """
    fires = [jnp.maximum(beta, masks.always[level]) for level, beta in enumerate(terminations)]
    if masks.guided is None:
        return fires
    if values is None:
        raise InputError("a value-guided mode needs the value of every level")
    for level in reversed(range(len(fires))):
        better = values[level] > continuation(fires[level + 1 :], values[level + 1 :])
        fires[level] = jnp.maximum(fires[level], better * masks.guided[level])
    return fires


def continuation(fires: Sequence[Any], values: Sequence[Any]) -> Any:
    """The expectation of `values[i]` when i is the first entry of `fires` to fire, and `values[-1]` if none does.

    The weights are γ of P1's Definition C.10 when `fires` holds terminations, and γ̂ of C.11 for interrupts.

    Args:
        fires: the probability that each subtask level ends, from the highest down.
        values: one more than `fires`: the value of each such level's caller choosing again, and last that of
            carrying on.
    """
    expected = values[-1]
    for probability, value in zip(reversed(fires), reversed(values[:-1]), strict=True):
        expected = probability * value + (1 - probability) * expected
    return expected


def first_to_fire(fired: Sequence[jax.Array]) -> jax.Array:
    """The index of the first true entry, or their number if there is none.

    Args:
        fired: whether each subtask level ended, from the highest down.
    """
    first = jnp.int32(len(fired))
    for level in reversed(range(len(fired))):
        first = jnp.where(fired[level], level, first)
    return first


def step(
    key: jax.Array,
    running: Running,
    masks: Masks,
    terminations: Sequence[Any],
    choose: Callable[[jax.Array, int, Running], Any],
    values: Sequence[Any] | None = None,
) -> Step:
    """One frame of a hierarchy: ends or interrupts running subtasks, then lets each level from there down choose.

    These are the termination, preparation and decision stages of P1's Section 4.1. The caller steps the environment.

    Args:
        key: a random key.
        running: that of the last frame's `Step`, or from `start` in an episode's first frame.
        masks: the execution mode, from `Mode.masks`.
        terminations: a scalar β for each running subtask, in the state just reached, timeouts included.
        choose: the node policies. `choose(key, level, above)` returns a subtask, or at the last level an action,
            where `above` is the `Running` of the subtasks that lead to that node. It is called for every level in
            every frame, and its subtask is dropped where the running one carries on.
        values: as in `interrupts`, for guided modes.
    """
    levels = len(running.choices)
    chex.assert_shape(masks.always, (levels,))
    chex.assert_rank(list(terminations), 0)
    *keys, action_key = split(key, 2 * levels + 1)

    # Termination and preparation share a draw per level, so that they coincide under SME.
    draws = [jax.random.uniform(key, dtype=jnp.float32) for key in keys[:levels]]
    fresh = [jnp.equal(frames, 0) for frames in running.elapsed]

    def highest(probabilities: Sequence[Any]) -> jax.Array:
        return first_to_fire([new | (draw < p) for new, draw, p in zip(fresh, draws, probabilities, strict=True)])

    authority = computed_once(highest(interrupts(masks, terminations, values)))

    choices: tuple[Any, ...] = ()
    elapsed: tuple[jax.Array, ...] = ()
    switched = jnp.bool_(False)
    for level, (previous, frames) in enumerate(zip(*running, strict=True)):
        decides = authority <= level
        proposed = choose(keys[levels + level], level, Running(choices, elapsed))
        choice = jax.tree.map(functools.partial(jnp.where, decides), proposed, previous)
        for new, old in zip(jax.tree.leaves(choice), jax.tree.leaves(previous), strict=True):
            switched |= ~fresh[level] & jnp.any(new != old)
        choices += (choice,)
        elapsed += (jnp.where(decides, 1, frames + 1),)
    running = Running(choices, elapsed)
    return Step(choose(action_key, levels, running), running, highest(terminations), authority, switched)
