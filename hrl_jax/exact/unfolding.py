"""From `Task` objects to a `TaskTree`, with every check on the way."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.envs.finite import as_model, check_distributions
from hrl_jax.exact.task import Task
from hrl_jax.exact.tree import TaskTree

MAX_DEPTH = 8
MAX_ENTRIES = 50_000_000  # states × paths through the tree × actions


class _Menu(NamedTuple):
    """What one task can call."""

    children: list[Any]
    available: np.ndarray  # [S, children]
    policy: np.ndarray  # [S, children]
    free: bool


def _table(task: Task, field: str, states: int, columns: int | None = None) -> np.ndarray:
    """A field as an array [states] or [states, columns]."""
    value, shape = getattr(task, field), (states,) if columns is None else (states, columns)
    if callable(value):
        value = np.reshape([value(*index) for index in np.ndindex(shape)], shape)
    array = np.asarray(value, float)
    if array.shape not in ((), shape[:1], shape):
        raise InputError(f"the {field} of {task} must be a constant or have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"the {field} of {task} must be finite")
    if field == "termination" and ((array < 0) | (array > 1)).any():
        raise InputError(f"the termination of {task} must be a probability, from 0 to 1")
    return np.broadcast_to(array.T, shape[::-1]).T


def _fixed_policy(task: Task, states: int, children: int) -> np.ndarray:
    policy = np.asarray(list(map(task.policy, range(states))) if callable(task.policy) else task.policy)
    if policy.dtype.kind in "iu" and policy.shape in ((), (states,)):
        if policy.min() < 0 or policy.max() >= children:
            raise InputError(f"the policy of {task} must choose positions from 0 to {children - 1}")
        policy = policy[..., None] == np.arange(children)
    if policy.shape not in ((children,), (states, children)):
        raise InputError(
            f"the policy of {task} must be positions of shape ({states},) or probabilities of shape "
            f"({states}, {children}), not {policy.dtype} of shape {policy.shape}"
        )
    policy = np.broadcast_to(policy, (states, children)).astype(float)
    check_distributions(policy, f"the probabilities of the policy of {task} in state")
    return policy


class _Unfolding:
    def __init__(self, terminal: np.ndarray, actions: int) -> None:
        self.terminal, self.states, self.actions = terminal, len(terminal), actions
        self.menus: dict[Task, _Menu] = {}
        self.heights: dict[Task, int] = {}
        self.callable_in: dict[Task, np.ndarray] = {}
        # An action above the last level stands there as a task of one frame.
        self.wrappers = [Task([a], termination=1, policy=0, name=f"action {a}") for a in range(actions)]
        self.vacant = Task([0], termination=1, policy=0, name="none")

    def _children(self, task: Task) -> tuple[list[Any], np.ndarray]:
        by_state = map(task.children, range(self.states)) if callable(task.children) else [task.children]
        rows = [list(row) for row in by_state]
        children = list(dict.fromkeys(child for row in rows for child in row))
        if not children:
            raise InputError(f"{task} has no children; give it tasks or actions to call")
        if not callable(task.children) and len(children) != len(rows[0]):
            raise InputError(f"{task} lists a child twice; keep one")
        for child in children:
            if not (isinstance(child, Task) or (isinstance(child, numbers.Integral) and child in range(self.actions))):
                raise InputError(
                    f"a child of {task} must be a Task or an action from 0 to {self.actions - 1}, not {child!r}"
                )
        listed = np.array([[child in row for child in children] for row in map(set, rows)])
        return children, np.broadcast_to(listed, (self.states, len(children)))

    def visit(self, task: Task, callers: tuple[Task, ...] = ()) -> int:
        """Reads a task and those below it, and returns how many levels they make."""
        if task in callers:
            cycle = " → ".join(t.name for t in (*callers[callers.index(task) :], task))
            raise InputError(f"the task tree has a cycle: {cycle}")
        if len(callers) + self.heights.get(task, 1) > MAX_DEPTH:
            raise InputError(f"the task tree is deeper than the limit of {MAX_DEPTH} levels")
        if task not in self.heights:
            children, listed = self._children(task)
            below = [self.visit(child, (*callers, task)) for child in children if isinstance(child, Task)]
            self.heights[task] = 1 + max(below, default=0)
            self.callable_in[task] = _table(task, "available", self.states) > 0
            self.menus[task] = self._menu(task, children, listed)
        return self.heights[task]

    def _menu(self, task: Task, children: list[Any], listed: np.ndarray) -> _Menu:
        everywhere = np.ones(self.states, bool)
        available = listed & np.stack([self.callable_in.get(child, everywhere) for child in children], 1)
        may_decide = ~self.terminal & (self.callable_in[task] | (_table(task, "termination", self.states) < 1))
        for state in np.flatnonzero(may_decide & ~available.any(1))[:1]:
            raise InputError(f"{task} can be running in state {state}, where none of its children is available")
        available[~available.any(1), 0] = True
        if task.policy is None:
            return _Menu(children, available, available / available.sum(1, keepdims=True), len(children) > 1)
        policy = _fixed_policy(task, self.states, len(children))
        for state, child in np.argwhere(may_decide[:, None] & (policy > 0) & ~available)[:1]:
            raise InputError(
                f"the policy of {task} calls {children[child]} in state {state}, where it is not available"
            )
        return _Menu(children, available, policy, False)

    def slots(self, task: Task, width: int, last: bool) -> tuple[list[Any], np.ndarray, np.ndarray]:
        """A task's menu spread over the `width` slots of its level."""
        menu = self.menus[task]
        available, policy = np.zeros((self.states, width), bool), np.zeros((self.states, width))
        columns = menu.children if last else list(range(len(menu.children)))
        available[:, columns], policy[:, columns] = menu.available, menu.policy
        if last:
            return list(range(width)), available, policy
        tasks = [child if isinstance(child, Task) else self.wrappers[child] for child in menu.children]
        return tasks + [self.vacant] * (width - len(tasks)), available, policy

    def objective(self, tasks: list[Task], level: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The rewards [tasks, S, A] and exit rewards [tasks, S, level + 1] of a level that has its own."""
        for task in tasks:
            if task.reward is None and _table(task, "exit_reward", self.states, level + 1).any():
                raise InputError(f"{task} has an exit reward but no reward; give it one, such as reward=0")
        if all(task.reward is None for task in tasks):
            return None
        for task in tasks:
            if task.reward is None and self._has_choices(task):
                raise InputError(
                    f"{task} serves its caller, but other tasks at level {level} have their own reward; "
                    "give it a reward or a fixed policy"
                )
        nothing = np.zeros((self.states, self.actions))
        rewards = [nothing if t.reward is None else _table(t, "reward", *nothing.shape) for t in tasks]
        return np.stack(rewards), np.stack([_table(t, "exit_reward", self.states, level + 1) for t in tasks])

    def _has_choices(self, task: Task) -> bool:
        """Whether the task, or one that serves it, has a policy to optimise."""
        servants = (child for child in self.menus[task].children if isinstance(child, Task) and child.reward is None)
        return self.menus[task].free or any(map(self._has_choices, servants))


def _timeout(task: Task) -> float:
    return math.inf if task.timeout is None else as_number(f"the timeout of {task}", task.timeout, int, 1)


def task_tree(env: Any, root: Task) -> TaskTree:
    """Checks the tasks below `root`, and turns them into the arrays that the solver and `TreeQ` take.

    Args:
        env: a finite environment, or its `FiniteModel`.
        root: the root task, with no reward, termination or timeout of its own.
    """
    model = as_model(env)
    states, actions = model.reward.shape
    unfolding = _Unfolding(np.asarray(model.terminal), actions)
    depth = unfolding.visit(root)
    if root.reward is not None or root.timeout is not None or _table(root, "termination", states).any():
        raise InputError("the root's reward and termination are the environment's; leave them out")
    for task in (*unfolding.wrappers, unfolding.vacant):
        unfolding.visit(task)
    real = [task for task in unfolding.menus if task not in unfolding.wrappers]
    identity: dict[Any, int] = {task: actions + number for number, task in enumerate(real)}
    identity |= {key: a for a, wrapper in enumerate(unfolding.wrappers) for key in (a, wrapper)}

    def spread(by_task: Any, nodes: np.ndarray) -> np.ndarray:
        """From [tasks, S, ...] to [S, *nodes.shape, ...], with every axis of the tree."""
        array = np.moveaxis(np.asarray(by_task)[nodes], nodes.ndim, 0)
        return array.reshape(array.shape + (1,) * (depth + 1 - array.ndim))

    fields: dict[str, list[Any]] = {name: [] for name in TaskTree.__dataclass_fields__}
    tasks, nodes = [root], np.zeros((), int)  # a level's distinct tasks, and which of them each node is
    for level in range(depth):
        last = level == depth - 1
        width = actions if last else max(len(unfolding.menus[task].children) for task in tasks)
        called = {c for task in tasks for c in unfolding.menus[task].children if isinstance(c, Task)}
        ages = int(max((_timeout(task) for task in called if task.timeout is not None), default=1))
        entries = states * nodes.size * width * ages * (1 if last else actions)
        if entries > MAX_ENTRIES:
            raise InputError(f"the task tree needs at least {entries:,} values; the limit is {MAX_ENTRIES:,}")
        children, available, policy = zip(*(unfolding.slots(task, width, last) for task in tasks), strict=True)
        elapsed = np.arange(width * ages) % ages
        free = [[unfolding.menus[task].free] for task in tasks]
        fields["available"].append(spread(np.repeat(available, ages, -1) & (elapsed == 0), nodes))
        fields["policies"].append(spread(np.repeat(policy, ages, -1) * (elapsed == 0), nodes))
        fields["identities"].append(
            spread(np.repeat([[[identity[c] for c in row]] for row in children], ages, -1), nodes)
        )
        fields["free"].append(spread(free, nodes))
        fields["learns"].append(bool(np.any(free)))

        own = unfolding.objective(tasks, level)
        fields["objectives"].append(level if own or level == 0 else fields["objectives"][-1])
        fields["rewards"].append(own and spread(own[0], nodes).swapaxes(level + 1, depth))
        fields["exits"].append(tuple(spread(column, nodes) for column in np.moveaxis(own[1], -1, 0)) if own else ())
        if last:
            break
        tasks = list(dict.fromkeys(child for row in children for child in row))
        number = {task: index for index, task in enumerate(tasks)}
        nodes = np.repeat([[number[child] for child in row] for row in children], ages, -1)[nodes]
        timed_out = elapsed + 1 >= np.array([_timeout(task) for task in tasks])[nodes]
        beta = spread([_table(task, "termination", states) for task in tasks], nodes)
        fields["terminations"].append(np.maximum(beta, timed_out.reshape(1, *beta.shape[1:])))
        fields["ages"].append(ages)
    fields["names"] = [task.name for task in (*unfolding.wrappers, *real)]
    return TaskTree(**{name: tuple(values) for name, values in fields.items()})
