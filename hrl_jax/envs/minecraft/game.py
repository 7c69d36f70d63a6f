"""P2's two-dimensional Minecraft: collect resources, craft with them, and get the goal item."""

import collections
import dataclasses
import functools
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import lax
from jax.typing import ArrayLike

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.random import SPLITMIX, split
from hrl_jax.core.settings import Settings, added, setting
from hrl_jax.core.tables import read, scale_to_index
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.envs.grid.layout import DIRECTIONS
from hrl_jax.envs.minecraft import terrain
from hrl_jax.envs.minecraft.crafting import MAX_COUNT, CraftingTask, Recipe, as_task
from hrl_jax.envs.minecraft.terrain import BOUNDARY, EMPTY, FIRST_WORKSHOP
from hrl_jax.envs.symbols import Group, Symbols

USE = len(DIRECTIONS)


@struct.dataclass
class MinecraftState(environment.EnvState):
    cells: jax.Array  # int8 [size × size]
    position: jax.Array  # an index into `cells`
    facing: jax.Array  # the last move's direction
    inventory: jax.Array  # uint8 [items]
    reached: jax.Array  # [subgoals] the frame in which each was first reached, or 0; never observed


@struct.dataclass
class MinecraftParams(environment.EnvParams):
    slip: float = 0.0
    step_reward: float = 0.0
    goal_reward: float = 1.0
    map_seed: int = 0  # picks the fixed map; a sweep draws one for each seed


@struct.dataclass
class _MappedParams(MinecraftParams):
    cells: Any = None  # the fixed map


@functools.lru_cache(maxsize=64)
def _varied(task: CraftingTask, count: int | None, distractors: int, destructive: bool) -> CraftingTask:
    resources = {name: count or number for name, number in task.resources}
    workshops = task.workshops
    if (distractors or destructive) and (taken := {"flower", "dye", "scrap"} & {*task.items, *task.kinds}):
        raise InputError(f"the variants add an item called {min(taken)!r}; give the one in {task} another name")
    if destructive:
        workshops += (tuple(Recipe((name,), "scrap") for name in resources),)
    if distractors:
        resources["flower"] = distractors
        workshops += ((Recipe(("flower",), "dye"),),)
    if sum(resources.values()) > 255:
        raise InputError(f"{task} would have {sum(resources.values())} resources; the limit is 255")
    varied = dataclasses.replace(task, resources=tuple(sorted(resources.items())), workshops=workshops)
    if count:
        dataclasses.replace(task, resources=tuple((name, count) for name, _ in task.resources)).check()
    return varied


