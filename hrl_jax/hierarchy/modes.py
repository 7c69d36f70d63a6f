"""Execution modes: how likely each level is to be interrupted before it terminates."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import as_flag, as_number


class Masks(NamedTuple):
    """A mode as arrays over the subtask levels, from level 1 down. `Mode.masks` makes them.

    Attributes:
        always: [depth - 1], the least probability that each level is interrupted in a frame.
        guided: [depth - 1], the same, but only where choosing again is worth more than carrying on; None if no level
            is guided.
    """

    always: Any
    guided: Any = None


@dataclasses.dataclass(frozen=True)
class Mode:
    """An execution mode (P1). A subtask that terminates with probability β is interrupted with β̂ = max(β, mask).

    Args:
        mask: a probability for all subtask levels, or one for each from level 1 down. 0 is semi-Markov execution
            (SME), where a subtask runs until it terminates. 1 is Markov execution (ME), where it runs for one frame.
        guided: whether the mask applies only where choosing again has a higher value than carrying on
            (P1, Theorem 4.3).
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
        """The mode in stored settings: its `name`."""
        return self.name

    def masks(self, depth: int) -> Masks:
        """The mode as the arrays that `step` and `interrupts` take.

        Args:
            depth: the hierarchy's number of levels, the root included: 2 for options.
        """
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
    """A `Mode` from any of the ways to write one.

    Args:
        mode: a `Mode`; "sme", "me" or "guided"; a mask; a mask for each subtask level; or masks as text, such as "0:1"
            or "guided:0.5".
    """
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
