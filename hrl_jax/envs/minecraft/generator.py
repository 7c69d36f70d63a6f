"""Crafting tasks of any depth, drawn from a seed."""

import collections
import math
import random

from hrl_jax.core.settings import as_number
from hrl_jax.envs.minecraft.crafting import Barrier, CraftingTask, Recipe
from hrl_jax.envs.minecraft.game import Minecraft

MAX_DEPTH = 20
_RESOURCES = ("wood", "iron", "grass", "coal")
_SPARE = 2  # of each resource, beyond what the goal takes
_CELLS_PER_OBJECT = 3


def _recipes(count: int, draws: random.Random) -> list[Recipe]:
    """A chain, in which each product needs the one before it."""
    recipes: list[Recipe] = []
    for number in range(1, count + 1):
        last, product = recipes[-1].output if recipes else "wood", f"part{number}"
        resource, kind = _RESOURCES[int(draws.random() * len(_RESOURCES))], draws.random()
        # Two of a product double all that lies behind it, so only one that is cheap to make again is asked for twice.
        cheap = not recipes or bool(recipes[-1].tools) or number == 2
        if kind < 0.2 and recipes:
            recipes.append(Recipe((resource,), product, (last,)))
        elif kind < 0.5:
            recipes.append(Recipe((last, last) if cheap else (last, resource, resource), product))
        else:
            recipes.append(Recipe((last, resource) if kind < 0.8 else (last,), product))
    return recipes


def _resources_used(recipes: list[Recipe]) -> dict[str, int]:
    """What one of the last product takes."""
    wanted = collections.Counter([recipes[-1].output])
    for recipe in reversed(recipes):
        wanted.update(recipe.inputs * wanted[recipe.output] + recipe.tools)
    return {name: wanted[name] for name in _RESOURCES if wanted[name]}


def crafting_world(depth: int, seed: int = 0) -> Minecraft:
    """A `Minecraft` with a task that is drawn at random, and can be completed.

    Each product needs the one before it: used up, alone or with resources, or kept as a tool. Some recipes take two of
    an item. From a depth of 4 the goal lies behind a barrier, which keeps its tool or uses it up. The map and the time
    limit grow with the task.

    Args:
        depth: the longest chain of subgoals that each need the one before, from 2 to 20. That of get-gem is 5.
        seed: picks the task. A sweep's seeds pick its maps.
    """
    depth, seed = as_number("depth", depth, int, 2, MAX_DEPTH), as_number("a task's seed", seed, int, 0)
    draws, fenced = random.Random(seed * 100 + depth), depth >= 4
    recipes = _recipes(depth - (3 if fenced else 1), draws)
    barrier = Barrier("wall", recipes[-1].output, draws.random() < 0.5) if fenced else None
    resources = {name: used + _SPARE for name, used in _resources_used(recipes).items()}
    task = CraftingTask(
        name=f"crafting-{depth}-{seed}",
        goal="treasure" if fenced else recipes[-1].output,
        resources=tuple(sorted(resources.items())),
        workshops=tuple((recipe,) for recipe in recipes),
        barrier=barrier,
    )
    cells = max(_CELLS_PER_OBJECT * (sum(resources.values()) + len(recipes)), 5 * len(recipes))
    size = max(10, 2 + math.ceil(math.sqrt(cells)))
    return Minecraft(task=task.check(), size=size, max_steps=max(500, 75 * depth))
