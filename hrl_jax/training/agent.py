"""One trained agent, as a plain JAX policy."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.random import seed_key, split
from hrl_jax.hierarchy import Mode
from hrl_jax.learners.base import Context, Learner, Spaces
from hrl_jax.training.episode import Episode, Keys, Player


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
        player, (begin_key, frames_key) = self._player(), split(seed_key(seed))

        def frame(carry: tuple[Episode, jax.Array], key: jax.Array) -> tuple[tuple[Episode, jax.Array], Rollout]:
            episode, valid = carry
            stepped, played = player.step(Keys(*split(key, 3)), episode)
            record = Rollout(
                episode.env_state,
                played.observation,
                self.learner.subtask(stepped.memory),
                played.action,
                jnp.where(valid, played.reward, 0),
                stepped.env_state,
                played.next_observation,
                played.terminated,
                valid,
            )
            return (stepped, valid & ~(played.terminated | played.truncated)), record

        keys = jax.random.split(frames_key, frames or int(self.params.max_steps_in_episode))
        with self.spaces.tracing():
            return lax.scan(frame, (player.begin(begin_key), jnp.bool_(True)), keys)[1]
