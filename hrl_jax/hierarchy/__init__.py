"""Execution trees of any depth, and the modes and frameworks that say who interrupts whom.

Level 0 is the root task. A hierarchy of depth D has subtasks at levels 1 to D - 1, and below them actions.
"""

from hrl_jax.hierarchy.frameworks import FRAMEWORKS, Below, Framework, as_framework
from hrl_jax.hierarchy.modes import GUIDED, ME, MODES, SME, Masks, Mode, as_mode
from hrl_jax.hierarchy.phases import Phase, Schedule, Stage
from hrl_jax.hierarchy.stepping import Running, Step, continuation, first_to_fire, interrupts, start, step

__all__ = [
    "FRAMEWORKS",
    "GUIDED",
    "ME",
    "MODES",
    "SME",
    "Below",
    "Framework",
    "Masks",
    "Mode",
    "Phase",
    "Running",
    "Schedule",
    "Stage",
    "Step",
    "as_framework",
    "as_mode",
    "continuation",
    "first_to_fire",
    "interrupts",
    "start",
    "step",
]
