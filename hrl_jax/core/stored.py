"""The names that a run folder knows classes, settings and arrays by. They outlast any renaming in Python."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

Class = TypeVar("Class", bound=type)


def stored_as(name: str | None = None, /, **fields: str) -> Callable[[Class], Class]:
    """A class decorator for what is stored under another name than it has in Python.

    Args:
        name: that of the class itself.
        fields: those of its settings or, in a tree of arrays, its branches. A branch named "" adds nothing to a path.
    """

    def declare(cls: Any) -> Any:
        cls.__stored_name__, cls.__stored_fields__ = name, getattr(cls, "__stored_fields__", {}) | fields
        return cls

    return declare


def class_name(cls: type) -> str:
    """The library's own classes are named without their module, which may change."""
    module = "hrl_jax" if cls.__module__.startswith("hrl_jax.") else cls.__module__
    return f"{module}.{vars(cls).get('__stored_name__') or cls.__qualname__}"


def field_name(cls: type, field: str) -> str:
    return getattr(cls, "__stored_fields__", {}).get(field, field)


def _leaves(tree: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for path, branch in jax.tree.leaves_with_path(tree, lambda node: node is not tree):
        if not path:
            yield above, branch
        else:
            name = field_name(type(tree), jax.tree_util.keystr(path, simple=True))
            yield from _leaves(branch, (*above, name) if name else above)


def named_leaves(tree: Any) -> dict[str, Any]:
    """A tree's leaves, in JAX's order, by their stored paths."""
    return {".".join(path).replace("/", "|") or "value": leaf for path, leaf in _leaves(tree, ())}
