"""The Python that an object can reach, piece by piece, so that a change to it can be named."""

import collections
import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from hrl_jax.core.describe import describe, digest

CODE_OF = "the code of "
_LIBRARIES = ("hrl_jax", "gymnax")
_TOOLS = {"jax", "jaxlib", "flax", "optax", "chex", "numpy", "scipy", "brax", "mujoco", "gymnasium"}
_TOOLS |= {"matplotlib", "seaborn", "PIL", "pandas", "xarray", *sys.stdlib_module_names}
# A walk stops here. Tracing sees whatever lies beyond, though it cannot name it.
_DEEPEST, _MOST_ITEMS, _MOST_VALUES = 6, 1000, 10_000


class Sources(NamedTuple):
    own: dict[str, Any]  # a user's functions, globals, closures and attributes, by name
    library: dict[str, str]  # a digest of what was reached in each module of hrl_jax and gymnax
    arrays: list[np.ndarray]


def in_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _is_tool(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] in _TOOLS


def _short(thing: Any) -> str:
    return thing.__qualname__.rpartition("<locals>.")[2]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _constant(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return "code" if isinstance(value, types.CodeType) else value


def _bytecode(function: types.FunctionType) -> str:
    """Without comments, line numbers, the docstring, and the names of variables."""
    hashed = hashlib.sha256()
    for code in _nested(function.__code__):
        # A constant stands by its value, since a docstring changes the places of the others.
        constants = list(map(_constant, code.co_consts))
        operations = [
            (operation, constants[index] if operation in dis.hasconst else index)
            for operation, index in zip(code.co_code[::2], code.co_code[1::2], strict=True)
        ]
        hashed.update(repr((operations, constants[256:], code.co_names)).encode())
    return hashed.hexdigest()[:16]


class _Walk:
    def __init__(self) -> None:
        self.own: dict[str, Any] = {}
        self.library: dict[str, list[Any]] = collections.defaultdict(list)
        self.queue: collections.deque[Any] = collections.deque()
        self.seen: dict[Any, Any] = {}  # holds each object, so that its id is not used again
        self.arrays: list[np.ndarray] = []
        self.left = _MOST_VALUES

    def note(self, module: str, name: str, value: Any) -> None:
        if in_library(module):
            self.library[module].append([name, value])
            return
        while name in self.own:  # two lambdas, or two instances of a class
            name += "′"
        self.own[name] = value

    def is_new(self, key: Any, thing: Any) -> bool:
        new, self.seen[key] = key not in self.seen, thing
        return new

    def value(self, value: Any, depth: int = 0) -> Any:
        """Data as it is. Code and objects stand as their names, and are visited later."""
        inner, self.left = functools.partial(self.value, depth=depth + 1), self.left - 1
        if value is None or isinstance(value, bool | int | float):
            return describe(value)
        if isinstance(value, str):  # which may be a secret, and run folders are shared
            return digest(value)
        if depth > _DEEPEST or self.left < 0 or isinstance(value, jax.core.Tracer | types.ModuleType):
            return type(value).__name__
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            self.arrays += [value] if isinstance(value, np.ndarray) else []
            return digest(describe(value))
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            if len(value) > _MOST_ITEMS:
                return f"{len(value)} items"
            items = list(map(inner, value.items() if isinstance(value, Mapping) else value))
            return sorted(items, key=digest) if isinstance(value, set | frozenset) else items
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return inner([value.__func__, value.__self__])
        if isinstance(value, property | functools.cached_property):
            return inner(value.fget if isinstance(value, property) else value.func)
        wrapped = None if isinstance(value, type) else inspect.getattr_static(value, "__wrapped__", None)
        named = inner(value.__wrapped__) if wrapped is not None else None
        if self.is_new(id(value), value):
            self.queue.append(value)
        return named or _short(value if isinstance(value, type | types.FunctionType) else type(value))

    def visit(self, thing: Any) -> None:
        if isinstance(thing, types.FunctionType):
            self.function(thing)
        elif isinstance(thing, type):
            self.members(thing)
        elif not _is_tool(module := type(thing).__module__):
            self.value(type(thing))
            fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
            attributes = {name: getattr(thing, name, None) for name in fields} or getattr(thing, "__dict__", {})
            for name, value in list(attributes.items()):
                described = self.value(value)
                if not (in_library(module) or fields):  # those are settings, which are recorded as such
                    self.note(module, f"the attribute {name} of {_short(type(thing))}", described)

    def members(self, cls: type) -> None:
        if _is_tool(cls.__module__):
            return
        self.note(cls.__module__, f"the bases of {_short(cls)}", self.value(cls.__bases__))
        for name, member in list(vars(cls).items()):
            if not name.startswith(("__", "render")) or name in ("__call__", "__getattr__"):
                self.note(cls.__module__, f"{_short(cls)}.{name}", self.value(member))

    def function(self, function: types.FunctionType) -> None:
        module, name = function.__globals__.get("__name__", ""), _short(function)
        if _is_tool(module):
            return
        self.note(module, CODE_OF + name, _bytecode(function))
        if function.__defaults__ or function.__kwdefaults__:
            self.note(module, f"the defaults of {name}", self.value([function.__defaults__, function.__kwdefaults__]))
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():  # which has not been given a value yet
                self.note(module, f"{variable} in the closure of {name}", self.value(cell.cell_contents))
        used = dict.fromkeys(used for code in _nested(function.__code__) for used in code.co_names)
        self.globals(function.__globals__, list(used), set())

    def globals(self, namespace: dict[str, Any], used: list[str], entered: set[str]) -> None:
        """Those that a function names, in its own module and in any module that it names."""
        module = namespace.get("__name__", "")
        if _is_tool(module) or module in entered:
            return
        for name in (name for name in used if name in namespace and not name.startswith("__")):
            if isinstance(value := namespace[name], types.ModuleType):
                self.globals(vars(value), used, entered | {module})
            elif self.is_new((id(namespace), name), namespace):
                self.note(module, f"the global {name}", self.value(value))


def sources(root: Any) -> Sources:
    """Follows classes, attributes, closures and globals from `root`, up to the libraries that compute with arrays."""
    walk = _Walk()
    walk.value(root)
    while walk.queue:
        walk.visit(walk.queue.popleft())
    library = {module: digest(sorted(notes, key=str)) for module, notes in walk.library.items()}
    return Sources(walk.own, library, walk.arrays)
