"""The transition model that a finite environment exposes."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.sources import in_library
from hrl_jax.core.tracing import tracing_as
from hrl_jax.envs.spec import EnvSpec, still_holds


class FiniteModel(NamedTuple):
    """A sparse Markov decision process: S states, A actions, and at most K successors of a state.

    Args:
        successor: int [S, K], the states that may follow each state.
        probability: [S, A, K], that of each successor after each action.
        reward: [S, A], the expected reward of each action.
        terminal: bool [S], whether entering the state ends the episode, as a success.
        start: [S], the probability of starting in each state.
        limit: int [S], the time limit of an episode that starts there. The solver ignores it.
        moves: int [S, A], where each action leads when chance plays no part; by default, to its likeliest successor.
            Ready task trees find their shortest paths by it.
    """

    successor: Any
    probability: Any
    reward: Any
    terminal: Any
    start: Any
    limit: Any = None
    moves: Any = None

    def check(self) -> "FiniteModel":
        """Returns the model, or raises `InputError` if a shape, successor, reward or distribution is wrong."""
        successor, probability, reward = map(np.asarray, self[:3])
        if probability.ndim != 3:
            raise InputError(f"probability must have shape [states, actions, successors], not {probability.shape}")
        states, actions, branches = probability.shape
        shapes = {"successor": (states, branches), "reward": (states, actions)}
        for name, shape in (shapes | {"terminal": (states,), "start": (states,)}).items():
            if np.shape(getattr(self, name)) != shape:
                raise InputError(f"{name} must have shape {shape}, not {np.shape(getattr(self, name))}")
        if successor.min() < 0 or successor.max() >= states:
            raise InputError(f"successors must be states from 0 to {states - 1}")
        if not np.isfinite(reward).all():
            raise InputError("the model's rewards must be finite")
        check_distributions(probability, "the transition probabilities of (state, action)")
        check_distributions(self.start, "the start probabilities")
        return self


def check_distributions(probabilities: Any, what: str) -> None:
    """Refuses an array unless every row along its last axis is a probability distribution."""
    rows = np.asarray(probabilities, float)
    wrong = ~(np.abs(rows.sum(-1) - 1) < 1e-5) | (rows < 0).any(-1)
    if wrong.any():
        index = tuple(map(int, np.argwhere(wrong)[0]))
        fault = "include a negative one" if (rows[index] < 0).any() else f"sum to {rows[index].sum():.6g}, not 1"
        raise InputError(" ".join(map(str, filter(None, (what, index, fault)))))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@functools.partial(jax.jit, static_argnums=0)
def _model(env: Any, params: Any) -> FiniteModel:
    return env.model(params)


def has_model(env: Any) -> bool:
    """A wrapper, or a subclass that changes the rules, has none unless it writes its own."""
    return still_holds(env, "model", ("region", "default_params", "episode_params", "deployment_params"))


def as_model(env: Any, params: Any = None) -> FiniteModel:
    """The checked float64 model of an environment that has one. A model that is being traced is left alone."""
    if isinstance(env, FiniteModel):
        return env if is_traced(env) else FiniteModel(*(x if x is None else np.asarray(x) for x in env)).check()
    if not has_model(env):
        name = getattr(env, "name", env)
        raise InputError(f"{name!r} is not a finite environment: it has no model(params) method for its own rules")
    token = tracing_as.value or (None if in_library(type(env).__module__) else object())
    with jax.enable_x64(True), jax.core.eval_context(), tracing_as(token):
        return as_model(_model(EnvSpec(env, params).structure, env.default_params if params is None else params))
