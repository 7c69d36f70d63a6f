"""Compiling a whole loop into one CPU kernel.

XLA's CPU runtime dispatches each fused operation of a loop on its own, which costs as much as a
tabular frame's arithmetic. It can emit a loop as one native function, but chooses to only for loops
that touch under a kilobyte. The attribute that it marks those with works on larger ones too.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.experimental.scheduling_groups import xla_metadata_call

Carry = TypeVar("Carry")

# Operations that need XLA's runtime or its libraries, which one kernel cannot call.
_NEEDS_RUNTIME = re.compile(
    r"\b(?:stablehlo|chlo)\.(?:custom_call|scatter|sort|top_k|fft|dot|convolution|cholesky|triangular_solve"
    r"|rng|infeed|outfeed|send|recv|all_|collective_|reduce_scatter|partition_id|replica_id)"
)

# Library fusions of large reductions are runtime calls as well.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_prefer_vector_width": 512}


def fits_one_kernel(function: Callable[..., Any], *arguments: Any) -> bool:
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",))
    return not _NEEDS_RUNTIME.search(lowered.as_text())


def as_one_kernel(loop: Callable[[Carry, Any], Carry], carry: Carry, constants: Any) -> Carry:
    """`loop(carry, constants)`, which must close over no traced value, as one kernel."""
    # XLA aborts on a kernel with an unused parameter. Returning every one, behind a barrier, uses them all.
    call = xla_metadata_call(
        lambda carry, constants: (loop(carry, constants), constants), xla_cpu_small_call="true", inlineable="false"
    )
    return jax.lax.optimization_barrier(call(carry, constants))[0]
