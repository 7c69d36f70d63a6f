"""Frozen, validated settings that are also pytrees.

Fields annotated `float` are leaves, so they are traced and a grid over them compiles once.
All other fields are static unless declared with `setting(..., traced=True)`.
"""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import match_keys

INT32_MAX = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)


def setting(
    default: Any = dataclasses.MISSING,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    traced: bool = False,
    convert: Callable[[Any], Any] | None = None,
) -> Any:
    """A field that must lie in [low, high]. `convert` normalises a value that is not a plain scalar."""
    metadata = {"low": low, "high": high, "traced": traced, "convert": convert}
    return dataclasses.field(default=default, metadata=metadata)


def extra(default: Any = None, **options: Any) -> Any:
    """A `setting` that changes nothing at its default, and is then left out of descriptions.

    So adding one to a class, after its other extras, leaves the runs that were stored before it as they are.
    """
    metadata = dict(setting(default, traced=default is None, **options).metadata)
    return dataclasses.field(default=default, metadata=metadata | {"extra": True})


def as_number(name: str, value: Any, kind: type, low: float = -math.inf, high: float = math.inf) -> Any:
    """`value` as a finite int or float within bounds. Text such as "1e6" or "1/3" is read as a number."""
    number = value.item() if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0 else value
    try:
        if isinstance(number, str):
            number = float(Fraction(number)) if "/" in number else float(number)
    except (ValueError, ArithmeticError):
        number = None
    largest = INT32_MAX if kind is int else FLOAT32_MAX
    bounds = {
        (True, True): f" from {low:.10g} to {high:.10g}",
        (True, False): f" of at least {low:.10g}",
        (False, True): f" of at most {high:.10g}",
        (False, False): "",
    }[low > -math.inf, high < math.inf]
    problem = f"{name} must be a {'whole' if kind is int else 'finite'} number{bounds}, not {value!r:.200}"
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or number != number:
        raise InputError(problem)
    nearest = min(max(typing.cast(float, number), low, -largest), high, largest)
    nearest = round(nearest) if kind is int else float(nearest)
    if nearest != number:
        raise InputError(f"{problem}; the nearest valid value is {nearest:.10g}")
    return nearest


def as_flag(name: str, value: Any) -> bool:
    return match_name(value, ("true", "false"), f"value of {name}") == "true"


def _checked(field: dataclasses.Field[Any], hint: Any, value: Any) -> Any:
    kinds = typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)
    if type(None) in kinds and (value is None or (isinstance(value, str) and value.lower() == "none")):
        return None
    if field.metadata.get("convert"):
        return field.metadata["convert"](value)
    if kinds[0] is bool:
        return as_flag(field.name, value)
    if kinds[0] in (int, float):
        low, high = field.metadata.get("low", -math.inf), field.metadata.get("high", math.inf)
        return as_number(field.name, value, kinds[0], low, high)
    if typing.get_origin(kinds[0]) is typing.Literal:
        return match_name(value, typing.get_args(kinds[0]), field.name)
    return tuple(value) if isinstance(value, list) else value


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    return typing.get_type_hints(cls)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Base class: a subclass becomes a frozen dataclass and a pytree, and checks its fields when built."""

    __dataclass_fields__: typing.ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        # Checkpoints name leaves by their position, which a new extra must not change.
        fields = sorted(dataclasses.fields(cls), key=lambda field: "extra" in field.metadata)
        traced = [f.name for f in fields if f.type in (float, "float") or f.metadata.get("traced")]
        static = [f.name for f in fields if f.name not in traced]

        def flatten(settings: Settings) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(settings, n) for n in traced], tuple(getattr(settings, n) for n in static)

        def unflatten(static_values: tuple[Any, ...], leaves: Any) -> Settings:
            # Skips validation, which tracers could not pass.
            settings = object.__new__(cls)
            vars(settings).update(zip(static + traced, (*static_values, *leaves), strict=True))
            return settings

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __new__(cls, *args: Any, **given: Any) -> Self:
        for name in given.keys() - set(cls.names()):
            spelling = match_name(name, cls.names(), f"{cls.__name__} setting")
            raise InputError(f"unknown {cls.__name__} setting {name!r}; did you mean {spelling!r}?")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        cls: Any = type(self)
        for field in dataclasses.fields(self):
            vars(self)[field.name] = _checked(field, _hints(cls)[field.name], getattr(self, field.name))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed, and checked again."""
        return dataclasses.replace(self, **match_keys(changes, self.names(), f"{type(self).__name__} setting"))
