"""The labels of a grid's values, as tables and plots show them."""

import dataclasses
import re
from typing import Any

from hrl_jax.core.describe import describe, digest
from hrl_jax.parts.networks import Module
from hrl_jax.parts.schedules import Linear, Part


def _call(value: Any) -> str:
    """A part or a flax module as it would be written, less its defaults."""
    fields = (field for field in dataclasses.fields(value) if field.name not in ("parent", "name"))
    changed = (field for field in fields if describe(getattr(value, field.name)) != describe(field.default))
    arguments = (
        f"{field.name}=" * bool(field.kw_only) + str(label_of(getattr(value, field.name))) for field in changed
    )
    return f"{type(value).__name__}({', '.join(arguments)})"


def label_of(value: Any) -> bool | int | float | str:
    if isinstance(value, Part | Linear):
        text = _call(value.module if isinstance(value, Module) else value)
        return text if len(text) <= 80 else f"{text.partition('(')[0]}-{digest(describe(value))[:8]}"
    plain = describe(getattr(value, "label", value))
    if callable(value) and (schedule := re.fullmatch(r"optax\.[\w.]*?(\w+)\.<locals>.*(-\w{8})\w{8}", str(plain))):
        return "".join(schedule.groups())
    if isinstance(plain, bool | int | float | str):
        return plain
    return "none" if plain is None else str(tuple(plain) if isinstance(plain, list) else plain)
