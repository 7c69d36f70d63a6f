"""When ME is sure to be no worse than SME for the SMDP-optimal root: J_B ≥ J_C."""

import dataclasses
from typing import Any

import numpy as np

from hrl_jax.envs.finite import as_model
from hrl_jax.exact.tree import TaskTree


@dataclasses.dataclass(frozen=True)
class Compatibility:
    """Whether J_B ≥ J_C is guaranteed: true if both conditions hold. If not, the ordering may hold all the same.

    Attributes:
        subtree: the condition of P1's Claim C.1: there are two levels, or the root can call whatever a subtask can.
        selectable: whether the root can call again, in every state, whatever it may still be running.
        reason: the first breach of a condition, or "".
    """

    subtree: bool
    selectable: bool
    reason: str

    def __bool__(self) -> bool:
        return self.subtree and self.selectable


def compatibility(env: Any, tree: TaskTree) -> Compatibility:
    """Whether ME is sure to be no worse than SME for the SMDP-optimal root: J_B ≥ J_C (P1, Claim C.1).

    It is if, in every state, the root can call whatever any subtask can; or if the tree has two levels, and the root
    can call again any subtask that may still be running.

    Args:
        env: a finite environment, or its `FiniteModel`.
        tree: a task tree for it.
    """
    live = ~np.asarray(as_model(env).terminal)[:, None]

    def by_state(array: Any, like: Any) -> np.ndarray:
        return np.broadcast_to(array, np.shape(like)).reshape(len(live), -1)

    identities = [by_state(*pair)[0] for pair in zip(tree.identities, tree.available, strict=True)]
    offered = np.zeros((len(live), len(tree.names)), bool)
    states, slots = np.nonzero(by_state(tree.available[0], tree.available[0]))
    offered[states, identities[0][slots]] = True

    foreign, exists = [], tree.available[0].any(0, keepdims=True)
    for level in range(1, tree.depth):
        called = by_state(tree.available[level] & exists, tree.available[level])
        exists = exists & tree.available[level].any(0, keepdims=True)
        for state, slot in np.argwhere(live & called & ~offered[:, identities[level]])[:1]:
            name = tree.names[identities[level][slot]]
            foreign.append(f"in state {state}, level {level} can call {name!r} and the root cannot")
    if not foreign:
        return Compatibility(True, True, "")

    running = live & (by_state(tree.terminations[0], tree.available[0]) < 1)
    stuck = [
        f"{tree.names[identities[0][slot]]!r} can be running in state {state}, where the root cannot call it"
        for state, slot in np.argwhere(running & ~offered[:, identities[0]])[:1]
    ]
    if tree.ages[0] > 1:
        stuck.append("a task that times out cannot be called again with its time partly spent")
    subtree = tree.depth == 2
    return Compatibility(subtree, not stuck, "".join(stuck[:1]) if subtree else foreign[0])
