"""Execution modes: how likely each level is to be interrupted before it terminates."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_flag, as_number


class Masks(NamedTuple):
    """A mode as arrays whose first axis runs over the subtask levels, from level 1 down."""

    always: Any  # the least probability of an interrupt
    guided: Any = None  # the same where choosing again is worth more; None if no level is guided


@dataclasses.dataclass(frozen=True)
class Mode:
    """The interrupt is β̂ = max(β, mask), with one mask for all subtask levels or one for each.

    If `guided`, the mask applies only where choosing again has a higher value than carrying on.
    """

    mask: float | tuple[float, ...]
    guided: bool = False

    def __post_init__(self) -> None:
        masks = tuple(as_number("a mask", m, float, 0, 1) for m in np.array(self.mask, object, ndmin=1))
        object.__setattr__(self, "mask", masks if np.ndim(self.mask) else masks[0])
        object.__setattr__(self, "guided", as_flag("guided", self.guided))

    @property
    def name(self) -> str:
        """The label in results, which `as_mode` reads back."""
        for name, mode in MODES.items():
            if mode == self:
                return name
        return "guided:" * self.guided + ":".join(f"{mask:.10g}" for mask in np.atleast_1d(self.mask))

    def described(self) -> str:
        return self.name

    def masks(self, depth: int) -> Masks:
        if isinstance(self.mask, tuple) and len(self.mask) != depth - 1:
            raise InputError(
                f"mode {self.name} has {len(self.mask)} masks, but a hierarchy of depth {depth} "
                f"takes {depth - 1}, one for each subtask level"
            )
        mask = np.full(depth - 1, self.mask, np.float32)
        return Masks(np.zeros_like(mask), mask) if self.guided else Masks(mask)


SME = Mode(0.0)
ME = Mode(1.0)
GUIDED = Mode(1.0, guided=True)
MODES = {"sme": SME, "me": ME, "guided": GUIDED}


def as_mode(mode: Any) -> Mode:
    """A mode from a name, a mask, a mask per level, or text such as "0:1" or "guided:0.5"."""
    if isinstance(mode, Mode):
        return mode
    if not isinstance(mode, str):
        return Mode(mode)
    if not any(character.isdigit() for character in mode):
        return MODES[match_name(mode, MODES, "mode")]
    masks: Any = mode.lower().removeprefix("guided:").split(":")
    return Mode(masks if len(masks) > 1 else masks[0], guided=mode.lower().startswith("guided:"))


def stack_masks(rows: list[Masks]) -> Masks:
    """Several modes' masks along a new first axis."""
    always = np.stack([row.always for row in rows])
    if all(row.guided is None for row in rows):
        return Masks(always)
    return Masks(always, np.stack([row.always * 0 if row.guided is None else row.guided for row in rows]))
