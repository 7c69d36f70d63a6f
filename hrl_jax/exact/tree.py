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
    """An execution tree, short of its mode. A tabular learner that gives one is evaluated exactly."""

    policies: Policies
    terminations: tuple[Any, ...] = ()  # β of levels 1 to D - 1
    ages: tuple[int, ...] = ()  # as in `TaskTree`; empty if nothing times out
    values: Sequence[Any] | None = None  # of each level, for guided modes


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TaskTree:
    """Built by `task_tree`. Tuples run over levels, from the root down."""

    available: tuple[Any, ...]  # bool: the choices that a node has
    policies: Policies  # the fixed ones, and uniform over the available choices elsewhere
    free: tuple[Any, ...]  # bool: the nodes whose policy is optimised
    terminations: tuple[Any, ...]  # β of levels 1 to D - 1, timeouts included
    rewards: tuple[Any, ...]  # None for the root and for a level that serves its caller
    exits: tuple[tuple[Any, ...], ...]  # by the level of the highest task that ended
    identities: tuple[Any, ...]  # of each choice: an action's number, or a higher number for each task
    ages: tuple[int, ...] = _static()  # entries per task on the axes of levels 1 to D - 1
    objectives: tuple[int, ...] = _static()  # the level whose reward each level serves
    learns: tuple[bool, ...] = _static()  # whether a level has a free node
    names: tuple[str, ...] = _static()  # by identity

    @property
    def depth(self) -> int:
        return len(self.available)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.available[-1].shape)

    @functools.cached_property
    def digest(self) -> str:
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
        return repr(self)

    def select(self, path: Sequence[int | slice]) -> tuple[Any, ...]:
        """For each level, a mask of the nodes at `path`, or None. A path lists positions among children."""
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
        """The name of the root's likeliest choice in each state."""
        chosen = np.asarray(policies[0]).reshape(self.shape[0], -1).argmax(1)
        return [self.names[identity] for identity in np.ravel(self.identities[0])[chosen]]
