"""A task tree as arrays.

For a tree of depth D, every array has the axes [state, level 1, ..., level D - 1, action], with length 1
where it does not depend on one. The nodes of level h therefore choose along axis h + 1. A level whose
tasks time out has one entry on its axis for each (task, frames elapsed).
"""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hrl_jax.core.errors import InputError

Policies = tuple[Any, ...]
"""For each level, the probability of each choice: the policy tree Π."""


class Execution(NamedTuple):
    """An execution tree without its mode. A tabular learner that gives one is evaluated exactly.

    The arrays have the axes of a `TaskTree`'s, for a tree of depth D.

    Args:
        policies: for each of the levels 0 to D - 1, the probability of each choice.
        terminations: β of each of the levels 1 to D - 1.
        ages: as in `TaskTree`; empty if nothing times out.
        values: for each of the levels 0 to D - 1, the value of its nodes. Only guided modes need them.
    """

    policies: Policies
    terminations: tuple[Any, ...] = ()
    ages: tuple[int, ...] = ()
    values: Sequence[Any] | None = None


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TaskTree:
    """A task tree as arrays, built by `task_tree` or a constructor such as `subgoal_tree`.

    For a tree of depth D, every array has the axes [state, level 1, ..., level D - 1, action], with length 1 where it
    does not depend on one. The nodes of level h choose along axis h + 1. Tuples run over levels, from the root down,
    unless stated.

    Attributes:
        available: booleans, the choices that each node has in each state.
        policies: the probability of each choice: the fixed policies, and elsewhere uniform over the available choices.
        free: booleans, the nodes whose policy is optimised.
        terminations: β of levels 1 to D - 1, timeouts included.
        rewards: the reward per frame; None for the root and for a level that serves its caller.
        exits: for a level with its own reward, the exit rewards by the level of the highest task that ended.
        identities: which action or task each choice is, as an index into `names`.
        ages: for levels 1 to D - 1, how many entries each task has on its level's axis: one for each number of frames
            elapsed, up to the level's longest timeout, or just one.
        objectives: the level whose reward each level serves.
        learns: whether each level has a free node.
        names: those of the actions, in order, and then of the tasks.
    """

    available: tuple[Any, ...]
    policies: Policies
    free: tuple[Any, ...]
    terminations: tuple[Any, ...]
    rewards: tuple[Any, ...]
    exits: tuple[tuple[Any, ...], ...]
    identities: tuple[Any, ...]
    ages: tuple[int, ...] = _static()
    objectives: tuple[int, ...] = _static()
    learns: tuple[bool, ...] = _static()
    names: tuple[str, ...] = _static()

    @property
    def depth(self) -> int:
        """The number of levels that choose, the root included: 1 for a flat tree, and 2 for options."""
        return len(self.available)

    @property
    def shape(self) -> tuple[int, ...]:
        """The full length of each axis: (states, level 1, ..., level D - 1, actions)."""
        return tuple(self.available[-1].shape)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the tree's arrays and structure, by which trees are compared. Names do not count."""
        leaves = jax.tree.leaves(self)
        digest = hashlib.sha256(repr((self.shape, self.ages, self.objectives, len(leaves))).encode())
        for leaf in leaves:
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskTree) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"tree-{self.digest}"

    def described(self) -> str:
        """The tree's label in results and stored settings."""
        return repr(self)

    def select(self, path: Sequence[int | slice]) -> tuple[Any, ...]:
        """For each level, a mask of the nodes at `path`; None for every level but theirs.

        Args:
            path: positions among children, from the root down. `()` is the root, and a slice takes several nodes.
        """
        if len(path) >= self.depth:
            raise InputError(f"a path in a tree of depth {self.depth} has at most {self.depth - 1} entries")
        tasks = [size // ages for size, ages in zip(self.shape[1:], self.ages[: len(path)], strict=False)]
        mask = np.zeros(tasks, bool)
        try:
            mask[tuple(path)] = True
        except IndexError:
            raise InputError(f"there is no node at {tuple(path)}: its levels have {tasks} tasks") from None
        for axis in range(len(path)):
            mask = mask.repeat(self.ages[axis], axis)
        mask = mask.reshape(1, *mask.shape, *[1] * (self.depth - len(path)))
        return tuple(mask if level == len(path) else None for level in range(self.depth))

    def choices(self, policies: Policies) -> list[str]:
        """The name of the root's likeliest choice in each state.

        Args:
            policies: a policy tree for this tree, such as `solution.policies["J_C"]`.
        """
        chosen = np.asarray(policies[0]).reshape(self.shape[0], -1).argmax(1)
        return [self.names[identity] for identity in np.ravel(self.identities[0])[chosen]]
