"""An environment together with its parameters."""

import dataclasses
from typing import Any

import numpy as np

from hrl_jax.core.describe import describe
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.settings import Settings, as_flag, as_number


@dataclasses.dataclass(frozen=True, eq=False)
class World:
    env: Any
    params: Any

    @property
    def structure(self) -> Any:
        """What compiled code depends on."""
        return self.env.without_params() if hasattr(self.env, "without_params") else self.env

    @property
    def _settings(self) -> Any:
        return self.env if isinstance(self.env, Settings) else self.params

    def names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self._settings)]

    def get(self, name: str) -> Any:
        return getattr(self._settings, name)

    def replace(self, **changes: Any) -> "World":
        changes = {match_name(name, self.names(), "environment setting"): value for name, value in changes.items()}
        if not isinstance(self.env, Settings):
            return World(self.env, self.params.replace(**{name: self._checked(name, v) for name, v in changes.items()}))
        env = self.env.replace(**changes)
        return World(env, env.default_params)  # type: ignore[attr-defined]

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
        description = describe(self.env) | {"name": self.env.name, "version": getattr(self.env, "version", None)}
        if hasattr(self.env, "main_metric"):
            description["main_metric"] = self.env.main_metric
        if isinstance(self.env, Settings):
            return description
        return description | {"attributes": description["settings"], "settings": describe(self.params)["settings"]}
