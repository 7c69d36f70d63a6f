"""Task trees on finite models, solved exactly (P1, Appendix C)."""

from hrl_jax.exact.bellman import Values
from hrl_jax.exact.compatibility import Compatibility, compatibility
from hrl_jax.exact.constructors import default_tree, landmark_tree, option_tree, subgoal_tree
from hrl_jax.exact.solver import (
    CASES,
    Solution,
    equation,
    evaluate,
    iterate_policy,
    optimal_policies,
    optimal_steps,
    optimise,
    solve,
)
from hrl_jax.exact.stepping import act, begin, simulate
from hrl_jax.exact.task import Task
from hrl_jax.exact.tree import Execution, Policies, TaskTree
from hrl_jax.exact.unfolding import task_tree

__all__ = [
    "CASES",
    "Compatibility",
    "Execution",
    "Policies",
    "Solution",
    "Task",
    "TaskTree",
    "Values",
    "act",
    "begin",
    "compatibility",
    "default_tree",
    "equation",
    "evaluate",
    "iterate_policy",
    "landmark_tree",
    "optimal_policies",
    "optimal_steps",
    "optimise",
    "option_tree",
    "simulate",
    "solve",
    "subgoal_tree",
    "task_tree",
]