class Minecraft(Settings, environment.Environment):
    """P2's two-dimensional crafting world: collect resources, craft with them at workshops, and get the goal item.

    The actions are up, down, left, right and use. A move also turns the agent, and every object blocks it.
    Use acts on the faced cell: it collects a resource, applies each of a workshop's recipes that the
    inventory allows, or clears a barrier with the right tool.

    Args:
        task: "get-wood", "build-plank", "build-bridge", "build-bed", "get-gold", "get-gem" or "get-diamond"; the path
            of a TOML task file; or a dictionary of that file's keys.
        fixed_map: whether each seed keeps one map. If not, each episode draws its own.
        size: the side of the square map, in cells, boundary included.
        resource_count: how many of each resource a map has; by default, what the task says.
        distractors: adds that many flowers, and a workshop for them. Neither is of any use.
        destructive: adds a workshop that turns resources into scrap, so that an episode can become unwinnable.
        slip: the probability that a random action replaces the chosen one.
        encoding: the observation's map: "grid" for every inner cell's code and the agent's cell, or "egocentric" for
            the codes in a window centred on the agent. The facing and the inventory follow it.
        layout: a square map in place of drawn ones, as text or rows of the codes that `rules.kinds` names, with -1
            for the agent's start, if that is fixed. It sets `size`.
        step_reward: the reward of every frame.
        goal_reward: added on getting the goal item, which ends the episode.
        max_steps: the time limit, in frames.
        target: another item to take for the goal item, in the same world.
        deployed_steps: another time limit for deployed episodes, such as a tight one that only a good agent meets.
    """

    version: ClassVar[int] = 1
    main_metric: ClassVar[str] = "steps"
    costly_reset: ClassVar[bool] = True

    task: Any = setting("get-gem", convert=as_task)
    fixed_map: bool = True
    size: int = setting(10, low=4, high=terrain.MAX_SIZE)
    resource_count: int | None = setting(None, low=1, high=MAX_COUNT)
    distractors: int = setting(0, low=0, high=MAX_COUNT)
    destructive: bool = False
    slip: float = setting(0.0, low=0, high=1)
    encoding: Literal["grid", "egocentric"] = "grid"
    layout: tuple[tuple[int, ...], ...] | None = setting(None, convert=terrain.as_layout)
    step_reward: float = -1 / 20_000
    goal_reward: float = 1.0
    max_steps: int = setting(20_000, low=1, high=MAX_STEPS, traced=True)
    target: str | None = added(setting(None, convert=str))
    deployed_steps: int | None = added(setting(None, low=1, high=MAX_STEPS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target is not None:
            object.__setattr__(self, "target", match_name(self.target, self.rules.items, "target item"))
        if self.layout is None:
            terrain.check_room(self.rules, self.size)
        else:
            object.__setattr__(self, "size", len(self.layout))
            terrain.check_layout(self.layout, self.rules)

    @property
    def rules(self) -> CraftingTask:
        """The task, with what `resource_count`, `distractors` and `destructive` change. Its `kinds` names the codes."""
        return _varied(self.task, self.resource_count, self.distractors, self.destructive)

    @property
    def default_params(self) -> MinecraftParams:
        return MinecraftParams(self.max_steps, self.slip, self.step_reward, self.goal_reward)

    @property
    def deployment_params(self) -> Any:
        """With `deployed_steps`, the function from the parameters of training to those once deployed."""
        return self.deployed_steps and (lambda params: params.replace(max_steps_in_episode=self.deployed_steps))

    def without_params(self) -> "Minecraft":
        """A copy without the settings that `default_params` carries, so that they share one compilation."""
        return self.replace(slip=0, step_reward=0, goal_reward=0, max_steps=MAX_STEPS)

    def episode_params(self, key: jax.Array, params: Any, episode: ArrayLike) -> MinecraftParams:
        """The parameters of one of a seed's episodes, which pick the seed's fixed map.

        Args:
            key: a random key, the same for all the seed's episodes.
            params: the environment's parameters.
            episode: the episode's number, which makes no difference here.
        """
        return params.replace(map_seed=(jax.random.bits(key, dtype=jnp.uint32) >> 1).astype(jnp.int32))

    def prepared_params(self, key: jax.Array, params: Any) -> MinecraftParams:
        """The parameters with the seed's fixed map in them, if it has one, so that no reset draws it again.

        Args:
            key, params: as in `episode_params`.
        """
        if self.layout is not None or not self.fixed_map:
            return params
        return _MappedParams(**vars(params), cells=self._map(key, self.episode_params(key, params, 0)))

    def _map(self, key: jax.Array, params: MinecraftParams) -> jax.Array:
        if self.layout is not None:
            return jnp.asarray(np.maximum(np.ravel(self.layout), EMPTY), jnp.int8)
        if isinstance(params, _MappedParams):
            return params.cells
        key = jax.random.key(params.map_seed, impl=SPLITMIX) if self.fixed_map else key  # type: ignore[arg-type]
        return terrain.generate(key, self.rules, self.size)

    def reset_env(self, key: jax.Array, params: MinecraftParams) -> tuple[jax.Array, MinecraftState]:
        map_key, start_key = split(key)
        codes, cells = np.ravel(self.layout or ()), self._map(map_key, params)
        start = codes.argmin() if terrain.AGENT in codes else terrain.start_cell(start_key, cells)
        inventory, reached = jnp.zeros(len(self.rules.items), jnp.uint8), jnp.zeros(len(self.task.subgoals), jnp.int32)
        state = MinecraftState(jnp.int32(0), cells, jnp.int32(start), jnp.int32(0), inventory, reached)
        return self.get_obs(state), state

    def _use(self, used: jax.Array, inventory: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
        """From the used cell's code: the inventory, whether the cell is emptied, and whether it was a barrier."""
        rules = self.rules
        held = dict(zip(rules.items, inventory, strict=True))
        emptied, cleared = jnp.bool_(False), jnp.bool_(False)
        for code, kind in enumerate(rules.kinds):
            if kind in held:
                held[kind], emptied = held[kind] + (used == code), emptied | (used == code)
        for code, recipes in enumerate(rules.workshops, FIRST_WORKSHOP):
            for recipe in recipes:
                enough = [held[item] >= n for item, n in collections.Counter(recipe.needs).items()]
                made = functools.reduce(jnp.logical_and, enough, used == code).astype(jnp.uint8)
                held |= {item: held[item] - n * made for item, n in collections.Counter(recipe.inputs).items()}
                held[recipe.output] += made
        if rules.barrier:
            cleared = (used == rules.kinds.index(rules.barrier.name)) & (held[rules.barrier.tool] > 0)
            held[rules.barrier.tool] -= (cleared & rules.barrier.consumed).astype(jnp.uint8)
        return jnp.stack(list(held.values())), emptied | cleared, cleared

    def step_env(self, key: jax.Array, state: Any, action: Any, params: MinecraftParams) -> tuple[Any, ...]:
        draw = jax.random.uniform(key, dtype=jnp.float32)
        action = jnp.where(draw < params.slip, scale_to_index(draw / params.slip, self.num_actions), jnp.int32(action))
        facing = jnp.where(action == USE, state.facing, action)
        ahead = state.position + lax.select_n(
            facing, *(np.int32(down * self.size + right) for down, right in DIRECTIONS)
        )
        faced = read(state.cells, ahead)
        inventory, emptied, cleared = self._use(jnp.where(action == USE, faced, EMPTY), state.inventory)
        items, subgoals = self.rules.items, self.task.subgoals
        achieved = jnp.stack([inventory[items.index(name)] > 0 if name in items else cleared for name in subgoals])
        state = MinecraftState(
            time=state.time + 1,
            cells=jnp.where(emptied & (jnp.arange(self.size**2) == ahead), EMPTY, state.cells),
            position=jnp.where((action != USE) & (faced == EMPTY), ahead, state.position),
            facing=facing,
            inventory=inventory,
            reached=jnp.where(achieved & (state.reached == 0), state.time + 1, state.reached),
        )
        done = self.is_terminated(state, params)
        times = {
            f"time_{name}": jnp.where(time > 0, time, jnp.nan)
            for name, time in zip(subgoals, state.reached, strict=True)
        }
        reward = jnp.float32(params.step_reward + params.goal_reward * done)
        return self.get_obs(state), state, reward, done, {"success": done, "metrics": times}

    def is_terminated(self, state: MinecraftState, params: MinecraftParams) -> jax.Array:
        return state.inventory[self.rules.items.index(self.target or self.task.goal)] > 0

    def region(self, state: MinecraftState) -> jax.Array:
        """Which of the hidden subgoals have been reached, as the bits of an integer.

        Args:
            state: the environment's state.
        """
        return ((state.reached > 0) << jnp.arange(len(state.reached), dtype=jnp.int32)).sum()

    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> jax.Array:
        """The cells, the agent's place among them unless they are centred on it, its facing and its inventory."""
        inner = self.size - 2
        cells = state.cells.reshape(self.size, self.size)[1:-1, 1:-1]
        row, column = state.position // self.size - 1, state.position % self.size - 1
        if self.encoding == "grid":
            view = [cells.ravel(), (row * inner + column)[None]]
        else:
            padded = jnp.pad(cells, inner - 1, constant_values=BOUNDARY)
            view = [
                lax.dynamic_slice(padded, (row, column), (2 * inner - 1,) * 2, allow_negative_indices=False).ravel()
            ]
        dtype = self.observation_space().dtype
        return jnp.concatenate([part.astype(dtype) for part in (*view, state.facing[None], state.inventory)])

    @property
    def num_actions(self) -> int:
        return USE + 1

    def action_space(self, params: MinecraftParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: MinecraftParams | None = None) -> Symbols:
        inner, codes, rules = self.size - 2, len(self.rules.kinds) - 1, self.rules
        view = (
            [Group(inner**2, codes, "number"), Group(1, inner**2 - 1)]
            if self.encoding == "grid"
            else [Group((2 * inner - 1) ** 2, codes)]
        )
        codes_used = np.ravel(self.layout) if self.layout else np.array(terrain.scattered(rules))
        most = sum(int((codes_used == rules.kinds.index(name)).sum()) for name, _ in rules.resources)
        return Symbols(*view, Group(1, len(DIRECTIONS) - 1), Group(len(rules.items), most, "count"))

    def entry_names(self) -> dict[int, str]:
        """What pictures call the inventory's entries, by their places in an observation. No learner sees this."""
        return dict(enumerate(self.rules.items, self.observation_space().shape[0] - len(self.rules.items)))

    def most_objects(self) -> int:
        """How many cells of a map can hold something other than boundary."""
        if self.layout:
            return int((np.ravel(self.layout) > BOUNDARY).sum())
        return len(terrain.scattered(self.rules)) + terrain.FENCED * bool(self.rules.barrier)

    def render(self, state: MinecraftState, params: MinecraftParams | None = None) -> str:
        """The map as text, with P2's codes and an arrow for the agent, over the inventory.

        Args:
            state: the environment's state.
            params: not used.
        """
        symbols = ["." if code == EMPTY else "#" if code == BOUNDARY else str(code) for code in state.cells.tolist()]
        symbols[state.position] = "^v<>"[state.facing]
        rows = [" ".join(symbols[start : start + self.size]) for start in range(0, self.size**2, self.size)]
        return "\n".join([*rows, self.holding(state)])

    def holding(self, state: MinecraftState) -> str:
        """The inventory as text, such as "2 wood, 1 plank".

        Args:
            state: the environment's state.
        """
        held = zip(self.rules.items, state.inventory.tolist(), strict=True)
        return ", ".join(f"{count} {item}" for item, count in held if count) or "nothing held"
