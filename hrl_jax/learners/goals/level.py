"""One level of a goal-based hierarchy: what its networks see, and what their outputs mean."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.spaces import Box

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.envs.actions import ActionRange
from hrl_jax.envs.goals import GoalEnv, GoalSpace, scaled
from hrl_jax.learners.base import Spaces
from hrl_jax.parts.models import Model
from hrl_jax.parts.networks import Network, Style
from hrl_jax.parts.observations import Encoder

_FIRST_VALUE = -0.067  # of an untrained critic


def goal_env(label: str, spaces: Spaces) -> GoalEnv:
    """The environment of `spaces`, if the learner with this `label` can make levels for it."""
    env = spaces.env
    if not (isinstance(env, GoalEnv) and isinstance(spaces.action, Box)):
        raise InputError(f"{label} needs a GoalEnv with continuous actions, such as point-reacher, and not {env.name}")
    reach = ActionRange.of(spaces.action)
    if reach.whole or reach.centre.ndim != 1 or not (reach.bounded & (reach.half > 0)).all():
        raise InputError(
            f"{label} needs a vector of real actions with finite bounds, low below high; {env.name} has {spaces.action}"
        )
    return env


@dataclasses.dataclass(frozen=True)
class Level:
    """Networks work in units in which every command lies between -1 and 1. Methods take one state."""

    env: GoalEnv
    goals: GoalSpace
    commands: Any  # a `GoalSpace`, or at the lowest level the action space
    attempts: int  # H: the commands that it may give for one goal
    frames: int  # the longest that one command lasts
    network: Network
    relative: bool

    @property
    def subgoals(self) -> GoalSpace | None:
        return self.commands if isinstance(self.commands, GoalSpace) else None

    @property
    def size(self) -> int:
        return len(self.commands.low) if self.subgoals else self.commands.shape[0]

    def view(self, state: jax.Array, goal: jax.Array) -> jax.Array:
        if self.relative:
            return self.env.view(state, goal, self.goals, self.subgoals is None)
        return jnp.concatenate([scaled(state, self.env.states), scaled(goal, self.goals)])

    def _range(self, state: jax.Array) -> tuple[Any, Any]:
        """The centre and half-width of the commands. A coordinate that moves slowly is centred on the state."""
        low, high = self.commands.low, self.commands.high
        centre, half = (high + low) / 2, (high - low) / 2
        if not (self.relative and self.subgoals):
            return centre, half
        reach = self.subgoals.speed * self.frames
        return jnp.where(reach < half, self.subgoals.project(state), centre), np.minimum(reach, half)

    def command(self, state: jax.Array, unit: jax.Array) -> jax.Array:
        centre, half = self._range(state)
        return jnp.clip(centre + half * unit, self.commands.low, self.commands.high)

    def unit(self, state: jax.Array, command: jax.Array) -> jax.Array:
        centre, half = self._range(state)
        return (command - centre) / half

    def _model(self, inputs: jax.Array, outputs: tuple[int, ...]) -> Model:
        encoder = Encoder(None, jax.ShapeDtypeStruct(inputs.shape[-1:], jnp.float32))
        return Model(self.network, encoder, {"output": outputs}, Style(head_bound=0.003))

    def _output(self, params: Any, inputs: jax.Array, *shape: int) -> jax.Array:
        model = self._model(inputs, shape)
        return model(params, model.features(inputs))["output"]

    def create(self, key: jax.Array) -> tuple[Any, Any]:
        """The parameters of an actor and a critic."""
        actor_key, critic_key = split(key)
        view = self.view(jnp.zeros(self.env.states.shape), jnp.zeros(len(self.goals.low)))
        actor = self._model(view, (self.size,)).init(actor_key)
        return actor, self._model(jnp.pad(view, (0, self.size)), ()).init(critic_key)

    def preference(self, actor: Any, view: jax.Array) -> jax.Array:
        """The actor's output before its tanh, for any leading axes."""
        return self._output(actor, view, self.size)

    def policy(self, actor: Any, view: jax.Array) -> jax.Array:
        return jnp.tanh(self.preference(actor, view))

    def score(self, critic: Any, view: jax.Array, unit: jax.Array) -> jax.Array:
        return self._output(critic, jnp.concatenate([view, unit], -1))

    def value(self, critic: Any, view: jax.Array, unit: jax.Array) -> jax.Array:
        """Q, which lies between -H and 0."""
        shift = math.log(self.attempts / -_FIRST_VALUE - 1)
        return -self.attempts * jax.nn.sigmoid(self.score(critic, view, unit) - shift)
