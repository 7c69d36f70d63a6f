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
    """One episode. Every leaf has a first axis over frames."""

    env_state: Any  # before the frame
    observation: Any
    subtask: Any  # the running option or subgoal; 0 for a flat agent
    action: Any
    reward: Any
    next_env_state: Any
    next_observation: Any
    terminated: Any
    valid: Any  # false once the episode has ended


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """`action, memory = agent(memory, observation, key)`, with `memory = agent.init()` for each episode."""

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
        return self.learner.init_memory(self.spaces)

    def __call__(self, memory: Any, observation: Any, key: jax.Array) -> tuple[Any, Any]:
        decision = self.learner.act(self.state, memory, observation, key, self._player().context)
        return decision.action, decision.memory

    def rollout(self, seed: Any = 0, frames: int | None = None) -> Rollout:
        """Plays an episode for `frames` frames, or up to the time limit. It can be jitted and vmapped."""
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
