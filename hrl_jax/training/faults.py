"""Watching a user's environment in every frame, for faults too rare for the checker to have met."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.envs.checker import outside
from hrl_jax.learners.base import Spaces, Transition

_OUTSIDE, _ENDLESS = 1, 2


def fault(spaces: Spaces, transition: Transition, steps: jax.Array, limit: Any) -> jax.Array:
    """0 for a sound frame, which is the `steps`-th of its episode."""
    strayed, strays = (
        outside(spaces.env, spaces.observation, each) for each in (transition.observation, transition.next_observation)
    )
    endless = (steps >= limit) & ~transition.terminated & ~transition.truncated
    return jnp.where(strayed | (strays & ~transition.terminated), _OUTSIDE, jnp.int32(_ENDLESS) * endless)


def refuse_faults(spaces: Spaces, faults: Any, seeds: np.ndarray) -> None:
    """Raises `InputError` for the first of the seeds with a fault."""
    causes = {
        _OUTSIDE: f"an observation outside the observation space, {spaces.observation}",
        _ENDLESS: "an episode that outlasts params.max_steps_in_episode, or 16,777,216 frames; "
        "step_env must add 1 to state.time",
    }
    faults = np.asarray(faults).reshape(len(faults), -1).max(1)[: len(seeds)]
    for row in np.flatnonzero(faults)[:1]:
        raise InputError(f"{spaces.env.name}: seed {seeds[row]} met {causes[int(faults[row])]}")
