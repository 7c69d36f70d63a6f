"""Environments by name."""

import functools
from pathlib import Path
from typing import Any

import gymnax

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys, read_toml
from hrl_jax.core.settings import Settings
from hrl_jax.core.stored import class_name
from hrl_jax.envs.adapters.brax_tasks import Brax
from hrl_jax.envs.adapters.craftax_games import Craftax
from hrl_jax.envs.adapters.external import Made, comes_from
from hrl_jax.envs.adapters.minigrids import Navix, XMiniGrid
from hrl_jax.envs.contract import PRESETS
from hrl_jax.envs.grid.worlds import FourRooms, Grid, GridWorld
from hrl_jax.envs.minecraft.crafting import TASK_KEYS, TASKS, task_names
from hrl_jax.envs.minecraft.game import Minecraft
from hrl_jax.envs.minecraft.generator import crafting_world
from hrl_jax.envs.robots.bodies import UR5, AntFourRooms, AntReacher, Pendulum
from hrl_jax.envs.robots.mazes import MAZES, AntMaze, PointMaze
from hrl_jax.envs.robots.point import PointFourRooms, PointReacher
from hrl_jax.envs.spec import EnvSpec

_CLASSES: dict[str, Any] = {"fourrooms": FourRooms, "gridworld": GridWorld}
GOAL_ENVS: dict[str, Any] = {
    "ant-reacher": AntReacher,
    "ant-fourrooms": AntFourRooms,
    "point-reacher": PointReacher,
    "point-fourrooms": PointFourRooms,
    "ur5": UR5,
    "pendulum": Pendulum,
}
_MAZES = {
    f"{body}-{path.stem}": (path, cls)
    for body, cls in (("ant", AntMaze), ("point", PointMaze))
    for path in sorted(MAZES.glob("*.toml"))
}
_EXTERNAL: dict[str, Any] = {"craftax": Craftax, "xminigrid": XMiniGrid, "navix": Navix}
_BY_PREFIX = {"brax": Brax, **_EXTERNAL}
PREFIXES = ("gymnax", "crafting", *_BY_PREFIX)
_TASK_SIGNS = {"task", "resources", "workshops", "barrier", "layout"}


def presets() -> list[str]:
    """The names of the built-in environments, each of which `make` takes."""
    maps = sorted(["minecraft", *(path.stem for path in PRESETS.glob("*.toml"))])
    return [*maps, *task_names(), *GOAL_ENVS, *_MAZES]


def _from_table(table: dict[str, Any], path: Path, cls: Any) -> Any:
    keys = {key.strip().lower(): key for key in table}
    if "base" in keys:
        base = make(match_name(table.pop(keys["base"]), presets(), "base"))
        return base.replace(**match_keys(table, base.names(), "key"))
    if _TASK_SIGNS & keys.keys():
        table = match_keys(table, [*Minecraft.names(), *TASK_KEYS], "task key")
        own = {key: table.pop(key) for key in TASK_KEYS if key in table}
        if own and "task" in table:
            raise InputError(f"task names a task and {min(own)} defines one; keep one")
        if own:
            table["task"] = {"name": path.stem} | own
        elif str(table.get("task")).lower().endswith(".toml"):
            table["task"] = path.parent / table["task"]
        return Minecraft(**table)
    table = match_keys(table, ["base", *Grid.names(), "resources"], "map key")
    if "grid" not in table:
        raise InputError(
            'there is no grid; add grid = """...""", or base = "fourrooms", or resources for a Minecraft task'
        )
    return cls(**table)


def _from_file(path: Path, cls: Any = Grid) -> Any:
    table = read_toml(path)
    try:
        return _from_table(table, path, cls)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def make(name: str | Path) -> Any:
    """An environment, by its name or from a file.

    Args:
        name: one of `presets()`, the path of a TOML map or Minecraft task, or one of another package after
            "gymnax:", "brax:", "craftax:", "xminigrid:" or "navix:". "crafting:10:3" is `crafting_world(10, 3)`.
    """
    text = str(name).strip()
    if text.lower().startswith("gymnax:"):
        return gymnax.make(match_name(text.partition(":")[2], gymnax.registered_envs, "gymnax environment"))[0]
    if text.lower().startswith("crafting:"):
        numbers: list[Any] = text.split(":", 2)[1:]
        return crafting_world(*numbers)
    if adapter := ":" in text and _BY_PREFIX.get(text.partition(":")[0].lower()):
        return adapter(task=text.partition(":")[2])
    if isinstance(name, Path) or text.lower().endswith(".toml"):
        return _from_file(Path(text).expanduser())
    preset = match_name(text, presets(), "environment")
    if preset in GOAL_ENVS:
        return GOAL_ENVS[preset]()
    if preset in _MAZES:
        path, cls = _MAZES[preset]
        return cls(**read_toml(path))
    if preset == "minecraft" or preset in task_names():
        return Minecraft() if preset == "minecraft" else _from_file(TASKS / f"{preset}.toml")
    return _from_file(PRESETS / f"{preset}.toml", _CLASSES.get(preset, Grid))


_shared = functools.lru_cache(make)
"""Gymnax's environments compare by identity, so sweeps share their programs only if they share the instance."""


def as_spec(env: Any) -> EnvSpec:
    """From an environment, its name, or a pair of a gymnax environment and its parameters."""
    if isinstance(env, EnvSpec):
        return env
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if isinstance(env, str | Path):
        env = _shared(env) if str(env).strip().lower().startswith("gymnax:") else make(env)
    if isinstance(env, type):
        raise InputError(f"env must be an instance: write {env.__name__}()")
    for package, adapter in _EXTERNAL.items():
        if comes_from(env, package):
            env, params = adapter(task=Made(env, params)), None
    if not all(hasattr(env, name) for name in ("step_env", "reset_env")):
        raise InputError(f"env must be a gymnax environment or a name such as 'fourrooms', not {env!r}")
    if issubclass(type(env), Settings) and params not in (None, env.default_params):
        raise InputError(
            f"give {env.name} its settings directly, as in {type(env).__name__}(max_steps=100), and not as params"
        )
    if not hasattr(params := env.default_params if params is None else params, "max_steps_in_episode"):
        raise InputError(f"the params of {type(env).__name__} need a time limit called max_steps_in_episode")
    return EnvSpec(env, params)


def restore_spec(description: dict[str, Any]) -> EnvSpec | None:
    """The world that `World.described` gave this for, if it is one of the library's or of gymnax's."""
    for cls in [*_CLASSES.values(), *GOAL_ENVS.values(), AntMaze, PointMaze, Grid, Minecraft, *_BY_PREFIX.values()]:
        if class_name(cls) == description["class"]:
            if cls in _EXTERNAL.values() and not isinstance(description["settings"]["task"], str):
                return None
            return as_spec(cls(**description["settings"]))
    if description["class"].startswith("gymnax.environments.") and description["name"] in gymnax.registered_envs:
        env_spec = as_spec(gymnax.make(description["name"]))
        defaults = env_spec.described()["settings"]
        return env_spec.replace(
            **{name: value for name, value in description["settings"].items() if value != defaults[name]}
        )
    return None
