"""An environment together with its parameters."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from hrl_jax.core.describe import describe
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import Settings, as_flag, as_number
from hrl_jax.core.sources import in_library
from hrl_jax.envs.adapters.wrappers import Stepped, steps_itself
from hrl_jax.envs.contract import OptionalParts

_DYNAMICS = {"step", "reset", "step_env", "reset_env", "is_truncated", "is_terminated"}


def still_holds(env: Any, hook: str, unrelated: Iterable[str] = ()) -> bool:
    """Whether `env` has the method `hook`, written for its own rules and not those that it wraps or overrides.

    The library's hooks rest on all of a class's methods but the `unrelated`, and a user's on those of the dynamics.
    """
    overridden: set[str] = set()
    for cls in type(env).__mro__:
        if callable(vars(cls).get(hook)):
            return not (
                overridden - {"name", "render", *unrelated} if in_library(cls.__module__) else overridden & _DYNAMICS
            )
        if not in_library(cls.__module__):
            methods = (name for name, member in vars(cls).items() if hasattr(member, "__get__"))
            overridden |= {name for name in methods if not name.startswith("__")}
    return False


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSpec:
    env: Any
    params: Any

    @functools.cached_property
    def structure(self) -> Any:
        """What compiled code depends on, and steps through."""
        if steps_itself(self.env):
            return Stepped(self.env)
        return self.env.without_params() if still_holds(self.env, "without_params") else self.env

    @property
    def _settings(self) -> Any:
        return self.env if isinstance(self.env, Settings) else self.params

    def names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self._settings)]

    def get(self, name: str) -> Any:
        return getattr(self._settings, name)

    def replace(self, **changes: Any) -> "EnvSpec":
        changes = {match_name(name, self.names(), "environment setting"): value for name, value in changes.items()}
        if not isinstance(self.env, Settings):
            return EnvSpec(
                self.env, self.params.replace(**{name: self._checked(name, v) for name, v in changes.items()})
            )
        env = self.env.replace(**changes)
        return EnvSpec(env, env.default_params)  # type: ignore[attr-defined]

    def _checked(self, name: str, value: Any) -> Any:
        old = np.asarray(self.get(name))
        if old.ndim > 0 or old.dtype.kind not in "bif":
            if np.shape(value) != old.shape:
                raise InputError(f"{name} must have shape {old.shape}, not {np.shape(value)}")
            return np.asarray(value, old.dtype) if old.ndim else value
        if old.dtype.kind == "b":
            return as_flag(name, value)
        return as_number(name, value, int if old.dtype.kind == "i" else float)

    def described(self) -> dict[str, Any]:
        parts = OptionalParts.of(self.env)
        description = describe(self.env) | {"name": self.env.name, "version": parts.version}
        if parts.main_metric is not None:
            description["main_metric"] = parts.main_metric
        if parts.metric_directions is not None:
            description["metric_directions"] = {
                name: match_name(way, ("max", "min"), f"direction of {name}")
                for name, way in parts.metric_directions.items()
            }
        if isinstance(self.env, Settings):
            # A user's `default_params` may draw on more than the settings.
            return description | ({} if in_library(type(self.env).__module__) else {"params": describe(self.params)})
        return description | {"attributes": description["settings"], "settings": describe(self.params)["settings"]}
