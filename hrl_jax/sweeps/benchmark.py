"""Checks the default device's results against a CPU's, and times it."""

import contextlib
import itertools
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from hrl_jax.analysis.data.agents import stored_states
from hrl_jax.analysis.runs import Runs
from hrl_jax.backend.cache import cached_compilations
from hrl_jax.backend.tuning import SWITCH
from hrl_jax.core.errors import InputError
from hrl_jax.storage.manifest import current_setup
from hrl_jax.sweeps.sizing import cores
from hrl_jax.sweeps.stopping import in_threads
from hrl_jax.sweeps.sweep import sweep

_CARTPOLE = "gymnax:CartPole-v1"
_CHECKED_SEEDS = 16
# Rounding differs, so a few seeds take another action somewhere and then go their own way. A fault moves them all.
_LEAST_ALIKE = 0.5
_TOLERANCE = 0.001  # of a seed's weights or tables, as a share of their norm


class Work(NamedTuple):
    learner: str
    env: str
    seeds: int
    frames: int  # of each seed
    settings: dict[str, Any] | None = None

    def run(self, **options: Any) -> Runs:
        arguments: dict[str, Any] = self._asdict() | options
        return sweep(**arguments, progress=False)


CHECKS = (
    Work("option-critic", "fourrooms", _CHECKED_SEEDS, 1000, {"temperature": 1.0, "env.max_steps": 100}),
    Work("ppo", _CARTPOLE, _CHECKED_SEEDS, 512, {"unroll": 32}),
    Work("dqn", _CARTPOLE, _CHECKED_SEEDS, 512, {"capacity": 400, "learning_starts": 100, "target_period": 100}),
)
# On an accelerator, and on a CPU. The ant comes first, since it takes the longest to compile.
TIMINGS = (
    (Work("hac", "ant-reacher", 64, 4096, {"learning_starts": 0}), 1, 4096),
    (Work("option-critic", "fourrooms", 4096, 40_000), 256, 40_000),
    (Work("option-critic", "fourrooms", 65_536, 40_000), 4096, 40_000),
    (Work("ppo", _CARTPOLE, 1, 204_800), 1, 204_800),
    (Work("ppo", _CARTPOLE, 1024, 102_400), 16, 40_960),
    (Work("dqn", _CARTPOLE, 1, 80_000), 1, 80_000),
    (Work("dqn", _CARTPOLE, 1024, 40_000), 16, 20_000),
)


class _Interrupted(Exception):
    pass


def _interrupt(_: Any) -> None:
    raise _Interrupted


def _evaluated(work: Work, **options: Any) -> Runs:
    return work.run(evals=2, eval_episodes=8, evaluation="sampled", **options)


def _parts(runs: Runs) -> dict[str, np.ndarray]:
    """Each has a row for each seed."""
    states = stored_states(runs, runs.settings[0].job, runs.seeds).values()
    steps, width = runs.episodes["steps"].fillna(0).values, runs.protocol.size
    return {
        "training episodes": np.pad(steps, ((0, 0), (0, width - steps.shape[1]))),
        "learned weights": np.hstack([leaf.reshape(len(leaf), -1) for leaf in states if leaf.dtype.kind == "f"]),
        "evaluations": runs.evals["steps"].transpose("seed", ...).values.reshape(len(steps), -1),
    }


def _compared(work: Work, reference: Runs) -> list[dict[str, Any]]:
    found, expected = _parts(_evaluated(work)), _parts(reference)
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(_Interrupted):
            _evaluated(work, out=folder, callback=_interrupt)
        resumed = _parts(_evaluated(work, out=folder))
    rows = []
    for part, theirs in expected.items():
        error, size = (np.linalg.norm(each, axis=1) for each in (found[part] - theirs, theirs))
        alike = float((error <= size * (_TOLERANCE if part == "learned weights" else 1e-6)).mean())
        rows.append({"check": f"{part} as on a CPU", "share": alike, "passed": alike >= _LEAST_ALIKE})
    equal = float(np.all([(resumed[part] == found[part]).all(1) for part in found], 0).mean())
    rows.append({"check": "resumed as unbroken", "share": equal, "passed": equal == 1})
    return [{"learner": work.learner} | row for row in rows]


@contextlib.contextmanager
def _in_full_precision() -> Iterator[None]:
    """For every thread. An accelerator's usual products are so coarse that most seeds would go their own way."""
    name = "jax_default_matmul_precision"
    before = jax.config.values[name]
    jax.config.update(name, "highest")
    try:
        yield
    finally:
        jax.config.update(name, before)


def _timed(work: Work) -> dict[str, Any]:
    started = time.perf_counter()
    timing = work.run(evals=0).timing
    seconds = {"train_s": timing.train_s, "wall_s": time.perf_counter() - started}
    named = {name: value for name, value in work._asdict().items() if name != "settings"}
    return named | {"frames_per_s": timing.frames / timing.train_s} | seconds


@cached_compilations()
def benchmark(say: Callable[[str], Any]) -> dict[str, Any]:
    """The `setup`, and rows of `checks` and `timings`. It tells `say` what it is doing."""
    started, devices = time.perf_counter(), jax.local_devices()
    try:
        cpu = jax.local_devices(backend="cpu")[:1]
    except RuntimeError:
        raise InputError("the checks need a CPU to compare with; add cpu to JAX_PLATFORMS, or unset it") from None
    on_cpu = devices[0].platform == "cpu"
    timings = [work._replace(seeds=seeds, frames=frames) if on_cpu else work for work, seeds, frames in TIMINGS]
    say("Training references on a CPU, without its tuning")
    with mock.patch.dict(os.environ, {SWITCH: "off"}):
        references = in_threads(lambda work: _evaluated(work, devices=cpu), CHECKS, cores())
    say("Checking the device")
    with _in_full_precision():
        checks = in_threads(lambda pair: _compared(*pair), zip(CHECKS, references, strict=True), cores())
    say("Compiling")
    in_threads(lambda work: work.run(frames=1, evals=0), timings, cores())
    say("Timing")
    rows = list(map(_timed, timings))
    host = {"host": f"{cores()} cores, {platform.machine()}", "seconds": round(time.perf_counter() - started)}
    return {"setup": current_setup(devices) | host, "checks": list(itertools.chain(*checks)), "timings": rows}
