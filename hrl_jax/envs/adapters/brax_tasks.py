"""Brax's environments behind gymnax's interface."""

from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from hrl_jax.core.errors import match_name
from hrl_jax.core.settings import Settings, setting
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.envs.goals import box


def _as_task(name: Any) -> str:
    from hrl_jax.envs.robots import physics

    return match_name(name, physics.brax_tasks(), "Brax environment")


@struct.dataclass
class BraxState(environment.EnvState):
    inner: Any


class Brax(Settings, environment.Environment):
    """A Brax environment without its wrappers, so that every episode draws a new start.

    Args:
        task: a name that Brax has registered, such as "hopper".
        backend: Brax's physics pipeline: "generalized", "mjx", "positional" or "spring". By default, the task's own.
        max_steps: the time limit, in frames.
    """

    version: ClassVar[int] = 1
    main_metric: ClassVar[str] = "return"
    costly_reset: ClassVar[bool] = True

    task: str = setting(convert=_as_task)
    backend: Literal["generalized", "mjx", "positional", "spring"] | None = None
    max_steps: int = setting(1000, low=1, high=MAX_STEPS, traced=True)

    @property
    def inner(self) -> Any:
        """Brax's own environment."""
        from hrl_jax.envs.robots import physics

        return physics.brax_env(self.task, self.backend)

    @property
    def name(self) -> str:
        return f"brax:{self.task}"

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(self.max_steps)

    def without_params(self) -> "Brax":
        """A copy without the settings that `default_params` carries, so that they share one compilation."""
        return self.replace(max_steps=MAX_STEPS)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, BraxState]:
        inner = self.inner.reset(key)
        return inner.obs, BraxState(jnp.int32(0), inner)

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        inner = self.inner.step(state.inner, action)
        return inner.obs, BraxState(state.time + 1, inner), inner.reward, inner.done > 0, {}

    def is_terminated(self, state: BraxState, params: Any) -> jax.Array:
        return state.inner.done > 0

    def action_space(self, params: Any = None) -> spaces.Box:
        return box([-1] * self.inner.action_size, 1)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return box(np.full(jax.eval_shape(self.inner.reset, jax.random.key(0)).obs.shape, -np.inf), np.inf)
