"""How long every run of a folder trains, and when it is measured."""

import functools
import math
from typing import Any, Literal, NamedTuple

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import Settings, as_number, setting
from hrl_jax.hierarchy import as_mode
from hrl_jax.training.loop import MAX_FRAMES, UNLIMITED, Count


def as_mode_names(modes: Any) -> tuple[str, ...]:
    listed = modes if isinstance(modes, list | tuple) else [modes]
    return tuple(dict.fromkeys(as_mode(mode).name for mode in listed))


def _as_budgets(budgets: Any) -> tuple[tuple[int, int], ...]:
    return tuple((as_number("a budget", size, int, 1), as_number("evals", n, int, 0, 10_000)) for size, n in budgets)


class Segment(NamedTuple):
    """A stretch of training, with any evaluation at its end."""

    end: float  # in the budget's unit
    budget: int  # of the call that asked for it
    number: int  # among that call's evaluations, which picks its random numbers


class ExperimentProtocol(Settings):
    """The arguments of `sweep` with these names. `earlier` has the budget and `evals` of each shorter call."""

    episodes: int | None = setting(None, low=1, high=MAX_FRAMES)
    frames: int | None = setting(None, low=1, high=MAX_FRAMES)
    evals: int = setting(10, low=0, high=10_000)
    eval_episodes: int = setting(100, low=1, high=1_000_000)
    evaluation: Literal["auto", "exact", "sampled"] = "auto"
    modes: tuple[str, ...] = setting((), convert=as_mode_names)
    records: bool = True
    snapshots: bool = False
    logs: int = setting(50, low=0, high=10_000)
    earlier: tuple[tuple[int, int], ...] = setting((), convert=_as_budgets)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.episodes is None) == (self.frames is None):
            raise InputError("give one budget per seed: either episodes, such as 1000, or frames, such as 50000")

    @property
    def unit(self) -> str:
        return "episodes" if self.frames is None else "frames"

    @property
    def size(self) -> int:
        return getattr(self, self.unit)

    @property
    def first_size(self) -> int:
        """The budget of which schedules and phases take their shares."""
        return self.earlier[0][0] if self.earlier else self.size

    @functools.cached_property
    def timetable(self) -> list[Segment]:
        """Each call adds those of its evenly spaced evaluations that lie past the budget before it."""
        segments: list[Segment] = []
        for size, evals in (*self.earlier, (self.size, self.evals)):
            reached, count = segments[-1].budget if segments else 0, max(evals, 1)
            ends = (size * (number + 1) / count for number in range(count))
            segments += [Segment(end, size, number) for number, end in enumerate(ends) if end > reached]
        return segments

    @property
    def segments(self) -> int:
        return len(self.timetable)

    @property
    def evaluations(self) -> int:
        """Of each run, over all calls."""
        return self.segments if self.evals else 0

    def count(self, size: float) -> Count:
        return UNLIMITED._replace(**{self.unit: math.ceil(size)})

    def after(self, segments: int) -> Count:
        """The counts at which so many segments are done."""
        return self.count(self.timetable[segments - 1].end)

    def following(self, stored: "ExperimentProtocol") -> "ExperimentProtocol":
        """This call's protocol in a folder that has `stored`. A larger budget trains on."""
        if self.unit == stored.unit and self.size > stored.size and bool(self.evals) == bool(stored.evals):
            return self.replace(earlier=(*stored.earlier, (stored.size, stored.evals)))
        return self.replace(earlier=stored.earlier)

    def before(self) -> "ExperimentProtocol":
        """As it was before the last call trained on."""
        *earlier, (size, evals) = self.earlier
        return self.replace(**{self.unit: size}, evals=evals, earlier=earlier)
