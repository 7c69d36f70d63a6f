"""The compiled functions that begin, advance and evaluate a block of runs on the local devices."""

import contextlib
import dataclasses
import functools
import gc
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hrl_jax.backend.kernel import as_one_kernel, compiler_options
from hrl_jax.backend.lanes import run_in_lanes
from hrl_jax.learners.base import Spaces
from hrl_jax.training import loop
from hrl_jax.training.evaluation import Deployed, Evaluation, Scores, expected_scores, sampled_scores
from hrl_jax.training.loop import Config, Count, Run

_LANE_BYTES = 2**27  # the most that all lanes may hold, for runs too large to have the full number
_FRAMES_PER_CHECK = 16  # between looks at which lanes are done
_TRACING = threading.Lock()
_NO_EVALUATION = Evaluation((), None)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Threads compile side by side but trace in turn. Collecting garbage meanwhile is slow, and has crashed JAX."""
    with _TRACING:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


def nbytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def shapes(tree: Any, *rows: int) -> Any:
    """The shapes and types of a tree's leaves, behind leading axes of the given sizes."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*rows, *leaf.shape), leaf.dtype), tree)


@dataclasses.dataclass(frozen=True)
class CompileKey:
    """What a compilation is for. Runs of one kind differ only in the values of their `Config`."""

    spaces: Spaces
    evaluation: Evaluation
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    devices: tuple[Any, ...]

    @classmethod
    def of(cls, spaces: Spaces, evaluation: Evaluation, config: Config, devices: Any) -> "CompileKey":
        leaves, structure = jax.tree.flatten(shapes(config))
        return cls(spaces, evaluation, structure, tuple(leaves), tuple(devices))

    @property
    def config(self) -> Config:
        return self.structure.unflatten(self.leaves)

    @property
    def run(self) -> Run:
        return _run_shapes(self)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def agent(self) -> Any:
        """The shapes of a deployed learner's state."""
        return self.config.learner.deployed(self.run.state)

    @property
    def lanes(self) -> int:
        """How many runs a CPU steps together. It never depends on the sweep, and so neither does rounding."""
        if self.config.learner.batched:
            return 1
        return min(self.config.learner.cpu_lanes, 2 ** max((_LANE_BYTES // nbytes(self.run)).bit_length() - 1, 0))

    @property
    def granule(self) -> int:
        """A block's rows are a multiple of this."""
        return len(self.devices) * (self.lanes if self.on_cpu else 1)


@functools.lru_cache(maxsize=256)
def _run_shapes(kind: CompileKey) -> Run:
    with kind.spaces.tracing():
        return jax.eval_shape(functools.partial(loop.begin, kind.spaces), kind.config)


def _kernel(kind: CompileKey, function: Callable[[Any, Any], Any], carry: Any, constants: Any) -> Any:
    return as_one_kernel(function, carry, constants) if kind.on_cpu else function(carry, constants)


def begin(kind: CompileKey, configs: Config) -> Run:
    one = functools.partial(loop.begin, kind.spaces)
    # On a CPU, the batched QR of an orthogonal initialiser waits on XLA's own threads: two at once deadlock.
    return lax.map(one, configs) if kind.on_cpu else jax.vmap(one)(configs)


def advance(kind: CompileKey, runs: Run, configs: Config, pause: Count, budget: Count, queue: jax.Array) -> Run:
    """Trains each run until its pause. `queue` orders a device's rows, those with work to do first."""
    stride = 1 if kind.on_cpu and configs.learner.batched else max(_FRAMES_PER_CHECK // configs.learner.unroll, 1)
    width = kind.lanes if kind.on_cpu else len(queue)
    iterate = functools.partial(loop.over, width, functools.partial(loop.iterate, kind.spaces))

    def stride_on(lanes: tuple[Any, ...]) -> tuple[Any, ...]:
        runs, configs, pause, budget = lanes
        return lax.fori_loop(0, stride, lambda _, runs: iterate(configs, runs, pause, budget), runs), *lanes[1:]

    def running(lanes: tuple[Any, ...]) -> jax.Array:
        return loop.running(lanes[0], lanes[2])

    def train(runs: Run, constants: tuple[Any, ...]) -> Run:
        queue, *settings = constants
        block = (runs, *settings)
        return run_in_lanes(stride_on, running, block, queue, running(block).sum(dtype=jnp.int32), width)[0]

    return _kernel(kind, train, runs, (queue, configs, pause, budget))


def evaluate(kind: CompileKey, agents: Deployed) -> Scores:
    """[rows, modes] of each metric."""
    rows = len(agents.live)
    if kind.evaluation.episodes is None:
        score: Callable[..., Scores] = functools.partial(expected_scores, kind.spaces, kind.evaluation)
        together: tuple[int, ...] = (kind.lanes if kind.on_cpu else rows,)
    else:
        # A CPU plays one agent's episodes side by side, so that no agent waits for a slower one.
        one = functools.partial(sampled_scores, kind.spaces, kind.evaluation)
        score, together = (one, ()) if kind.on_cpu else (jax.vmap(one), (rows,))
    batches = jax.tree.map(lambda leaf: leaf.reshape(rows // math.prod(together), *together, *leaf.shape[1:]), agents)
    scores = _kernel(kind, lambda _, batches: lax.map(score, batches), None, batches)
    return {name: score.reshape(rows, -1) for name, score in scores.items()}


class Program:
    """A kind's functions for blocks of `rows` runs. Each is compiled when it is first asked for."""

    def __init__(self, kind: CompileKey, rows: int) -> None:
        self.kind, self.rows = kind, rows
        self.sharding = NamedSharding(Mesh(np.array(kind.devices), "runs"), PartitionSpec("runs"))
        self.allowance = 256  # the frames that a run is given in one call; tuned by its callers as they go
        self._compiled: dict[Callable[..., Any], Any] = {}

    @property
    def queued(self) -> bool:
        """Whether runs take turns in the lanes."""
        return self.kind.on_cpu and self.rows > self.kind.granule

    def arguments(self, function: Callable[..., Any]) -> tuple[Any, ...]:
        number, flag = jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct((), bool)
        config, run, count = self.kind.config, self.kind.run, Count(number, number)
        by_function: dict[Callable[..., Any], tuple[Any, ...]] = {
            begin: (config,),
            advance: (run, config, count, count, number),
            evaluate: (Deployed(config, self.kind.agent, number, number, flag),),
        }
        return shapes(by_function[function], self.rows)

    def jitted(self, function: Callable[..., Any]) -> Any:
        mesh, spec = self.sharding.mesh, self.sharding.spec
        # Plain sharding would make every device wait for the others in each turn of a loop.
        mapped = jax.shard_map(
            functools.partial(function, self.kind), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        donated = (0,) if function is advance else ()
        return jax.jit(mapped, in_shardings=self.sharding, out_shardings=self.sharding, donate_argnums=donated)

    def _compile(self, function: Callable[..., Any]) -> Any:
        with _tracing(), self.kind.spaces.tracing():
            lowered = self.jitted(function).lower(*self.arguments(function))
        return lowered.compile(compiler_options(lowered) if self.kind.on_cpu else None)

    def compiled(self, function: Callable[..., Any]) -> Any:
        if function not in self._compiled:
            if function is evaluate or self.kind.evaluation == _NO_EVALUATION:
                self._compiled[function] = self._compile(function)
            else:  # Training is compiled once, however its agents are evaluated.
                training = program(dataclasses.replace(self.kind, evaluation=_NO_EVALUATION), self.rows)
                self._compiled[function] = training.compiled(function)
        return self._compiled[function]

    def memory(self, function: Callable[..., Any]) -> int:
        """The bytes that a call needs on each device."""
        use = self.compiled(function).memory_analysis()
        return use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes - use.alias_size_in_bytes

    def put(self, tree: Any) -> Any:
        return jax.device_put(tree, self.sharding)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return jax.block_until_ready(self.compiled(function)(*self.put(arguments)))


program: Any = functools.lru_cache(maxsize=16)(Program)
"""The same `Program` for the same kind and size, so that a repeated sweep compiles nothing.

Few are kept. On a CPU each holds up to about 3,500 memory maps, and XLA crashes at Linux's limit of 65,530.
"""
