"""What an environment may offer beyond gymnax's interface, and the limits and data that all of them share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

MAX_STEPS = 2**24  # episode lengths are recorded as float32

# A wheel carries the presets inside the package; a checkout has them at its top level.
_PACKAGED = Path(__file__).with_name("presets")
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "envs"


class OptionalParts(NamedTuple):
    """The attributes that the library looks for on an environment. Each is None where it has none.

    Attributes:
        version: stored with the results. Raise it when the rules change, and old folders refuse to mix with new runs.
        main_metric: the default of every table and plot, in place of the return.
        metric_directions: whether the "max" or the "min" of each metric is best.
        costly_reset: whether `reset_env` should run only when an episode ends, and not in every frame.
        episode_params: `(key, params, episode)` gives the parameters of a seed's episode.
        deployment_params: `(params)` gives the parameters once an agent is deployed.
        model: `(params)` gives a `FiniteModel`. It counts only if it was written for the environment's own rules.
        region: `(state)` gives an integer, such as a room, for `Runs.alignment`.
        outline: `(state vector)` gives the points [n, 2] of a `GoalEnv`'s body, for an animation.
        arena: has the `walls` that such an animation shows.
        pictures: `(states)` gives bytes [time, height, width, 3] of states with a first axis over time, to animate.
        entry_names: `()` gives what a subtask graph's picture calls the numbers of an observation, by their places.
    """

    version: Any = None
    main_metric: str | None = None
    metric_directions: Mapping[str, str] | None = None
    costly_reset: bool | None = None
    episode_params: Callable[..., Any] | None = None
    deployment_params: Callable[..., Any] | None = None
    model: Callable[..., Any] | None = None
    region: Callable[..., Any] | None = None
    outline: Callable[..., Any] | None = None
    arena: Any = None
    pictures: Callable[..., Any] | None = None
    entry_names: Callable[..., Any] | None = None

    @classmethod
    def of(cls, env: Any) -> "OptionalParts":
        """The optional parts that an environment has.

        Args:
            env: any environment.
        """
        return cls(*(getattr(env, name, None) for name in cls._fields))
