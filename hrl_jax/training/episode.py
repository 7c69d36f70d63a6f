"""One agent in one environment, frame by frame. Training and deployment both play through this."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from hrl_jax.backend import packing
from hrl_jax.backend.skipping import only_where
from hrl_jax.core.random import seed_key, split
from hrl_jax.envs.adapters.wrappers import Stepped
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.learners.base import Context, Learner, Spaces, Transition

Tree = TypeVar("Tree")


class Episode(NamedTuple):
    """An episode in progress."""

    env_state: Any
    observation: Any
    memory: Any
    totals: dict[str, jax.Array]  # steps, return, success and the learner's tallies, so far


class Keys(NamedTuple):
    act: jax.Array
    step: jax.Array
    reset: jax.Array


def select(condition: jax.Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def maybe_vmap(size: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap` over a leading axis, which for one element is left out: nested vmaps compile to slower code."""
    if size > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], arguments)))


def episode_params(env: Any, key: jax.Array, params: Any, episode: Any) -> Any:
    """The parameters of a seed's episode, for an environment that changes as training goes on."""
    changed = OptionalParts.of(env).episode_params
    return changed(key, params, episode) if changed else params


def _typed(start: tuple[Any, Any], like: Episode) -> tuple[Any, Any]:
    """A reset's observation and state with the types that a step gives, so that loops compile once."""
    stepped = (like.observation, like.env_state)
    return jax.tree.map(lambda leaf, old: jnp.asarray(leaf, jnp.result_type(old)), start, stepped)


@dataclasses.dataclass(frozen=True)
class Player:
    """Binds together what stays the same from frame to frame."""

    learner: Learner
    state: Any
    params: Any
    context: Context

    @property
    def spaces(self) -> Spaces:
        return self.context.spaces

    def _first(self, start: tuple[Any, Any], totals: dict[str, Any]) -> Episode:
        observation, env_state = start
        return Episode(
            env_state, observation, self.learner.init_memory(self.spaces), dict.fromkeys(totals, jnp.float32(0))
        )

    def step(self, keys: Keys, episode: Episode) -> tuple[Episode, Transition]:
        env = self.spaces.env
        decision = self.learner.act(self.state, episode.memory, episode.observation, keys.act, self.context)
        observation, env_state, reward, terminated, info = env.step_env(
            keys.step, episode.env_state, decision.action, self.params
        )
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        truncated = jnp.asarray(env.is_truncated(env_state, self.params), bool) & ~terminated
        gains = {"steps": 1, "return": reward, **decision.tallies}
        totals = {name: episode.totals.get(name, 0) + jnp.float32(gain) for name, gain in gains.items()}
        latest = {"success": info.get("success", jnp.nan), **info.get("metrics", {})}
        totals |= {name: jnp.float32(value) for name, value in latest.items()}
        transition = Transition(
            observation=episode.observation,
            action=decision.action,
            reward=reward,
            next_observation=observation,
            terminated=terminated,
            truncated=truncated,
            valid=jnp.bool_(True),
            extras=decision.extras,
        )
        return Episode(env_state, observation, decision.memory, totals), transition

    def shapes(self) -> tuple[Episode, Transition]:
        """Of an episode after a frame, and of that frame."""

        def stepped() -> tuple[Episode, Transition]:
            key = seed_key(0)
            return self.step(Keys(key, key, key), self._first(self.spaces.env.reset_env(key, self.params), {}))

        return jax.eval_shape(stepped)

    def begin(self, key: jax.Array, like: Episode | None = None) -> Episode:
        like = like or self.shapes()[0]
        episode = self._first(_typed(self.spaces.env.reset_env(key, self.params), like), like.totals)
        return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), episode, like)

    def play(self, keys: Keys, episode: Episode, next_params: Any) -> tuple[Episode, Transition, dict[str, jax.Array]]:
        """Plays a frame. Returns the episode to go on with, the transition, and the totals up to it.

        An episode that ends gives way to a new one under `next_params`, or without those is played on.
        """
        stepped, transition = self.step(keys, episode)
        if next_params is None:
            return stepped, transition, stepped.totals
        ended, current = transition.terminated | transition.truncated, (stepped.observation, stepped.env_state)
        env, inputs = self.spaces.env, (keys.reset, next_params)
        restart: Any = env.reset_env
        if isinstance(env, Stepped) and self.context.exploring:  # deployed episodes are independent
            last_step = (keys.step, episode.env_state, transition.action, self.params)
            restart, inputs = env.restart, (*inputs, last_step, stepped.env_state)  # type: ignore[assignment]
        if OptionalParts.of(env).costly_reset:
            start = only_where(ended, lambda inputs: _typed(restart(*inputs), stepped), inputs, current)
        else:
            start = select(ended, _typed(restart(*inputs), stepped), current)
        fresh = self._first(start, stepped.totals)
        memory, totals = select(ended, (fresh.memory, fresh.totals), (stepped.memory, stepped.totals))
        return fresh._replace(memory=memory, totals=totals), transition, stepped.totals


class Played(NamedTuple):
    """One frame of several episodes. Every leaf has a first axis over them."""

    before: Episode
    after: Episode  # a new one, where the frame ended the last
    transition: Transition
    totals: dict[str, jax.Array]  # up to the frame's end


def play_frames(
    frames: int,
    episodes: Episode,
    lanes: Any,
    tally: Any,
    prepare: Callable[[Any, Any, Any], tuple[Player, jax.Array, Any]],
    account: Callable[[Any, Played], tuple[Episode, Any, Any]],
) -> tuple[Episode, Any, Any]:
    """The one loop over frames, for training, evaluation and `Agent.rollout`. Episodes are played side by side.

    Args:
        frames: how many.
        episodes, lanes: have a first axis over the episodes. `lanes` is whatever tells them apart.
        tally: what the caller carries from frame to frame.
        prepare: from the tally, the frame's number and a lane, to its player, its key and its next episode's params.
        account: from the tally and the frame, to the episodes to go on with, the new tally, and an output.

    Returns the last episodes and tally, and the outputs with a first axis over frames.
    """
    rows = len(episodes.totals["steps"])

    def frame(carry: tuple[Episode, Any], time: Any) -> tuple[tuple[Episode, Any], Any]:
        episodes, tally = carry

        def play(lane: Any, episode: Episode) -> tuple[Episode, Transition, dict[str, jax.Array]]:
            player, key, next_params = prepare(tally, time, lane)
            return player.play(Keys(*split(key, 3)), episode, next_params)

        played = Played(episodes, *maybe_vmap(rows, play, lanes, episodes))
        episodes, tally, output = account(tally, played)
        return (episodes, tally), output

    carry, outputs = packing.scan(frame, (episodes, tally), frames, rows)
    return *carry, outputs
