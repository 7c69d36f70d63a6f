"""Minecraft's tasks: resources, recipes and barriers, read from TOML and checked to be completable."""

import collections
import dataclasses
import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys, read_toml
from hrl_jax.core.settings import as_flag, as_number
from hrl_jax.envs.contract import PRESETS

TASKS = PRESETS / "minecraft"
TASK_KEYS = ("name", "goal", "resources", "workshops", "barrier")
MAX_COUNT = 100  # of one resource
_MAX_KINDS = 60
_MAX_PLANS = 200_000
_MAX_USES = 1000  # in the direct plan


class Recipe(NamedTuple):
    inputs: tuple[str, ...]
    output: str
    tools: tuple[str, ...] = ()  # needed too, and kept

    @property
    def needs(self) -> tuple[str, ...]:
        return self.inputs + self.tools

    def __str__(self) -> str:
        return f"{' + '.join(self.inputs)} -> {self.output}" + f" with {' + '.join(self.tools)}" * bool(self.tools)


class Barrier(NamedTuple):
    """What surrounds the goal. Using it with the tool clears one cell."""

    name: str
    tool: str
    consumed: bool


def _item(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", item := name.strip().lower()):
        raise InputError(f"an item's name must be one word of letters, digits and underscores, not {name!r}")
    return item


def _recipe(text: Any) -> Recipe:
    sides = re.split("->|→", text) if isinstance(text, str) else []
    if len(sides) != 2:
        raise InputError(f'a recipe is written as "wood + iron -> bridge", not {text!r}')
    output, *kept = re.split(r"\s+with\s+", sides[1].strip(), maxsplit=1, flags=re.IGNORECASE)
    tools = tuple(_item(tool) for listed in kept for tool in listed.split("+"))
    return Recipe(tuple(map(_item, sides[0].split("+"))), _item(output), tools)


@dataclasses.dataclass(frozen=True)
class CraftingTask:
    name: str
    goal: str
    resources: tuple[tuple[str, int], ...]  # with their counts, sorted by name
    workshops: tuple[tuple[Recipe, ...], ...]
    barrier: Barrier | None

    @property
    def label(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def described(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "goal": self.goal,
            "resources": dict(self.resources),
            "workshops": [list(map(str, recipes)) for recipes in self.workshops],
            "barrier": self.barrier and self.barrier._asdict(),
        }

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for recipes in self.workshops for recipe in recipes]

    @property
    def items(self) -> list[str]:
        """What the inventory counts."""
        return list(dict.fromkeys([*dict(self.resources), *(recipe.output for recipe in self.recipes), self.goal]))

    @property
    def kinds(self) -> list[str]:
        """What a cell can hold, by its code."""
        workshops = [f"workshop {number}" for number in range(len(self.workshops))]
        barrier, treasure = ([self.barrier.name], [self.goal]) if self.barrier else ([], [])
        return ["empty", "boundary", *workshops, *barrier, *dict(self.resources), *treasure]

    @property
    def subgoals(self) -> list[str]:
        """The items on the way to the goal and the clearing of the barrier, each after those that it needs."""
        order: dict[str, None] = {}

        def visit(item: str, wanted_by: tuple[str, ...]) -> None:
            makers = [] if item in wanted_by or item in order else [r for r in self.recipes if r.output == item]
            for needed in (needed for recipe in makers for needed in recipe.needs):
                visit(needed, (*wanted_by, item))
            order[item] = None

        visit(self.barrier.tool if self.barrier else self.goal, ())
        return [*order, self.barrier.name, self.goal] if self.barrier else list(order)

    def _after_one_use(self, held: collections.Counter[str], left: collections.Counter[str]) -> Iterator[Any]:
        for resource in left:
            yield held + collections.Counter([resource]), left - collections.Counter([resource])
        for recipes in self.workshops:
            crafted = held
            for recipe in recipes:
                if collections.Counter(recipe.needs) <= crafted:
                    crafted = crafted - collections.Counter(recipe.inputs) + collections.Counter([recipe.output])
            yield crafted, left

    def _is_made_directly(self, wanted: str) -> bool:
        """Whether it is enough to make whatever is missing, by its first recipe. That spares a deep task the search."""
        held, left = collections.Counter[str](), collections.Counter(dict(self.resources))
        makers = {r.output: (shop, r) for shop, recipes in enumerate(self.workshops) for r in reversed(recipes)}
        for _ in range(_MAX_USES):
            item = wanted
            for _ in self.items:
                if (
                    item not in left
                    and item in makers
                    and (lacking := collections.Counter(makers[item][1].needs) - held)
                ):
                    item = next(iter(lacking))
            if held[wanted] or not (item in left or item in makers):
                break
            use = list(left).index(item) if item in left else len(left) + makers[item][0]
            held, left = list(self._after_one_use(held, left))[use]
        return held[wanted] > 0

    def check(self) -> "CraftingTask":
        """Returns the task, or says why it cannot be completed."""
        if len(self.kinds) + len(self.items) > _MAX_KINDS:
            raise InputError(f"{self} has too many items and workshops; the limit is {_MAX_KINDS} together")
        made = [*dict(self.resources), *(recipe.output for recipe in self.recipes)]
        wanted = self.barrier.tool if self.barrier else self.goal
        for item in (*(item for recipe in self.recipes for item in recipe.needs), wanted):
            if item not in made:
                nearest = difflib.get_close_matches(item, made, n=1, cutoff=0)[0]
                raise InputError(f"{self} cannot be completed: nothing provides {item!r}; did you mean {nearest!r}?")
        if self.barrier and (
            clash := {self.goal, self.barrier.name} & {*made, "empty", "boundary"} or {self.goal} & {self.barrier.name}
        ):
            raise InputError(
                f"in {self}, the barrier and the goal behind it need names of their own, not {min(clash)!r}"
            )
        if self._is_made_directly(wanted):
            return self
        # A workshop applies every recipe that it can, so one may use up what another needs.
        queue = collections.deque([(collections.Counter[str](), collections.Counter(dict(self.resources)))])
        seen: set[Any] = set()
        while queue and len(seen) < _MAX_PLANS:
            for held, left in self._after_one_use(*queue.popleft()):
                if held[wanted]:
                    return self
                if (key := (frozenset(held.items()), frozenset(left.items()))) not in seen:
                    seen.add(key)
                    queue.append((held, left))
        cause = "no order of recipes was found that makes" if queue else "its resources and recipes can never make"
        raise InputError(f"{self} cannot be completed: {cause} {wanted!r}")


def task_names() -> list[str]:
    return sorted(path.stem for path in TASKS.glob("*.toml"))


def as_task(task: Any) -> CraftingTask:
    """A task from itself, its name, the path of its file, or a table of its keys."""
    if isinstance(task, CraftingTask):
        return task
    if not isinstance(task, Mapping):
        is_file = str(task).lower().endswith(".toml")
        path = Path(task).expanduser() if is_file else TASKS / f"{match_name(task, task_names(), 'task')}.toml"
        rules = {key: value for key, value in read_toml(path).items() if is_file or key in TASK_KEYS}
        return as_task({"name": path.stem} | match_keys(rules, TASK_KEYS, "task key"))
    table = match_keys(task, TASK_KEYS, "task key")
    resources, workshops, barrier = table.get("resources"), table.get("workshops", []), table.get("barrier")
    if "goal" not in table or not resources or not isinstance(resources, Mapping):
        raise InputError('a task needs lines such as goal = "plank" and resources = { wood = 4 }')
    if not isinstance(workshops, list) or not all(isinstance(recipes, list) for recipes in workshops):
        raise InputError('workshops must have a list of recipes for each, as in [["wood -> plank"], ["grass -> rope"]]')
    if barrier is not None:
        fields = match_keys(barrier, Barrier._fields, "barrier key")
        barrier = Barrier(
            _item(fields.get("name")), _item(fields.get("tool")), as_flag("consumed", fields.get("consumed", False))
        )
    counts = {
        _item(name): as_number(f"the count of {name}", count, int, 1, MAX_COUNT) for name, count in resources.items()
    }
    recipes = tuple(tuple(map(_recipe, recipes)) for recipes in workshops)
    return CraftingTask(
        str(table.get("name", table["goal"])), _item(table["goal"]), tuple(sorted(counts.items())), recipes, barrier
    ).check()
