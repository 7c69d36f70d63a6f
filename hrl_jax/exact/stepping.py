"""Acting with a task tree, through the same `hierarchy.step` as every learner."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax import hierarchy
from hrl_jax.core.random import seed_key, split
from hrl_jax.core.tables import read, sample
from hrl_jax.envs.finite import FiniteModel, as_model
from hrl_jax.exact.tree import Policies, TaskTree


def begin(tree: TaskTree) -> hierarchy.Running:
    """The `running` that `act` takes in an episode's first frame.

    Args:
        tree: the task tree.
    """
    return hierarchy.start(*[jnp.int32(0)] * (tree.depth - 1))


def act(
    key: jax.Array,
    tree: TaskTree,
    state: jax.Array,
    running: hierarchy.Running,
    masks: hierarchy.Masks,
    choose: Callable[[jax.Array, int, tuple[Any, ...]], jax.Array],
    values: Sequence[jax.Array] | None = None,
) -> hierarchy.Step:
    """One frame of a task tree: ends or interrupts running subtasks, then chooses down to an action.

    Args:
        key: a random key.
        tree: the task tree.
        state: the number of the current state.
        running: that of the last frame's `Step`, or `begin(tree)`. A choice is a position among the caller's children.
        masks: the execution mode, from `Mode.masks`.
        choose: the node policies. `choose(key, level, path)` returns an index on the next axis for the node at
            `path`, which indexes the axes above it.
        values: each level's values in this state, with the tree's axes and a state axis of length 1. Only guided
            modes need them.
    """

    def path(tasks: Sequence[Any], elapsed: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            task * ages + jnp.clip(frames, 0, ages - 1) if ages > 1 else task
            for task, frames, ages in zip(tasks, elapsed, tree.ages, strict=False)
        )

    def choose_task(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
        index = choose(key, level, path(above.choices, [frames - 1 for frames in above.elapsed]))
        return index // tree.ages[level] if level < tree.depth - 1 else index

    before, now = path(running.choices, [frames - 1 for frames in running.elapsed]), path(*running)
    terminations = [read(beta, state, *before[:level]).reshape(()) for level, beta in enumerate(tree.terminations, 1)]
    guide = values and [read(value, 0, *now[:level]).reshape(()) for level, value in enumerate(values)]
    return hierarchy.step(key, running, masks, terminations, choose_task, guide)


class Trajectories(NamedTuple):
    """Sampled episodes. Each array is [episodes, frames].

    Attributes:
        state: the state in which the frame began.
        task: the root's running choice, as a position among its children.
        action: the action taken.
        reward: the expected reward of that state and action.
        next_state: the state reached.
        valid: false for the frames after an episode's end.
    """

    state: Any
    task: Any
    action: Any
    reward: Any
    next_state: Any
    valid: Any


@functools.partial(jax.jit, static_argnames="frames")
def _simulate(
    keys: jax.Array, model: FiniteModel, tree: TaskTree, policies: Policies, masks: hierarchy.Masks, frames: int
) -> Trajectories:
    def frame(carry: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], Trajectories]:
        state, running, valid = carry
        act_key, move_key = split(key)

        def choose(key: jax.Array, level: int, path: tuple[Any, ...]) -> jax.Array:
            return sample(key, read(policies[level], state, *path).ravel())

        step = act(act_key, tree, state, running, masks, choose)
        outcome = sample(move_key, model.probability[state, step.action])
        reached = model.successor[state, outcome].astype(jnp.int32)
        task = (*step.running.choices, step.action)[0]
        record = Trajectories(state, task, step.action, valid * model.reward[state, step.action], reached, valid)
        return (reached, step.running, valid & ~model.terminal[reached]), record

    def episode(key: jax.Array) -> Trajectories:
        start_key, frames_key = split(key)
        first = (sample(start_key, model.start), begin(tree), jnp.bool_(True))
        return lax.scan(frame, first, jax.random.split(frames_key, frames))[1]

    return jax.vmap(episode)(keys)


def simulate(
    env: Any, tree: TaskTree, policies: Policies, mode: Any, *, episodes: int = 100, frames: int = 100, seed: int = 0
) -> Trajectories:
    """Samples episodes of an execution tree from the model.

    Args:
        env: a finite environment, or its `FiniteModel`.
        tree: a task tree for it.
        policies: the policy tree, an array for each level shaped like `tree.policies`.
        mode: the execution mode: a `Mode`, or what `as_mode` reads. It cannot be guided.
        episodes: how many to sample.
        frames: each is cut after this many. The environment's time limit does not apply.
        seed: the seed of the sampling.

    Returns:
        Arrays [episodes, frames] of the `state`, the root's running `task`, the `action`, the expected `reward` and
        the `next_state`, and whether each frame is `valid`, which it is not after its episode's end.
    """
    keys, masks = jax.random.split(seed_key(seed), episodes), hierarchy.as_mode(mode).masks(tree.depth)
    return _simulate(keys, as_model(env), tree, tuple(policies), masks, frames)
