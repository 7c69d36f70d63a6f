"""Every choice that is made for the sake of a CPU's speed, and the switch that turns them off."""

import contextlib
import dataclasses
import gc
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.core import subjaxprs

from hrl_jax.backend import convolution, kernel
from hrl_jax.core.errors import match_name

SWITCH = "HRL_JAX_CPU_TUNING"

_LANES, _WIDE_LANES = 32, 8
_WIDE = 128  # numbers in one product: an update with as many fills the vectors by itself
_LANE_BYTES = 2**27  # the most that all lanes may hold, for runs too large to have the full number
_FRAMES_PER_CHECK = 16  # between looks at which lanes are done
_TRACING = threading.Lock()


@contextlib.contextmanager
def tracing_alone() -> Iterator[None]:
    """Threads compile side by side but trace in turn. Collecting garbage meanwhile is slow, and has crashed JAX."""
    with _TRACING:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


def widest_product(jaxpr: Any) -> int:
    """The most numbers that one multiplication in a traced function gives."""
    own = (math.prod(each.outvars[0].aval.shape) for each in jaxpr.eqns if each.primitive.name == "mul")
    return max([0, *own, *map(widest_product, subjaxprs(jaxpr))])


@dataclasses.dataclass(frozen=True)
class Backend:
    """Local devices, and how runs are laid out on them. Untuned, a whole block is one plain `vmap`."""

    devices: tuple[Any, ...]
    tuned: bool

    @classmethod
    def of(cls, devices: Any) -> "Backend":
        wanted = match_name(os.environ.get(SWITCH) or "on", ("on", "off"), f"value of {SWITCH}") == "on"
        return cls(tuple(devices), wanted and devices[0].platform == "cpu")

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def lanes(self, batched: bool, run_bytes: int, widest: int) -> int:
        """How many runs a tuned CPU steps together. It never depends on the sweep, and so neither does rounding."""
        if batched or not self.tuned:
            return 1
        return min(_WIDE_LANES if widest >= _WIDE else _LANES, 2 ** max((_LANE_BYTES // run_bytes).bit_length() - 1, 0))

    def stride(self, batched: bool, unroll: int) -> int | None:
        """The updates between looks at which runs are done; None for a run that has a core to itself."""
        return None if self.tuned and batched else max(_FRAMES_PER_CHECK // unroll, 1)

    def fused(self, loop: Callable[[Any, Any], Any], carry: Any, constants: Any) -> Any:
        """`loop(carry, constants)`, as one kernel where that can be done."""
        return kernel.as_one_kernel(loop, carry, constants) if self.tuned else loop(carry, constants)

    def layers(self) -> contextlib.AbstractContextManager[Any]:
        """What networks are traced within."""
        return convolution.as_products() if self.tuned else contextlib.nullcontext()

    def compiler_options(self, lowered: Any) -> dict[str, Any] | None:
        return kernel.compiler_options(lowered) if self.tuned else None
