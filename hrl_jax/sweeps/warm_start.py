"""A sweep's `init`: each seed starts from its own stored agent."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hrl_jax.analysis.data.agents import stored_states
from hrl_jax.analysis.runs import Runs, load
from hrl_jax.core.describe import digest, portable
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.random import is_key
from hrl_jax.core.stored import named_leaves
from hrl_jax.storage.blocks import from_host
from hrl_jax.storage.jobs import Job
from hrl_jax.storage.manifest import Span, from_ranges
from hrl_jax.training import program as programs
from hrl_jax.training.program import CompileKey


@dataclasses.dataclass(frozen=True)
class WarmStart:
    runs: Runs
    reuse: str

    @classmethod
    def of(cls, init: Any, reuse: Any) -> "WarmStart":
        if not isinstance(init, Runs | str | os.PathLike):
            raise InputError(f"init must be the Runs of a sweep, or its folder, and not a {type(init).__name__}")
        return cls(init if isinstance(init, Runs) else load(init), match_name(reuse, ("all", "options"), "reuse"))

    @property
    def function(self) -> Callable[..., Any]:
        return programs.start_from if self.reuse == "all" else programs.reuse_options

    def described(self) -> dict[str, Any]:
        """What every later call on the new folder must agree with."""
        base = self.runs.manifest.base
        return {
            "source": digest(portable([base["learner"], base["env"], self.runs.protocol.size])),
            "reuse": self.reuse,
        }

    def source(self, labels: dict[str, Any]) -> dict[str, Any]:
        """For `Job.init`. Where the stored runs have several settings, the one with the same labels."""
        points = self.runs.manifest.settings
        if len({point.job for point in points}) > 1:
            for key in (key for key in labels if len({point.labels.get(key) for point in points}) > 1):
                if not (points := [point for point in points if point.labels[key] == labels[key]]):
                    raise InputError(
                        f"init has no runs with {key} = {labels[key]}; select the one setting to start from"
                    )
        for other in (point for point in points if point.job != points[0].job):
            key = next(key for key, label in other.labels.items() if label != points[0].labels[key])
            raise InputError(f"init has several values of {key}; choose one, as in init=runs.select({{{key!r}: ...}})")
        return {"job": points[0].job, "trained": self.runs.protocol.size, "reuse": self.reuse}

    def check(self, compile_key: CompileKey, jobs: list[Job], seeds: np.ndarray) -> None:
        """Refuses stored agents that are missing, or that do not fit the learner."""
        runs, learner = self.runs, compile_key.config.learner
        for seed in np.setdiff1d(seeds, runs.seeds)[:1]:
            raise InputError(f"init has no seed {seed}, and each seed starts from its own; ask for the same seeds")
        needed = named_leaves(compile_key.agent)
        for name in {job.init["job"] for job in jobs if job.init}:
            for seed in seeds[runs.reader.segments(name, seeds) < runs.protocol.segments][:1]:
                raise InputError(f"seed {seed} of init has not finished; repeat its sweep first")
            for seed in seeds[~np.isnan(runs.reader.diverged_at(name, seeds))][:1]:
                raise InputError(f"seed {seed} of init diverged; leave it out of seeds")
            stored = {leaf: array.shape[1:] for leaf, array in stored_states(runs, name, seeds[:1]).items()}
            for leaf in needed | (stored if self.reuse == "all" else {}):
                here = jax.eval_shape(_as_stored, needed[leaf]).shape if leaf in needed else None
                if stored.get(leaf) != here:
                    has, needs = ("none" if shape is None else f"shape {shape}" for shape in (stored.get(leaf), here))
                    raise InputError(
                        f"init does not fit {learner.label()} in {compile_key.spaces.env.name}: of {leaf}, the stored "
                        f"agents have {has} and the new ones {needs}; the spaces and the networks must be alike"
                    )
        given = programs.shapes((compile_key.run.state, compile_key.config, compile_key.agent), 1)
        with compile_key.spaces.tracing():
            if programs.shapes(jax.eval_shape(lambda *each: self.function(compile_key, *each), *given)) != given[0]:
                raise InputError(f"{learner.label()} must make a state like that of its init out of a stored agent")

    def agents(self, compile_key: CompileKey, jobs: dict[str, Job], spans: list[Span]) -> Any:
        parts = [stored_states(self.runs, (jobs[span.job].init or {})["job"], from_ranges([span])) for span in spans]
        leaves = {leaf: np.concatenate([part[leaf] for part in parts]) for leaf in named_leaves(compile_key.agent)}
        return from_host(leaves, compile_key.agent)


def _as_stored(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(leaf.dtype) else leaf
