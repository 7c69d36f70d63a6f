"""What the runner asks of a learner. Everything is written for one seed; the sweep adds the axes."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from gymnax.environments import spaces as gymnax_spaces

from hrl_jax.core.describe import describe, digest, portable
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import seed_key
from hrl_jax.core.settings import Settings
from hrl_jax.core.tracing import tracing_as
from hrl_jax.envs.actions import random_action
from hrl_jax.envs.spec import EnvSpec
from hrl_jax.exact import Execution
from hrl_jax.hierarchy import Masks, Mode, Running, as_mode

MAX_BATCH = 2**20  # frames between updates

LEARNERS: dict[str, type["Learner"]] = {}
"""Every subclass of `Learner` that has been defined, by its command-line name."""


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The static facts about an environment. Its numeric settings are traced, and are not to be read here."""

    env: Any
    observation: Any = dataclasses.field(compare=False)
    action: Any = dataclasses.field(compare=False)
    params: Any = dataclasses.field(compare=False)  # of one of the runs that share these spaces
    signature: str  # stands in for the two spaces, which compare by identity
    code: str = ""  # stands in for what the environment and the learner compute, which can change in place
    own: bool = False  # whether the environment has any of a user's code
    watched: bool = False  # whether every frame is checked for the environment's faults
    token: Any = dataclasses.field(default=None, compare=False)  # under which that code was traced

    @classmethod
    def of(cls, env_spec: EnvSpec) -> "Spaces":
        spaces = env_spec.env.observation_space(env_spec.params), env_spec.env.action_space(env_spec.params)
        return cls(env_spec.structure, *spaces, env_spec.params, digest(portable(describe(spaces))))

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        """Within this, `jax.jit` has no trace of the code as it was before these spaces were made."""
        return tracing_as(self.token)

    @functools.cached_property
    def env_metrics(self) -> list[str]:
        """The names in the environment's `info["metrics"]`."""

        def metrics(key: jax.Array) -> Any:
            state = self.env.reset_env(key, self.params)[1]
            return self.env.step_env(key, state, random_action(self.action, key), self.params)[4].get("metrics", {})

        return list(jax.eval_shape(lambda: metrics(seed_key(0))))

    @functools.cached_property
    def example(self) -> Any:
        """The shapes and types of one observation."""
        return jax.eval_shape(lambda: self.env.reset_env(seed_key(0), self.params)[0])


class Context(NamedTuple):
    """The circumstances of a frame."""

    spaces: Spaces
    exploring: bool  # static: true in training, false once deployed
    masks: Masks  # the mode to act under
    targets: tuple[Masks, ...] = ()  # in training, the mode in the target of each level's node
    frozen: Any = None  # in training, bool [depth - 1]: the subtask levels that must not learn
    progress: Any = 1.0  # the share of the budget that is spent


class Decision(NamedTuple):
    action: Any
    memory: Any = ()  # handed to the episode's next `act`
    extras: Any = ()  # handed to `update`, in the transition
    tallies: Mapping[str, Any] = MappingProxyType({})  # summed over each episode and recorded, by name


class Transition(NamedTuple):
    """One frame. In `update`, every leaf has the leading axes [unroll, num_envs]."""

    observation: Any
    action: Any
    reward: jax.Array
    next_observation: Any  # the true one, even when the episode ended
    terminated: jax.Array  # nothing follows, so do not bootstrap
    truncated: jax.Array  # cut by the time limit, so bootstrap
    valid: jax.Array  # false for frames past the budget or the stage, which must teach nothing
    extras: Any


class Learner(Settings):
    """Base class of learners: settings as fields, and four pure methods."""

    if TYPE_CHECKING:
        num_envs: int = 1
        unroll: int = 1
    else:  # Without annotations, so that they are settings only where a subclass declares them.
        num_envs = 1
        unroll = 1  # frames of each environment between updates

    depth: ClassVar[int] = 1  # levels that decide: 1 is flat, and options make 2
    has_values: ClassVar[bool] = False  # whether it can act under value-guided modes
    why_no_framework: ClassVar[str] = " has none"  # follows the label, in the refusal of a depth of 1
    # Whether `update` itself changes nothing when no frame is valid. If not, the runner copies the state.
    ignores_invalid: ClassVar[bool] = False
    cpu_lanes: ClassVar[int] = 32  # seeds that a core steps together, unless each has a batch of its own

    def __init_subclass__(cls, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not abstract:
            LEARNERS[cls.label()] = cls

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_envs * self.unroll > MAX_BATCH:
            raise InputError(f"num_envs × unroll is {self.num_envs * self.unroll:,}; the limit is {MAX_BATCH:,}")

    @classmethod
    def label(cls) -> str:
        """The name on the command line and in results, such as "option-critic"."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__).lower()

    @property
    def batched(self) -> bool:
        """Whether one seed has a batch of its own to keep a core busy."""
        return self.num_envs * self.unroll > 1

    def resolved(self, spaces: Spaces) -> Self:
        """The learner with any defaults that depend on `spaces` filled in. A sweep trains and records this one."""
        return self

    def init(self, key: jax.Array, spaces: Spaces) -> Any:
        """The state that learning changes. Raises `InputError` for spaces that the learner cannot take."""
        raise NotImplementedError

    def init_memory(self, spaces: Spaces) -> Any:
        """What `act` remembers at the start of an episode."""
        return ()

    def act(self, state: Any, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        raise NotImplementedError

    def update(self, state: Any, batch: Transition, key: jax.Array, context: Context) -> tuple[Any, Any]:
        """The new state, and a scalar loss or error. A seed has diverged once that is not finite."""
        raise NotImplementedError

    def deployed(self, state: Any) -> Any:
        """The state less what only `update` needs, such as a replay buffer. `act` gets this, and it is stored."""
        return state

    def subtask(self, memory: Any) -> Any:
        """What a picture of an episode shows as running: an option's number, or a subgoal."""
        return memory.choices[0] if isinstance(memory, Running) and memory.choices else np.int32(0)

    def execution(self, state: Any, spaces: Spaces) -> Execution | None:
        """The deployed agent as tables, if it has that form. It can then be evaluated exactly."""
        return None

    def check_mode(self, mode: Any) -> Mode:
        """The mode, if this learner can act under it."""
        mode = as_mode(mode)
        mode.masks(self.depth)
        if mode.guided and not self.has_values:
            raise InputError(f"{self.label()} has no values to guide interrupts; use sme or me")
        return mode

    def discrete_size(self, spaces: Spaces, role: str) -> int:
        """The number of values of the "observation" or "action" space, for a learner that needs it finite."""
        space = getattr(spaces, role)
        if not isinstance(space, gymnax_spaces.Discrete):
            raise InputError(
                f"{self.label()} needs a Discrete {role} space, "
                f"but that of {spaces.env.name} is a {type(space).__name__}; try ppo"
            )
        return int(space.n)

    def table_shape(self, spaces: Spaces) -> tuple[int, int]:
        return self.discrete_size(spaces, "observation"), self.discrete_size(spaces, "action")


def only_frame(batch: Transition) -> Transition:
    """The transition in a batch of one."""
    return jax.tree.map(lambda leaf: leaf[0, 0], batch)
