"""Experiment files: the arguments of `sweep`, in TOML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hrl_jax.core.errors import InputError
from hrl_jax.core.files import match_keys, read_toml
from hrl_jax.envs.registry import as_spec
from hrl_jax.sweeps.choices import as_learner
from hrl_jax.sweeps.imports import is_reference, label_of_reference, with_imports
from hrl_jax.sweeps.sweep import OPTIONS

_KEYS = ["learner", "env", *(name for name in OPTIONS if name != "callback")]


def _names_part(key: str, table: Mapping[str, Any]) -> bool:
    return key.lower() not in ("env", "framework") and any(name.lower() == "name" for name in table)


def _dotted(table: Any, name: str) -> dict[str, Any]:
    """TOML reads `env.slip = 0.1` as a table within a table."""
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table: write [{name}], and a line for each setting")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{inner}": item for inner, item in value.items()}
            if isinstance(value, Mapping) and not _names_part(key, value)
            else {key: value}
        )
    return flat


def _located(value: Any, beside: Path) -> Any:
    """A setting's value, or a list of them, with each TOML file and module sought from the folder `beside`."""
    if isinstance(value, list):
        return [_located(item, beside) for item in value]
    is_file = isinstance(value, str) and value.lower().endswith(".toml")
    return beside / Path(value).expanduser() if is_file else with_imports(value, beside)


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
        learner = as_learner(with_imports(name, beside)).replace(
            **{key: with_imports(v, beside) for key, v in fields.items()}
        )
        return own.get("label", learner.label()), learner
    source = _located(name, beside)
    env_spec = as_spec(source).replace(**{key: _located(value, beside) for key, value in fields.items()})
    if is_reference(name):
        return own.get("label", label_of_reference(name)), env_spec
    return own.get("label", source.stem if isinstance(source, Path) else name.lower()), env_spec


def _parts(role: str, entries: Any, beside: Path) -> Any:
    if not isinstance(entries, list):
        return _part(role, entries, beside)[1]
    parts = dict(_part(role, entry, beside) for entry in entries)
    if len(parts) < len(entries):
        raise InputError(f"two of the {role}s have the same name; give each a label")
    return parts


def read_experiment(path: str | Path) -> dict[str, Any]:
    """The keyword arguments for `sweep`. Paths in the file start from the file's own folder.

    Args:
        path: a TOML file. Any `module:Class` that it names is imported, so it is to be trusted as code is.
    """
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
            given, is_list = arguments[name], name == "grid" and isinstance(arguments[name], list)
            tables = [
                {key: _located(value, path.parent) for key, value in _dotted(each, name).items()}
                for each in (given if is_list else [given])
            ]
            arguments[name] = tables if is_list else tables[0]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for name in arguments.keys() & {"out", "init"}:
        arguments[name] = path.parent / Path(str(arguments[name])).expanduser()
    return arguments
