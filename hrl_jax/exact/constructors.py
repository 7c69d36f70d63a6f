"""Ready task trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.envs.finite import FiniteModel, as_model
from hrl_jax.envs.grid.layout import distances_to, graph
from hrl_jax.exact.task import Task
from hrl_jax.exact.tree import TaskTree
from hrl_jax.exact.unfolding import MAX_ENTRIES, task_tree

_MOST_SUBGOALS = 400  # in the default tree, which has one for every state


def flat_tree(states: int, actions: int) -> TaskTree:
    """A root that calls the actions."""
    nowhere = np.zeros((states, 1), int)
    ones = np.ones((states, actions, 1))
    model = FiniteModel(nowhere, ones, ones[..., 0], np.zeros(states, bool), np.full(states, 1 / states))
    return task_tree(model, Task(range(actions), name="root"))


def option_tree(env: Any, terminations: Sequence[Any], policies: Sequence[Any] | None = None) -> TaskTree:
    """A root over options (Sutton, Precup and Singh 1999), each of which may start anywhere and take any action.

    Args:
        env: a finite environment, or its `FiniteModel`.
        terminations: β of each option: a constant, an array over states, or a function of the state.
        policies: each option's fixed policy, as in `Task`. Without them the options' policies are optimised.
    """
    model = as_model(env)
    if policies is not None and len(policies) != len(terminations):
        raise InputError(f"there are {len(terminations)} terminations but {len(policies)} policies")
    actions = range(model.reward.shape[1])
    options = [
        Task(actions, termination=beta, policy=None if policies is None else policies[n], name=f"option {n}")
        for n, beta in enumerate(terminations)
    ]
    return task_tree(model, Task(options, name="root"))


class _Walks:
    """Shortest ways between states, as if every action did what it is meant to."""

    def __init__(self, model: FiniteModel) -> None:
        likeliest = np.take_along_axis(np.asarray(model.successor), np.argmax(model.probability, -1), 1)
        self.moves = likeliest if model.moves is None else np.asarray(model.moves)
        self.edges = graph(self.moves)
        self.terminal = np.asarray(model.terminal)

    def distances(self, goals: Any) -> np.ndarray:
        if len(goals) * self.moves.size > MAX_ENTRIES:
            raise InputError(f"{len(goals):,} subgoals are too many; {MAX_ENTRIES // self.moves.size:,} fit here")
        return distances_to(self.edges, goals)

    def task(self, goal: int, distance: np.ndarray, children: Any = None, *, walk: bool = True, **fields: Any) -> Task:
        """Reaching `goal` at a cost of 1 a frame. Without children it calls actions, and may just walk."""
        policy = distance[self.moves].argmin(1) if children is None and walk else None
        # Otherwise ending the episode early would be as good as arriving.
        exit_reward = -np.where(np.isinf(distance), len(distance), distance)
        return Task(
            range(self.moves.shape[1]) if children is None else children,
            termination=(distance == 0) | np.isinf(distance),
            policy=policy,
            reward=-1.0,
            exit_reward=exit_reward,
            name=f"reach {goal}",
            **fields,
        )


def subgoal_tree(env: Any, distances: int | Sequence[int] = 5, *, timeouts: Any = None, walk: bool = True) -> TaskTree:
    """A tree with levels of subgoals, as in P1. Each subtask is to reach one state, at a cost of 1 a frame.

    A subgoal can be called from the states at its level's distance from it, and from states that have no subgoal
    so far away if it is among their farthest.

    Args:
        env: a finite environment, or its `FiniteModel`.
        distances: that distance, in moves, for each level of subgoals from the top down; a number for one level.
        timeouts: the frames after which a subtask ends anyway, one for all levels or one for each. With them, a
            subtask is a (subgoal, elapsed time) pair.
        walk: whether the lowest subtasks take the shortest way. If not, their policies are optimised.
    """
    model = as_model(env)
    steps = [as_number("a subgoal distance", step, int, 1) for step in np.atleast_1d(distances)]
    limits = list(timeouts) if np.ndim(timeouts) else [timeouts] * len(steps)
    if len(limits) != len(steps):
        raise InputError(f"there are {len(steps)} distances but {len(limits)} timeouts")
    walks = _Walks(model)
    distance = walks.distances(np.arange(len(walks.moves)))
    farthest = np.where(np.isinf(distance), 0, distance).max(0)
    tasks = None
    for step, timeout in reversed(list(zip(steps, limits, strict=True))):
        near = distance == np.minimum(step, farthest)
        tasks = [
            walks.task(goal, distance[goal], tasks, walk=walk, available=near[goal], timeout=timeout)
            for goal in range(len(distance))
        ]
    return task_tree(model, Task(tasks or [], name="root"))


def landmark_tree(env: Any, count: int = 8, *, timeout: int | None = None) -> TaskTree:
    """A root over options that take the shortest way to landmarks: the goal, and states as far apart as can be.

    Args:
        env: a finite environment, or its `FiniteModel`.
        count: the number of options.
        timeout: the frames after which an option ends anyway.
    """
    model = as_model(env)
    walks = _Walks(model)
    landmarks = [int(walks.terminal.argmax())]
    distance = list(walks.distances(landmarks))
    count = as_number("the number of options", count, int, 1, np.isfinite(distance[0]).sum())
    if count * walks.moves.size > MAX_ENTRIES:
        raise InputError(f"{count:,} options are too many; {MAX_ENTRIES // walks.moves.size:,} fit here")
    nearest = np.where(np.isinf(distance[0]), -1, distance[0])
    while len(landmarks) < count:
        landmarks.append(int(nearest.argmax()))
        distance.extend(walks.distances(landmarks[-1:]))
        nearest = np.minimum(nearest, distance[-1])
    options = [walks.task(goal, row, timeout=timeout) for goal, row in zip(landmarks, distance, strict=True)]
    return task_tree(model, Task(options, name="root"))


def default_tree(env: Any, *, timeout: int | None = None) -> TaskTree:
    """P1's subgoals at distance 5 for up to 400 states, and 8 landmark options for more.

    Args:
        env: a finite environment, or its `FiniteModel`.
        timeout: the frames after which a subtask ends anyway.
    """
    model = as_model(env)
    return (
        subgoal_tree(model, timeouts=timeout)
        if len(model.terminal) <= _MOST_SUBGOALS
        else landmark_tree(model, timeout=timeout)
    )
