"""Rewards for reaching what is new. The runner adds them to a batch's rewards, after it has recorded the returns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnax.environments import spaces
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.rebuild import NotStored, from_text
from hrl_jax.core.settings import as_number, setting
from hrl_jax.core.tables import read
from hrl_jax.parts.arrays import hashed, masked_mean
from hrl_jax.parts.counters import CounterFinder, entries
from hrl_jax.parts.models import Model
from hrl_jax.parts.networks import MLP, Style, as_widths
from hrl_jax.parts.observations import Encoder
from hrl_jax.parts.optimizers import TrainState, transformation
from hrl_jax.parts.schedules import Part, Rate, rate

_LIFELONG_BUCKETS, _EPISODIC_BUCKETS = 2**18, 2**13


class Bonus(Part):
    """Base class of bonuses. Write `update`, and `init` if it has a state.

    Args:
        weight: the bonus is multiplied by this, and added to the reward that the learner sees.
    """

    weight: Rate = rate(0.1)

    def init(self, key: jax.Array, encoder: Encoder, num_envs: int) -> Any:
        """Its state, drawn with `key`, for `num_envs` environments whose observations the `encoder` knows."""
        return ()

    def update(self, state: Any, batch: Any, encoder: Encoder) -> tuple[Any, jax.Array]:
        """The new state, and the bonus [unroll, num_envs] of each frame before its weight.

        Args:
            state: from `init`, or the previous update.
            batch: a `Transition`. Frames that are not `valid` must change nothing.
            encoder: knows the observation space.
        """
        raise NotImplementedError


def _as_features(value: Any) -> Any:
    if callable(value):
        return value
    listed = value.strip("()[] ").replace(",", ":").split(":") if isinstance(value, str) else np.ravel(value).tolist()
    if not listed:
        raise InputError("features must be a function of one observation, or the places of some of its numbers")
    return tuple(as_number("a feature's place", place, int, 0) for place in listed)


class Visits(NamedTuple):
    """Lifelong counts are [buckets]. Episodic ones are [env, buckets], and hold only in the episode that made them."""

    counts: jax.Array
    made_in: Any = None
    episode: Any = None  # [env]


class Count(Bonus):
    """1 / √N, where N counts the visits to the observation that a frame reached (Strehl and Littman 2008).

    A Discrete observation has a count of its own. Any other is hashed to one, as in Tang et al. (2017).

    Args:
        weight: the bonus is multiplied by this, and added to the reward that the learner sees.
        episodic: whether the counts start again with each episode. Lifelong ones include the whole of a frame's batch.
        features: what is counted, in place of the whole observation: a function from one observation to an array, or
            the places of some of its numbers, counted through its arrays in order.
        resolution: real numbers count as the same within steps of this size.
        buckets: the counts that hashes share. By default 262,144, or 8,192 for each environment if `episodic`.
    """

    episodic: bool = False
    features: Callable[[Any], Any] | tuple[int, ...] | None = dataclasses.field(
        default=None, metadata={"convert": _as_features, "training_only": True}
    )
    resolution: float = setting(0.1, low=1e-9)
    buckets: int | None = setting(None, low=1, high=2**26)

    def _is_exact(self, encoder: Encoder) -> bool:
        return isinstance(encoder.space, spaces.Discrete) and self.features is None and self.buckets is None

    def _size(self, encoder: Encoder) -> int:
        hashes = self.buckets or (_EPISODIC_BUCKETS if self.episodic else _LIFELONG_BUCKETS)
        return int(encoder.space.n) if self._is_exact(encoder) else hashes

    def _bucket(self, observation: Any, encoder: Encoder) -> jax.Array:
        if self._is_exact(encoder):
            return jnp.int32(observation)

        def whole(leaf: Any) -> jax.Array:
            real = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
            return jnp.ravel(jnp.floor(leaf / self.resolution + 0.5) if real else leaf).astype(jnp.int32)

        counted = self.features(observation) if callable(self.features) else observation
        words = jnp.concatenate(list(map(whole, jax.tree.leaves(counted)))).astype(jnp.uint32)
        if isinstance(self.features, tuple):
            if max(self.features) >= len(words):
                raise InputError(
                    f"features has the place {max(self.features)}, in an observation of {len(words)} numbers"
                )
            words = words[np.array(self.features)]
        return jnp.int32(hashed(words) % np.uint32(self._size(encoder)))

    def init(self, key: jax.Array, encoder: Encoder, num_envs: int) -> Visits:
        if not self.episodic:
            return Visits(jnp.zeros(self._size(encoder), jnp.float32))
        counts = jnp.zeros((num_envs, self._size(encoder)), jnp.float32)
        return Visits(counts, jnp.zeros(counts.shape, jnp.int32), jnp.zeros(num_envs, jnp.int32))

    def update(self, state: Visits, batch: Any, encoder: Encoder) -> tuple[Visits, jax.Array]:
        buckets = jax.vmap(jax.vmap(lambda each: self._bucket(each, encoder)))(batch.next_observation)
        if not self.episodic:
            counts = state.counts.at[buckets].add(batch.valid.astype(jnp.float32))
            return Visits(counts), lax.rsqrt(jnp.maximum(read(counts, buckets), 1))

        def visit(visits: Visits, frame: tuple[jax.Array, ...]) -> tuple[Visits, jax.Array]:
            bucket, valid, ended = frame
            at = jnp.arange(len(bucket)), bucket
            count = jnp.where(read(visits.made_in, *at) == visits.episode, read(visits.counts, *at), 0) + valid
            counts, made_in = visits.counts.at[at].set(count), visits.made_in.at[at].set(visits.episode)
            return Visits(counts, made_in, visits.episode + (valid & ended)), lax.rsqrt(jnp.maximum(count, 1))

        return lax.scan(visit, state, (buckets, batch.valid, batch.terminated | batch.truncated))


class Heights(NamedTuple):
    finder: CounterFinder
    highest: jax.Array  # [env, entries] in the episode
    records: jax.Array  # [env, entries] how often that has been raised
    episodes: jax.Array  # [entries] that each has risen in


class Rises(Bonus):
    """1 for the first rise of each counter in an episode. It finds the counters as `SubtaskGraph` does.

    Args:
        weight: the bonus is multiplied by this, and added to the reward that the learner sees.
        repeats: each further rise to a new height in the episode pays this share of the one before.
        fading: a counter's bonus is divided by the number of episodes that it has risen in, to this power.
    """

    repeats: float = setting(0.0, low=0, high=1)
    fading: float = setting(0.0, low=0)

    def init(self, key: jax.Array, encoder: Encoder, num_envs: int) -> Heights:
        finder = CounterFinder.start(encoder, num_envs)
        zeros = jnp.zeros(finder.age.shape, jnp.float32)
        return Heights(finder, zeros - jnp.inf, zeros, zeros[0])

    def update(self, state: Heights, batch: Any, encoder: Encoder) -> tuple[Heights, jax.Array]:
        def frame(state: Heights, each: tuple[jax.Array, ...]) -> tuple[Heights, jax.Array]:
            before, after, ended, valid = each
            finder, highest = state.finder.observe(*each), jnp.maximum(state.highest, before)
            raised, first = (after > highest) & finder.found & valid[:, None], state.records == 0
            episodes = state.episodes + (raised & first).sum(0)
            pay = jnp.where(first, 1, self.repeats**state.records) * jnp.maximum(episodes, 1) ** -self.fading
            goes_on = ~(ended & valid)[:, None]
            highest = jnp.where(valid[:, None], jnp.where(goes_on, highest, -jnp.inf), state.highest)
            return Heights(finder, highest, (state.records + raised) * goes_on, episodes), (raised * pay).sum(1)

        around = (entries(encoder, each) for each in (batch.observation, batch.next_observation))
        return lax.scan(frame, state, (*around, batch.terminated | batch.truncated, batch.valid))


class Distillation(NamedTuple):
    predictor: TrainState
    target: Any
    frames: jax.Array
    mean_square: jax.Array  # of all the errors so far


class RND(Bonus):
    """Random network distillation (Burda et al. 2019): the error in predicting a fixed random network's output.

    Observations are standardised, and errors are divided by the root mean square of all so far. The predictor takes one
    step of Adam on each batch.

    Args:
        weight: the bonus is multiplied by this, and added to the reward that the learner sees.
        hidden: the layers of both networks.
        size: their outputs.
        learning_rate: the predictor's.
    """

    hidden: tuple[int, ...] = setting((64, 64), convert=as_widths)
    size: int = setting(32, low=1, high=16_384)
    learning_rate: Rate = rate(1e-3)

    def _model(self, encoder: Encoder) -> Model:
        return Model(MLP(hidden=self.hidden), encoder, {"output": (self.size,)}, Style(gain=1.0))

    def _steps(self) -> optax.GradientTransformation:
        return transformation(None, optax.adam, self.learning_rate)

    def init(self, key: jax.Array, encoder: Encoder, num_envs: int) -> Distillation:
        predictor, target = map(self._model(encoder).init, split(key))
        predictor = TrainState.start(predictor, self._steps(), encoder.normalizer() if encoder.has_scales else None)
        return Distillation(predictor, target, jnp.int32(0), jnp.float32(0))

    def update(self, state: Distillation, batch: Any, encoder: Encoder) -> tuple[Distillation, jax.Array]:
        model, valid = self._model(encoder), batch.valid
        normalizer = encoder.observe(state.predictor.normalizer, batch.next_observation, valid)
        features = model.features(batch.next_observation, normalizer)
        wanted = model(state.target, features)["output"]

        def loss(params: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
            errors = ((model(params, features)["output"] - wanted) ** 2).mean(-1)
            return masked_mean(errors, valid), {"errors": errors}

        predictor, found = state.predictor._replace(normalizer=normalizer).descend(self._steps(), loss, valid.any())
        errors, frames = found["errors"], state.frames + valid.sum(dtype=jnp.int32)
        share = valid.sum() / jnp.maximum(frames, 1).astype(jnp.float32)
        mean_square = state.mean_square + share * (masked_mean(errors**2, valid) - state.mean_square)
        return Distillation(predictor, state.target, frames, mean_square), errors * lax.rsqrt(mean_square + 1e-30)


def as_bonus(value: Any) -> Any:
    """From a bonus, or a `value` such as "count", "Count(episodic=True)" or a table with a `name`."""
    if isinstance(value, str | Mapping):
        return from_text(value, {"count": Count, "rises": Rises, "rnd": RND}, "bonus")
    if not isinstance(value, Bonus | NotStored):
        raise InputError(f"bonus must be a Count(), Rises(), an RND() or a Bonus of your own, not {value!r:.60}")
    return value


def optional_bonus() -> Any:
    """The field `bonus` of a learner."""
    return dataclasses.field(default=None, metadata={"convert": as_bonus, "training_only": True, "added": True})
