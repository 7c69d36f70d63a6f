"""Task trees as users write them (P1, Definition C.3)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(eq=False)
class Task:
    """A node of a task tree (P1, Definition C.3). One task may be the child of several others.

    Each field that depends on the state takes a constant, an array over states, or a function of the
    state's number. The root's reward and termination are the environment's.

    Args:
        children: the tasks, and the numbers of the actions, that this task may call; or a function from
            the state to those.
        termination: β, the probability of ending on arrival in a state.
        timeout: the task also ends after this many frames.
        available: the states in which the task may be called, as booleans.
        policy: fixes the node policy, as a position in `children` or as probabilities over them.
            Without it the policy is optimised.
        reward: per frame, by (state, action), or as an array by state. Without it the task serves its caller's
            objective, as an option does.
        exit_reward: on ending, by (state, level), or as an array by state. The level is that of the highest task
            that ended: 0 when the episode did. It needs a `reward`.
        name: what errors and `TaskTree.choices` call it.
    """

    children: Sequence["Task | int"] | Callable[[int], Sequence["Task | int"]]
    _: dataclasses.KW_ONLY
    termination: Any = 0.0
    timeout: int | None = None
    available: Any = True
    policy: Any = None
    reward: Any = None
    exit_reward: Any = 0.0
    name: str = "task"

    def __repr__(self) -> str:
        return f"Task({self.name!r})"
