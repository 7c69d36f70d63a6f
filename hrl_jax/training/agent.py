"""One trained agent, as a plain JAX policy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.random import seed_key, split
from hrl_jax.core.tables import take
from hrl_jax.hierarchy import Mode
from hrl_jax.learners.base import Context, Learner, Spaces
from hrl_jax.training.episode import Episode, Played, Player, play_frames


class Rollout(NamedTuple):
    """One episode. Every leaf has a first axis over frames.

    Attributes:
        env_state, observation: before the frame.
        subtask: the running option or subgoal; 0 for a flat agent.
        action, reward, terminated: of the frame.
        next_env_state, next_observation: after it.
        valid: false once the episode has ended.
    """

    env_state: Any
    observation: Any
    subtask: Any
    action: Any
    reward: Any
    next_env_state: Any
    next_observation: Any
    terminated: Any
    valid: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """A trained policy: `action, memory = agent(memory, observation, key)`, with `agent.init()` for each episode.

    Attributes:
        learner: its settings, with each schedule at the value that it had reached.
        state: what it learned, with any scaling of its observations.
        env, params: the environment that it is deployed in.
        mode: the execution mode.
        spaces: of that environment.
    """

    learner: Learner
    state: Any
    env: Any
    params: Any
    mode: Mode
    spaces: Spaces

    def _player(self) -> Player:
        context = Context(self.spaces, False, self.mode.masks(self.learner.depth))
        return Player(self.learner, self.state, self.params, context)

    def init(self) -> Any:
        """The memory at the start of an episode."""
        return self.learner.init_memory(self.spaces)

    def __call__(self, memory: Any, observation: Any, key: jax.Array) -> tuple[Any, Any]:
        """The action for an `observation`, drawn with `key`, and the `memory` for the next frame."""
        decision = self.learner.act(self.state, memory, observation, key, self._player().context)
        return decision.action, decision.memory

    def rollout(self, seed: Any = 0, frames: int | None = None) -> Rollout:
        """Plays the episode of `seed` for `frames` frames, or up to the time limit. It can be jitted and vmapped."""
        with self.spaces.tracing():
            return self._compiled_rollout(seed_key(seed), frames or int(self.params.max_steps_in_episode))

    @functools.cached_property
    def _compiled_rollout(self) -> Callable[[jax.Array, int], Rollout]:
        return jax.jit(self._rollout, static_argnums=1)

    def _rollout(self, key: jax.Array, frames: int) -> Rollout:
        player, (begin_key, frames_key) = self._player(), split(key)

        def prepare(valid: jax.Array, time: Any, _: Any) -> tuple[Player, jax.Array, None]:
            return player, jax.random.fold_in(frames_key, time), None

        def account(valid: jax.Array, played: Played) -> tuple[Episode, jax.Array, Rollout]:
            before, after, frame, _ = take(played, 0)
            record = Rollout(
                before.env_state,
                frame.observation,
                self.learner.subtask(after.memory),
                frame.action,
                jnp.where(valid, frame.reward, 0),
                after.env_state,
                frame.next_observation,
                frame.terminated,
                valid,
            )
            return played.after, valid & ~(frame.terminated | frame.truncated), record

        episode = jax.tree.map(lambda leaf: leaf[None], player.begin(begin_key))
        return play_frames(frames, episode, None, jnp.bool_(True), prepare, account)[2]
