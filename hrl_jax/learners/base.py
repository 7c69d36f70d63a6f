"""What the runner asks of a learner. Everything is written for one seed; the sweep adds the axes."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from gymnax.environments import spaces as gymnax_spaces

from hrl_jax.core.describe import describe, digest, portable
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import seed_key
from hrl_jax.core.tracing import tracing_as
from hrl_jax.envs.actions import random_action
from hrl_jax.envs.spec import EnvSpec, still_holds
from hrl_jax.exact import Execution
from hrl_jax.hierarchy import Masks, Mode, Running, as_mode
from hrl_jax.parts.observations import Encoder
from hrl_jax.parts.optimizers import Metrics
from hrl_jax.parts.schedules import Part

MAX_BATCH = 2**20  # frames between updates

LEARNERS: dict[str, type["Learner"]] = {}
"""Every subclass of `Learner` that has been defined, by its command-line name."""


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The static facts about an environment. Its numeric settings are traced, and are not to be read here.

    Attributes:
        env: the environment.
        observation, action: its spaces.
        params: those of one of the runs that share these spaces.
        signature: a digest of the two spaces, which themselves compare by identity.
        code: a digest of what the environment and the learner compute, which can change in place.
        own: whether the environment has any of a user's code.
        watched: whether every frame is checked for the environment's faults.
        token: under which that code was traced.
    """

    env: Any
    observation: Any = dataclasses.field(compare=False)
    action: Any = dataclasses.field(compare=False)
    params: Any = dataclasses.field(compare=False)
    signature: str
    code: str = ""
    own: bool = False
    watched: bool = False
    token: Any = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, env_spec: EnvSpec) -> "Spaces":
        """Those of `env_spec`, an environment with its parameters."""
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

    @property
    def encoder(self) -> Encoder:
        """Turns observations into the inputs of networks."""
        most_objects = self.env.most_objects() if still_holds(self.env, "most_objects") else None
        return Encoder(self.observation, self.example, most_objects)


class Context(NamedTuple):
    """The circumstances of a frame. All but the first three are for training.

    Attributes:
        spaces: the observation and action spaces.
        exploring: a Python bool: true in training, false once deployed.
        masks: the mode to act under.
        targets: for each level, from the root down, the mode in its learning target.
        frozen: bool [depth - 1], the subtask levels that must not learn.
        progress: the share of the budget that is spent. It stays at 1 if a sweep is trained on.
        root_learns: false in a phase in which only subtasks learn.
        frames: those that were played before this batch.
        memory: in `update`, what `act` remembered before the batch, with a first axis over environments.
    """

    spaces: Spaces
    exploring: bool
    masks: Masks
    targets: tuple[Masks, ...] = ()
    frozen: Any = None
    progress: Any = 1.0
    root_learns: Any = True
    frames: Any = 0
    memory: Any = None


class Decision(NamedTuple):
    """What `Learner.act` returns.

    Attributes:
        action: for the environment.
        memory: handed to the episode's next `act`.
        extras: handed to `update`, in the transition.
        tallies: numbers by name, which are summed over each episode and recorded.
    """

    action: Any
    memory: Any = ()
    extras: Any = ()
    tallies: Mapping[str, Any] = MappingProxyType({})


class Transition(NamedTuple):
    """One frame. In `update`, every leaf has the leading axes [unroll, num_envs].

    Attributes:
        observation, action, reward: as the environment gave and took them.
        next_observation: the true one, even when the episode ended.
        terminated: nothing follows, so do not bootstrap.
        truncated: the time limit cut the episode, so bootstrap.
        valid: false for frames that must teach nothing, such as those past the budget.
        extras: of the `Decision`.
    """

    observation: Any
    action: Any
    reward: jax.Array
    next_observation: Any
    terminated: jax.Array
    truncated: jax.Array
    valid: jax.Array
    extras: Any


