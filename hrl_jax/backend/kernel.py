"""Compiling a whole loop into one CPU kernel.

XLA's CPU runtime dispatches each fused operation of a loop on its own, which costs as much as a
tabular frame's arithmetic. It can emit a loop as one native function, but chooses to only for loops
that touch under a kilobyte. The attribute that it marks those with works on larger ones too.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend.core import jaxpr_as_fun, subjaxprs

# Operations that need XLA's runtime or its libraries. A kernel cannot call them, and its own dot is slow.
_NEEDS_RUNTIME = re.compile(
    r"\b(?:stablehlo|chlo)\.(?:custom_call|scatter|sort|top_k|fft|dot|convolution|cholesky|triangular_solve"
    r"|rng|infeed|outfeed|send|recv|all_|collective_|reduce_scatter|partition_id|replica_id)"
)


def compiler_options(lowered: Any) -> dict[str, Any]:
    """For a CPU. Library fusions of large reductions are runtime calls too, so a kernel must do without."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if "xla_cpu_small_call" in lowered.as_text():
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


def _multiplies_matrices(jaxpr: Any) -> bool:
    return any(eqn.primitive is jax.lax.dot_general_p for eqn in jaxpr.eqns) or any(
        map(_multiplies_matrices, subjaxprs(jaxpr))
    )


def fits_one_kernel(traced: Any) -> bool:
    if _multiplies_matrices(traced.jaxpr.jaxpr):  # which settles it for any network, without lowering twice
        return False
    return not _NEEDS_RUNTIME.search(traced.lower(lowering_platforms=("cpu",)).as_text())


def as_one_kernel(loop: Callable[[Any, Any], Any], carry: Any, constants: Any) -> Any:
    """`loop(carry, constants)`, as one kernel if it can be. It must use all of `carry`, and no other tracer."""
    traced = jax.jit(loop).trace(carry, constants)

    def replay(carry: Any, constants: Any) -> tuple[Any, Any]:
        outputs = jaxpr_as_fun(traced.jaxpr)(*jax.tree.leaves((carry, constants)))
        return jax.tree.unflatten(jax.tree.structure(traced.out_info), outputs), constants

    if not fits_one_kernel(traced):
        return replay(carry, constants)[0]
    # XLA aborts on a kernel with an unused parameter. Returning the constants, behind a barrier, uses them.
    call = xla_metadata_call(replay, xla_cpu_small_call="true", inlineable="false")
    return jax.lax.optimization_barrier(call(carry, constants))[0]
