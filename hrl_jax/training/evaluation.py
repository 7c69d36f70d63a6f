"""Deploying trained agents under several modes: by sampling episodes, or exactly on a finite model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.envs.contract import MAX_STEPS, OptionalParts
from hrl_jax.envs.finite import FiniteModel, has_model
from hrl_jax.exact.episodes import expected_episode
from hrl_jax.hierarchy import Masks
from hrl_jax.hierarchy.modes import as_mode, stack_masks
from hrl_jax.learners.base import Context, Learner, Spaces
from hrl_jax.parts.schedules import Elapsed
from hrl_jax.training.episode import Episode, Keys, Player, episode_params
from hrl_jax.training.faults import fault
from hrl_jax.training.loop import Config, Streams

Scores = dict[str, jax.Array]
"""Each metric's mean over episodes, by mode. An environment's own is over those that have it: its `NAME_share`."""

FAULT = ""  # among the scores in a watched environment, under a name that no metric has

# Episodes of one agent and mode that are played side by side. A network gains more from a wide batch.
_LANES, _BATCHED_LANES = 16, 32
# An exact evaluation takes about as long as one sampled episode for every so many transitions of its
# chain. Where most moves can slip, it has a long tail of unlikely episodes to follow as well.
_TRANSITIONS_PER_EPISODE = 64
_TRANSITIONS_PER_NOISY_EPISODE = 2


@dataclasses.dataclass(frozen=True)
class Evaluation:
    modes: tuple[str, ...]
    episodes: int | None  # to sample for each mode; None for exact expectations

    def masks(self, depth: int) -> Masks:
        return stack_masks([as_mode(mode).masks(depth) for mode in self.modes])


class Deployed(NamedTuple):
    """An agent to evaluate."""

    config: Config
    state: Any  # the learner's
    episodes: Any  # how many it has trained for
    elapsed: Elapsed
    number: Any  # of the evaluation, which picks its random numbers
    live: Any  # false for a row that is only padding

    @property
    def learner(self) -> Learner:
        """With its schedules where training left them."""
        return self.config.learner.at(self.elapsed)

    def params(self, spaces: Spaces) -> Any:
        """The environment as it was in the last episode of training, with what only deployment has."""
        key = Streams.of(self.config.seed).env
        params = episode_params(spaces.env, key, self.config.params, jnp.maximum(self.episodes - 1, 0))
        deployed = OptionalParts.of(spaces.env).deployment_params
        return deployed(params) if deployed else params


def chain_size(learner: Learner, spaces: Spaces, params: Any) -> int:
    """The transitions in the Markov chain of a deployed agent, which an exact evaluation sweeps over."""
    if not has_model(spaces.env):
        raise InputError(f"exact evaluation needs a finite model, which {spaces.env.name} does not have")

    def tables() -> Any:
        untrained = learner.at(Elapsed(0, 0, 1))
        return untrained.execution(untrained.init(jax.random.key(0), spaces), spaces)

    execution = jax.eval_shape(tables)
    if execution is None:
        raise InputError(f"exact evaluation needs a tabular policy, which {learner.label()} does not have")
    try:
        shared = jax.vmap(lambda params: spaces.env.model(params).successor, out_axes=None)
        successor = jax.eval_shape(shared, jax.tree.map(lambda leaf: leaf[None], params))
    except ValueError:
        raise InputError(f"exact evaluation needs successors that {spaces.env.name}'s params leave alone") from None
    return math.prod(execution.policies[-1].shape[:-1]) * successor.shape[1]


def exact_is_cheaper(size: int, model: Callable[[], FiniteModel], episodes: int) -> bool:
    """Whether a chain of this size costs no more than sampling does. `model` is called only if that matters."""
    if size > _TRANSITIONS_PER_EPISODE * episodes:
        return False
    return size <= _TRANSITIONS_PER_NOISY_EPISODE * episodes or (model().probability.max(-1) < 1).mean() <= 0.1


def expected_scores(spaces: Spaces, evaluation: Evaluation, agents: Deployed) -> Scores:
    """Exact scores of a batch of agents, [agents, modes]."""
    ages: list[Any] = []

    def tables(agent: Deployed) -> Any:
        execution = agent.learner.execution(agent.state, spaces)
        assert execution is not None
        ages.extend(execution.ages)
        model = spaces.env.model(params := agent.params(spaces))
        limit = jnp.full(len(model.start), params.max_steps_in_episode) if model.limit is None else model.limit
        return model._replace(limit=limit, moves=None), execution._replace(ages=())

    model, executions = jax.vmap(tables, out_axes=-1)(agents)
    model = model._replace(successor=model.successor[..., 0])
    executions = executions._replace(ages=tuple(ages))
    masks = evaluation.masks(agents.config.learner.depth)
    scores = lax.map(lambda masks: expected_episode(model, executions, masks, agents.live), masks)
    return {name: score.T for name, score in scores.items()}


class _Lane(NamedTuple):
    episode: Episode
    left: jax.Array  # episodes still to finish
    sums: dict[str, jax.Array]
    counts: dict[str, jax.Array]  # of the episodes in which an environment's metric had a value
    fault: Any


def sampled_scores(spaces: Spaces, evaluation: Evaluation, agent: Deployed) -> Scores:
    """One agent's scores. Each lane has a fixed quota, since taking the first to finish would favour short episodes."""
    assert evaluation.episodes is not None
    learner, params = agent.learner, agent.params(spaces)
    width, modes = min(_BATCHED_LANES if learner.batched else _LANES, evaluation.episodes), len(evaluation.modes)
    # Every mode gets the same keys, so that their difference is less noisy.
    numbers = jnp.tile(jnp.arange(width, dtype=jnp.int32), modes)
    masks = jax.tree.map(lambda mask: mask.repeat(width, 0), evaluation.masks(learner.depth))
    key = jax.random.fold_in(Streams.of(agent.config.seed).evaluation, agent.number)
    first_keys, frame_keys = jax.vmap(lambda number: split(jax.random.fold_in(key, number)))(numbers)

    def player(masks: Masks) -> Player:
        return Player(learner, agent.state, params, Context(spaces, False, masks))

    def play(time: jax.Array, key: jax.Array, masks: Masks, lane: _Lane) -> _Lane:
        keys = Keys(*split(jax.random.fold_in(key, time), 3))
        episode, transition, totals = player(masks).play(keys, lane.episode, params)
        ended = (transition.terminated | transition.truncated) & (lane.left > 0)
        known = {name: ended & (~jnp.isnan(total) | (name == "return")) for name, total in totals.items()}
        sums = {name: lane.sums[name] + jnp.where(known[name], total, 0) for name, total in totals.items()}
        lane = _Lane(episode, lane.left - ended, sums, jax.tree.map(jnp.add, lane.counts, known), lane.fault)
        if spaces.watched:
            found = fault(spaces, transition, totals["steps"], jnp.minimum(params.max_steps_in_episode, MAX_STEPS))
            return lane._replace(left=lane.left * (found == 0), fault=jnp.maximum(lane.fault, found))
        return lane

    def frame(carry: tuple[jax.Array, _Lane]) -> tuple[jax.Array, _Lane]:
        time, lanes = carry
        return time + 1, jax.vmap(play, (None, 0, 0, 0))(time, frame_keys, masks, lanes)

    episodes = jax.vmap(lambda key, masks: player(masks).begin(key))(first_keys, masks)
    quotas = (evaluation.episodes + width - 1 - numbers) // width * agent.live
    first = (
        jnp.int32(0),
        _Lane(episodes, quotas, episodes.totals, episodes.totals, 0 * quotas if spaces.watched else None),
    )
    _, lanes = lax.while_loop(lambda carry: carry[1].left.any(), frame, first)
    sums, counts = jax.tree.map(lambda by_lane: by_lane.reshape(modes, width).sum(1), (lanes.sums, lanes.counts))
    scores = jax.tree.map(jnp.divide, sums, counts)
    if sums.keys() - {"steps", "return", "success", "switches"}:
        scores |= {f"{name}_share": counts[name] / evaluation.episodes for name in spaces.env_metrics}
    return scores | ({FAULT: lanes.fault * agent.live} if spaces.watched else {})