class Learner(Part):
    """Base class of learners: settings as fields, and the pure methods `init`, `act` and `update`.

    Attributes:
        num_envs, unroll: the environments, and the frames of each, between updates. Declare them as fields to make
            them settings.
        depth: the levels that decide: 1 is flat, and options make 2.
        has_values: whether it can act under value-guided modes.
        ignores_invalid: whether `update` changes nothing when no frame is valid. If not, the runner copies the state.
        freezes_root: whether `update` heeds `context.root_learns`.
        uses_reward: whether it learns from the transitions' rewards, which a phase can replace.
        why_no_framework: follows the label, where a depth of 1 is refused a framework.
    """

    if TYPE_CHECKING:
        num_envs: int = 1
        unroll: int = 1
    else:  # Without annotations, so that they are settings only where a subclass declares them.
        num_envs = 1
        unroll = 1

    depth: ClassVar[int] = 1
    has_values: ClassVar[bool] = False
    ignores_invalid: ClassVar[bool] = False
    freezes_root: ClassVar[bool] = False
    uses_reward: ClassVar[bool] = True
    why_no_framework: ClassVar[str] = " has none"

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
        """The state that learning changes: any tree of arrays.

        Args:
            key: for its random start.
            spaces: the environment's. Raise `InputError` for any that the learner cannot take.
        """
        raise NotImplementedError

    def init_memory(self, spaces: Spaces) -> Any:
        """What `act` remembers at the start of an episode, in an environment with these `spaces`."""
        return ()

    def act(self, state: Any, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        """Chooses one frame's action, in one environment.

        Args:
            state: the `deployed` one.
            memory: from the episode's previous frame.
            observation: as the environment gave it.
            key: for this frame's random numbers.
            context: has the mode, and whether to explore.
        """
        raise NotImplementedError

    def update(self, state: Any, batch: Transition, key: jax.Array, context: Context) -> tuple[Any, Metrics]:
        """Learns from a batch. Returns the new state, and scalars by name for `Runs.updates`.

        A bare scalar is the "loss". A seed has diverged once its loss is not finite.

        Args:
            state: from `init`, or the previous update.
            batch: the frames that were just played.
            key: for this update's random numbers.
            context: has the modes of the targets, and the levels that are frozen.
        """
        raise NotImplementedError

    def deployed(self, state: Any) -> Any:
        """The `state` with None for what only `update` needs, such as replay. `act` gets this, and it is stored."""
        return state

    def starting_from(self, state: Any, agent: Any) -> Any:
        """For a sweep's `init`: a new `state`, with all that a stored `agent` has, which is a `deployed` state."""
        try:
            return jax.tree.map(lambda old, new: new if old is None else old, agent, state, is_leaf=lambda x: x is None)
        except ValueError:
            raise InputError(
                f"{self.label()} needs a starting_from method for init, since deployed changes its state's structure"
            ) from None

    def with_options(self, state: Any, agent: Any) -> Any:
        """For `reuse="options"`: a new `state`, with the subtasks of a stored `agent` and not its root."""
        raise InputError(f'{self.label()} has no options to take apart from its root; leave reuse as "all"')

    def subtask(self, memory: Any) -> Any:
        """What a picture of an episode shows as running, given the `memory`: an option's number, or a subgoal."""
        return memory.choices[0] if isinstance(memory, Running) and memory.choices else np.int32(0)

    def subtask_names(self, state: Any, spaces: Spaces) -> Mapping[int, str]:
        """What pictures call those subtasks of a deployed `state`, in these `spaces`, that have more than a number."""
        return {}

    def remark(self, latest: Callable[[str], np.ndarray]) -> str | None:
        """Anything that a sweep should warn of when it ends. `latest(name)` has each seed's last log of a metric."""
        return None

    def execution(self, state: Any, spaces: Spaces) -> Execution | None:
        """The deployed `state` as tables over `spaces`, if it has that form. It can then be evaluated exactly."""
        return None

    def check_mode(self, mode: Any) -> Mode:
        """The `mode`, if this learner can act under it."""
        mode = as_mode(mode)
        mode.masks(self.depth)
        if mode.guided and not self.has_values:
            raise InputError(f"{self.label()} has no values to guide interrupts; use sme or me")
        return mode

    def discrete_size(self, spaces: Spaces, role: str) -> int:
        """The number of values of one of the `spaces`, which must be Discrete. `role` is "observation" or "action"."""
        space = getattr(spaces, role)
        if not isinstance(space, gymnax_spaces.Discrete):
            raise InputError(
                f"{self.label()} needs a Discrete {role} space, "
                f"but that of {spaces.env.name} is a {type(space).__name__}; try ppo"
            )
        return int(space.n)

    def table_shape(self, spaces: Spaces) -> tuple[int, int]:
        """The numbers of observations and actions in `spaces`, which must both be Discrete."""
        return self.discrete_size(spaces, "observation"), self.discrete_size(spaces, "action")


def only_frame(batch: Transition) -> Transition:
    """The transition in a `batch` of one."""
    return jax.tree.map(lambda leaf: leaf[0, 0], batch)
