"""What the code of a learner or an environment computes, so that other code is never taken for it.

A user's code is traced, and its identity is the trace with its constants. The library's own, which can take many
seconds to trace, is identified by its bytecode within a release and by its `version` from one release to the next.
"""

import dataclasses
import functools
import importlib.metadata
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import hrl_jax
from hrl_jax.core.describe import describe, differences, digest, portable
from hrl_jax.core.random import seed_key
from hrl_jax.core.settings import Settings
from hrl_jax.core.sources import CODE_OF, in_library, sources
from hrl_jax.core.tracing import forget_old_values, program_digest
from hrl_jax.envs.actions import random_action
from hrl_jax.envs.adapters.wrappers import Stepped
from hrl_jax.envs.checker import naming_untraceable
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.envs.finite import has_model
from hrl_jax.envs.goals import GoalEnv
from hrl_jax.hierarchy import GUIDED, SME
from hrl_jax.learners.base import Context, Learner, Spaces
from hrl_jax.parts.schedules import Elapsed
from hrl_jax.training import loop

Trace = Callable[..., Any]
"""`trace(name, function, *arguments)` notes what the function computes, and returns the shapes of its result."""


@dataclasses.dataclass(frozen=True)
class Code:
    form: str  # a digest of the static settings and spaces; traces of one form are comparable
    programs: dict[str, str]  # a digest of each method's trace; empty for the library's own code
    sources: dict[str, Any]  # what `core.sources` found
    versions: str  # of all that shapes a trace or bytecode

    @functools.cached_property
    def name(self) -> str:
        return digest(dataclasses.asdict(self))

    @functools.cached_property
    def computation(self) -> str:
        return digest([self.form, self.programs or self.sources])

    def edits(self, new: "Code") -> list[str]:
        """The pieces of source that both have, and that differ."""
        return [
            f"{name} has changed" if name.startswith(CODE_OF) else next(differences(old, new.sources[name], name))
            for name, old in self.sources.items()
            if new.sources.get(name, old) != old
        ]


def changes(old: Code | None, new: Code) -> list[str]:
    """Why `new` may compute something else than `old`, in words. `old` is None in a folder of format 1."""
    if old is None:
        return ["its code was not recorded by release 0.2.0, which wrote these runs"] * bool(new.programs)
    if not (old.programs or new.programs):
        edited = [module for module, held in old.sources.items() if new.sources.get(module, held) != held]
        return [f"{CODE_OF}{module} has changed" for module in edited if old.versions == new.versions]
    # Another release may trace the same source otherwise.
    if old.programs == new.programs or (old.versions != new.versions and old.sources == new.sources):
        return []
    methods = [name for name in old.programs | new.programs if old.programs.get(name) != new.programs.get(name)]
    added = [f"{name} is new" for name in new.sources if name.startswith(CODE_OF) and name not in old.sources]
    return old.edits(new) or added or [f"its {methods[0]} computes something else"]


@functools.cache
def _versions() -> str:
    packages = (f"{name} {importlib.metadata.version(name)}" for name in ("jax", "flax", "optax", "gymnax"))
    return ", ".join([f"hrl-jax {hrl_jax.__version__}", *packages, "python {}.{}".format(*sys.version_info)])


def _identified(parts: list[Any], form: Any, trace_all: Callable[[Trace], None], is_own: bool = False) -> Code:
    found, form = sources(parts), digest(portable(describe(form)))
    if not (is_own or found.own or not in_library(type(parts[0]).__module__)):
        return Code(form, {}, found.library, _versions())
    forget_old_values(found.arrays)
    programs = {}

    def trace(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        programs[name], shapes = program_digest(function, *arguments, python=digest(found.own))
        return shapes

    trace_all(trace)
    return Code(form, programs, found.own, _versions())


def _static(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.shape}", tree)


def env_code(spaces: Spaces, params: Any) -> Code:
    """Of the environment in `spaces`, with `params` as arrays."""
    env = spaces.env

    def goal_spaces(state: jax.Array, goals: Any) -> Any:
        return [
            (dataclasses.astuple(space)[1:], space.project(state), env.view(state, goal, space, lowest))
            for space, goal in zip((env.goals, env.subgoals), goals, strict=True)
            for lowest in (False, True)
        ]

    def trace_all(trace: Trace) -> None:
        key = jax.eval_shape(seed_key, 0)
        _, state = trace("reset", env.reset_env, key, params)
        action = trace("action space", functools.partial(random_action, spaces.action), key)
        trace("step", env.step_env, key, state, action, params)
        trace("is_truncated", env.is_truncated, state, params)
        trace("observation space", lambda: {digest(portable(describe(spaces.observation))): 0})
        if isinstance(env, Stepped):
            trace("auto-reset", env.env.step, key, state.state, action, params)
        if isinstance(env, GoalEnv):
            trace("goal spaces", goal_spaces, spaces.example["state"], (env.goals.low, env.subgoals.low))
        if has_model(env):
            trace("model", env.model, params)
        if OptionalParts.of(env).episode_params:
            trace("episode_params", env.episode_params, key, params, jnp.int32(0))
        if OptionalParts.of(env).deployment_params:
            trace("deployment_params", env.deployment_params, params)

    wrapped = isinstance(env, Stepped)
    with spaces.tracing(), naming_untraceable(env):
        parts = [env.env if wrapped else env, params]
        return _identified(parts, [env, _static(params), spaces.signature], trace_all, wrapped)


def _holds_code(value: Any) -> bool:
    """A function or a flax module may wrap a user's code where no walk of the source would find it."""
    if isinstance(value, Settings):
        return any(_holds_code(getattr(value, name)) for name in value.names())
    return callable(value)


def learner_code(spaces: Spaces, config: loop.Config) -> Code:
    """Of the learner in `config`, as it trains and acts in the environment of `spaces`."""
    depth, guided = config.learner.depth, config.learner.has_values

    def act(learner: Learner, elapsed: Elapsed, state: Any, episodes: Any, key: jax.Array) -> Any:
        episode = jax.tree.map(lambda leaf: leaf[0], episodes)
        context = Context(spaces, False, jax.tree.map(jnp.asarray, (GUIDED if guided else SME).masks(depth)))
        decision = learner.at(elapsed).act(state, episode.memory, episode.observation, key, context)
        return decision.action, decision.memory

    def execution(learner: Learner, elapsed: Elapsed, state: Any) -> Any:
        return learner.at(elapsed).execution(state, spaces)

    def trace_all(trace: Trace) -> None:
        run = trace("init", functools.partial(loop.begin, spaces), config)
        agent = config.learner, Elapsed(run.updates, run.updates, run.updates), config.learner.deployed(run.state)
        trace("act", act, *agent, run.episodes, jax.eval_shape(seed_key, 0))
        trace(
            "update", functools.partial(loop.iterate, spaces), config, run, loop.Limits(run.spent, run.spent, run.spent)
        )
        if has_model(spaces.env):
            trace("execution", execution, *agent)

    with spaces.tracing():
        parts, form = [config.learner, *config.schedule.rewards], [_static(config), spaces.code if spaces.own else ""]
        return _identified(parts, form, trace_all, any(map(_holds_code, parts)))
