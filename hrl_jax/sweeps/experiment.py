"""Experiment files: the arguments of `sweep`, in TOML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hrl_jax.core.errors import InputError
from hrl_jax.core.files import match_keys, read_toml
from hrl_jax.envs.registry import as_spec
from hrl_jax.sweeps.grid import as_learner
from hrl_jax.sweeps.sweep import OPTIONS

_KEYS = ["learner", "env", *(name for name in OPTIONS if name != "callback")]


def _dotted(table: Any, name: str) -> dict[str, Any]:
    """TOML reads `env.slip = 0.1` as a table within a table."""
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table: write [{name}], and a line for each setting")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, Mapping) else {key: value}
        )
    return flat


def _located(value: Any, beside: Path) -> Any:
    """A setting's value, or a list of them, with each path of a TOML file starting from the folder `beside`."""
    if isinstance(value, list):
        return [_located(item, beside) for item in value]
    is_file = isinstance(value, str) and value.lower().endswith(".toml")
    return beside / Path(value).expanduser() if is_file else value


def _part(role: str, entry: Any, beside: Path) -> tuple[str, Any]:
    """The label and value of a learner or environment, from its name or a table with `name` and settings."""
    fields = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    own = match_keys(
        {key: fields.pop(key) for key in list(fields) if key.lower() in ("name", "label")}, ("name", "label"), "key"
    )
    if not isinstance(name := own.get("name"), str):
        raise InputError(
            f'each {role} needs a name, as in name = "{"fourrooms" if role == "env" else "option-critic"}"'
        )
    if role == "learner":
        learner = as_learner(name).replace(**fields)
        return own.get("label", learner.label()), learner
    source = _located(name, beside)
    env_spec = as_spec(source).replace(**{key: _located(value, beside) for key, value in fields.items()})
    return own.get("label", source.stem if isinstance(source, Path) else name.lower()), env_spec


def _parts(role: str, entries: Any, beside: Path) -> Any:
    if not isinstance(entries, list):
        return _part(role, entries, beside)[1]
    parts = dict(_part(role, entry, beside) for entry in entries)
    if len(parts) < len(entries):
        raise InputError(f"two of the {role}s have the same name; give each a label")
    return parts


def read_experiment(path: str | Path) -> dict[str, Any]:
    """The keyword arguments for `sweep`. Paths in the file start from the file's own folder."""
    path = Path(path).expanduser()
    table = read_toml(path)
    try:
        arguments = match_keys(table, _KEYS, "experiment key")
        for role in ("learner", "env"):
            if role not in arguments:
                raise InputError(
                    f'there is no {role}; write lines such as learner = "option-critic" and env = "fourrooms"'
                )
            arguments[role] = _parts(role, arguments[role], path.parent)
        for name in arguments.keys() & {"grid", "settings"}:
            arguments[name] = {key: _located(v, path.parent) for key, v in _dotted(arguments[name], name).items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if "out" in arguments:
        arguments["out"] = path.parent / Path(str(arguments["out"])).expanduser()
    return arguments
