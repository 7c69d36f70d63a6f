"""Goal-conditioned environments: each episode draws a goal, and ends when the state comes close to it."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from numpy.typing import ArrayLike

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import Settings, setting
from hrl_jax.envs.contract import MAX_STEPS

_CANDIDATES = 64  # with a third of the draws acceptable, all fail once in 10¹¹ episodes


@dataclasses.dataclass(frozen=True, eq=False)
class GoalSpace:
    """A box of goals. A state reaches a goal when every coordinate of its projection is within tolerance.

    All arguments but `project` have an entry for each coordinate of a goal, or one for all.

    Args:
        project: a function from one state vector to the goal that it achieves.
        low, high: the box's bounds, which are finite.
        tolerance: the largest difference from a goal that counts as reaching it.
        speed: roughly how far a coordinate can be made to move in a frame. Where it is finite, `HAC` gives subgoals
            near the current state.
    """

    project: Callable[[jax.Array], jax.Array]
    low: Any
    high: Any
    tolerance: Any
    speed: Any = np.inf

    def __post_init__(self) -> None:
        names = ("low", "high", "tolerance", "speed")
        given = [np.atleast_1d(np.asarray(getattr(self, name), np.float32)) for name in names]
        if len({array.shape for array in given} - {(1,)}) > 1:
            raise InputError(f"a goal space's {', '.join(names)} have {[len(array) for array in given]} entries")
        vars(self).update(zip(names, np.broadcast_arrays(*given), strict=True))
        if not (
            np.isfinite(self.high - self.low) & (self.low < self.high) & (self.tolerance > 0) & (self.speed > 0)
        ).all():
            raise InputError("a goal space needs finite bounds with low below high, and a positive tolerance and speed")

    def reached(self, state: jax.Array, goal: jax.Array) -> jax.Array:
        """Whether a state reaches a goal, as a boolean scalar.

        Args:
            state: one state vector.
            goal: one goal of this space.
        """
        return (jnp.abs(self.project(state) - goal) <= self.tolerance).all()


def box(low: ArrayLike, high: ArrayLike) -> spaces.Box:
    """A gymnax `Box` of float32, in the shape that its bounds broadcast to.

    Args:
        low, high: the bounds of each coordinate, which may be infinite.
    """
    low, high = np.broadcast_arrays(np.asarray(low, np.float32), np.asarray(high, np.float32))
    return spaces.Box(low, high, low.shape, jnp.float32)


def symlog(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def scaled(x: jax.Array, space: Any) -> jax.Array:
    """Between -1 and 1 where a coordinate of the space is bounded, and on a logarithmic scale elsewhere."""
    bounded = np.isfinite(np.asarray(space.high) - np.asarray(space.low))
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    return jnp.where(bounded, (2 * x - low - high) / (high - low), symlog(x))


def first_acceptable(key: jax.Array, draw: Callable[[jax.Array], jax.Array], accept: Callable[..., Any]) -> jax.Array:
    """Rejection sampling without a loop."""
    candidates = jax.vmap(draw)(jax.random.split(key, _CANDIDATES))
    return candidates[jax.vmap(accept)(candidates).argmax()]


@struct.dataclass
class GoalState(environment.EnvState):
    body: Any
    goal: jax.Array


class GoalEnv(Settings, environment.Environment):
    """The base class of goal-conditioned environments. Each episode draws a goal, and ends when it is reached.

    The observation is {"state": ..., "goal": ...}. The reward is −1 a frame, and 0 on arrival. A subclass gives the
    three attributes, and writes `begin` and `move`. It may also override `subgoals`, `vector` and `view`.

    Args:
        max_steps: the time limit, in frames.

    Attributes:
        states: the `box` of state vectors.
        actions: the `box` of actions.
        goals: the `GoalSpace` of episodes' goals.
    """

    main_metric: ClassVar[str] = "success"
    costly_reset: ClassVar[bool] = True
    states: ClassVar[spaces.Box]
    actions: ClassVar[spaces.Box]
    goals: ClassVar[GoalSpace]

    max_steps: int = setting(500, low=1, high=MAX_STEPS)

    @property
    def subgoals(self) -> GoalSpace:
        """The space of what one level of a hierarchy asks of the next; by default, `goals`."""
        return self.goals

    def begin(self, key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        """Draws the start and the goal of an episode. A subclass must write it.

        Args:
            key: a random key.
            params: the environment's parameters.

        Returns:
            The body, which is any pytree that holds the physical state, and its goal.
        """
        raise NotImplementedError

    def move(self, key: jax.Array, state: GoalState, action: jax.Array, params: Any) -> Any:
        """The body after one frame. A subclass must write it.

        Args:
            key: a random key.
            state: the `body`, `goal` and `time` before the frame.
            action: the action, already clipped to `actions`.
            params: the environment's parameters.
        """
        raise NotImplementedError

    def vector(self, body: Any) -> jax.Array:
        """The state vector that an agent sees; by default, the body itself.

        Args:
            body: as `begin` and `move` return it.
        """
        return body

    def view(self, state: jax.Array, goal: jax.Array, space: GoalSpace, lowest: bool) -> jax.Array:
        """The input of a network that pursues a goal; by default, the scaled state and goal, and their offset.

        Args:
            state: one state vector.
            goal: the goal that it pursues.
            space: that goal's space, `goals` or `subgoals`.
            lowest: whether the network is at the lowest level, and so chooses actions and not subgoals.
        """
        offset = symlog((goal - space.project(state)) / space.tolerance) / 2
        return jnp.concatenate([scaled(state, self.states), scaled(goal, space), offset])

    @property
    def default_params(self) -> Any:
        return environment.EnvParams(self.max_steps)

    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> Any:
        return {"state": self.vector(state.body), "goal": state.goal}

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, GoalState]:
        state = GoalState(jnp.int32(0), *self.begin(key, params))
        return self.get_obs(state), state

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        body = self.move(key, state, jnp.clip(action, self.actions.low, self.actions.high), params)
        state = state.replace(time=state.time + 1, body=body)
        arrived = self.is_terminated(state, params)
        # A state that is not finite shows in the reward, where the runner looks for it.
        reward = jnp.where(jnp.isfinite(self.vector(body)).all(), arrived - jnp.float32(1), jnp.nan)
        return self.get_obs(state), state, reward, arrived, {"success": arrived}

    def is_terminated(self, state: GoalState, params: Any) -> jax.Array:
        return self.goals.reached(self.vector(state.body), state.goal)

    def action_space(self, params: Any = None) -> spaces.Box:
        return self.actions

    def observation_space(self, params: Any = None) -> spaces.Dict:
        return spaces.Dict({"state": self.states, "goal": box(self.goals.low, self.goals.high)})
