"""Environments by name."""

from pathlib import Path
from typing import Any

import gymnax

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys, read_toml
from hrl_jax.envs.grid import PRESETS, FourRooms, Grid, GridWorld

_CLASSES: dict[str, type[Grid]] = {"fourrooms": FourRooms, "gridworld": GridWorld}


def presets() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def _from_file(path: Path, cls: type[Grid] = Grid) -> Grid:
    table = read_toml(path)
    try:
        table = match_keys(table, ["base", *Grid.names()], "map key")
        if "base" in table:
            return make(match_name(table.pop("base"), presets(), "base")).replace(**table)
        if "grid" not in table:
            raise InputError('there is no grid; add grid = """...""", or base = "fourrooms"')
        return cls(**table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def make(name: str | Path) -> Any:
    """The environment for a preset's name, the path of a TOML map, or `gymnax:ID`."""
    text = str(name).strip()
    if text.lower().startswith("gymnax:"):
        return gymnax.make(match_name(text.partition(":")[2], gymnax.registered_envs, "gymnax environment"))[
            0
        ]
    if isinstance(name, Path) or text.lower().endswith(".toml"):
        return _from_file(Path(text).expanduser())
    preset = match_name(text, presets(), "environment")
    return _from_file(PRESETS / f"{preset}.toml", _CLASSES.get(preset, Grid))
