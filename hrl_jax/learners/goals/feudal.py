"""FeUdal networks (Vezhnevets et al. 2017): a manager sets directions in a learned space, and a worker follows."""

import functools
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.learners.base import MAX_BATCH, Context, Decision, Learner, Spaces, Transition
from hrl_jax.parts import returns
from hrl_jax.parts.distributions import Categorical
from hrl_jax.parts.networks import MLP, as_widths, features, masked_mean
from hrl_jax.parts.optimizers import TrainState, clipped


def direction(vector: jax.Array) -> jax.Array:
    """A unit vector, or nearly zero for nearly zero. A plain norm has no gradient there."""
    return vector * lax.rsqrt((vector**2).sum(-1, keepdims=True) + 1e-8)


def cosine(one: jax.Array, other: jax.Array) -> jax.Array:
    return (direction(one) * direction(other)).sum(-1)


def _pushed(queue: jax.Array, newest: jax.Array) -> jax.Array:
    return jnp.concatenate([queue[1:], newest[None]])


def _lstm(weights: jax.Array, given: jax.Array, cell: jax.Array, output: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`given` is the input's share of the four gates, which is computed for all frames at once."""
    enter, forget, candidate, leave = jnp.split(given + output @ weights, 4, -1)
    cell = nn.sigmoid(forget) * cell + nn.sigmoid(enter) * jnp.tanh(candidate)
    return cell, nn.sigmoid(leave) * jnp.tanh(cell)


class Memory(NamedTuple):
    """Queues run from the oldest frame to the newest, and are zero before an episode."""

    manager: tuple[jax.Array, jax.Array]  # [c, d] the dilated LSTM's cells and outputs
    worker: tuple[jax.Array, jax.Array]  # [actions × k]
    goals: jax.Array  # [c, d] g
    places: jax.Array  # [c, d] s


class Percept(NamedTuple):
    place: jax.Array  # s
    to_manager: jax.Array
    to_worker: jax.Array
    values: jax.Array  # [2] the manager's and the worker's


class FeUdalState(NamedTuple):
    network: TrainState
    memory: Any = None  # [num_envs] at the start of the next batch


class FeUdal(Learner):
    """FeUdal networks, for discrete actions."""

    ignores_invalid: ClassVar[bool] = True
    why_no_framework: ClassVar[str] = "'s manager sets a new goal in every frame, so there is nothing to interrupt"

    hidden: tuple[int, ...] = setting((64, 64), convert=as_widths)  # of the perception; the last is z
    goal_size: int = setting(16, low=1, high=4096)  # d
    embedding: int = setting(4, low=1, high=1024)  # k
    horizon: int = setting(10, low=1, high=1000)  # c, and the dilation r
    discount: float = setting(0.99, low=0, high=1)  # the worker's
    manager_discount: float = setting(0.99, low=0, high=1)
    gae_lambda: float = setting(0.9, low=0, high=1)
    intrinsic_weight: float = setting(0.01, low=0)  # α
    goal_epsilon: float = setting(0.01, low=0, high=1)  # the share of random goals, in training
    learning_rate: float = setting(2e-3, low=0)
    value_weight: float = setting(0.5, low=0)
    entropy_weight: float = setting(0.006, low=0)
    max_grad_norm: float = setting(0.5, low=1e-9)
    num_envs: int = setting(8, low=1, high=MAX_BATCH)
    unroll: int = setting(32, low=1, high=MAX_BATCH)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unroll < self.horizon:
            raise InputError(f"unroll must span the manager's horizon; the nearest valid value is {self.horizon}")
        if not self.hidden:
            raise InputError("hidden needs at least one layer, whose output is the percept")

    @classmethod
    def label(cls) -> str:
        return super().label().replace("fe-udal", "feudal")

    def optimiser(self) -> optax.GradientTransformation:
        return clipped(self.max_grad_norm, optax.adam(self.learning_rate, eps=1e-5))

    def _perception(self) -> MLP:
        return MLP(self.hidden[:-1], self.hidden[-1], "relu")

    def _worker_size(self, spaces: Spaces) -> int:
        return self.discrete_size(spaces, "action") * self.embedding

    def init(self, key: jax.Array, spaces: Spaces) -> FeUdalState:
        z, d, u = self.hidden[-1], self.goal_size, self._worker_size(spaces)
        shapes = {"place": (z, d), "to_manager": (d, 4 * d), "manager": (d, 4 * d), "to_worker": (z, 4 * u)}
        shapes |= {"worker": (u, 4 * u), "embed": (d, self.embedding), "values": (z, 2)}
        first_key, *keys = split(key, len(shapes) + 1)
        draw = nn.initializers.lecun_uniform()
        params: Any = {
            name: draw(key, shape, jnp.float32) for (name, shape), key in zip(shapes.items(), keys, strict=True)
        }
        params["biases"] = {name: jnp.zeros(shapes[name][1], jnp.float32) for name in Percept._fields}
        params["perception"] = self._perception().create(first_key, spaces)
        memory = jax.tree.map(lambda leaf: lax.broadcast(leaf, (self.num_envs,)), self.init_memory(spaces))
        return FeUdalState(TrainState.start(params, self.optimiser()), memory)

    def deployed(self, state: FeUdalState) -> FeUdalState:
        return FeUdalState(TrainState(state.network.params))

    def init_memory(self, spaces: Spaces) -> Memory:
        queue, row = (
            jnp.zeros((self.horizon, self.goal_size), jnp.float32),
            jnp.zeros(self._worker_size(spaces), jnp.float32),
        )
        return Memory((queue, queue), (row, row), queue, queue)

    def perceive(self, params: Any, observation: Any, spaces: Spaces) -> Percept:
        """All that needs no memory, for any leading axes."""

        def linear(name: str, x: jax.Array) -> jax.Array:
            return x @ params[name] + params["biases"][name]

        outputs: Any = self._perception().apply(params["perception"], features(spaces, observation))
        place = nn.relu(linear("place", z := nn.relu(outputs)))
        return Percept(place, linear("to_manager", place), linear("to_worker", z), linear("values", z))

    def think(self, params: Any, memory: Memory, percept: Percept, noise: jax.Array) -> tuple[Memory, Any, Any]:
        """One frame: the new memory, the manager's own goal, and the worker's logits. Any `noise` replaces the goal."""
        # Each frame updates the state of c frames ago, and the goal pools the last c outputs.
        oldest = (queue[0] for queue in memory.manager)
        manager = jax.tree.map(_pushed, memory.manager, _lstm(params["manager"], percept.to_manager, *oldest))
        goal = direction(manager[1].sum(0))
        given = lax.stop_gradient(jnp.where(noise.any(), noise, goal))
        worker = _lstm(params["worker"], percept.to_worker, *memory.worker)
        logits = (worker[1].reshape(-1, self.embedding) * ((memory.goals.sum(0) + given) @ params["embed"])).sum(1)
        places = _pushed(memory.places, lax.stop_gradient(percept.place))
        return Memory(manager, worker, _pushed(memory.goals, given), places), goal, logits

    def intrinsic_reward(self, memory: Memory, place: jax.Array) -> jax.Array:
        """The mean over the last c frames of cos(s − that frame's s, that frame's g)."""
        return (direction(place - memory.places) * memory.goals).sum(-1).mean()

    def act(self, state: FeUdalState, memory: Memory, observation: Any, key: jax.Array, context: Context) -> Decision:
        coin_key, noise_key, action_key = split(key, 3)
        random = jax.random.uniform(coin_key, dtype=jnp.float32) < self.goal_epsilon * context.exploring
        noise = random * direction(jax.random.normal(noise_key, (self.goal_size,), jnp.float32))
        percept = self.perceive(state.network.params, observation, context.spaces)
        after, _, logits = self.think(state.network.params, memory, percept, noise)
        # Their ratio over an episode is the mean cosine between a recent goal and the change of state since.
        tallies = {"goal_cosine": self.horizon * self.intrinsic_reward(memory, percept.place)}
        tallies["goals_judged"] = memory.goals.any(-1).sum()
        return Decision(Categorical(logits).sample(action_key), after, noise, tallies)

    def changes(self, places: jax.Array, next_places: jax.Array, batch: Transition) -> tuple[jax.Array, jax.Array]:
        """s(t + c) − s(t), or up to the episode's end if that is sooner, and whether the batch reaches that far."""
        ended = batch.terminated | batch.truncated

        def extend(_: Any, ahead: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            place, known = (jnp.concatenate([leaf[1:], jnp.zeros_like(leaf[:1])]) for leaf in ahead)
            return jnp.where(ended[..., None], next_places, place), batch.valid & (ended | known)

        ahead, known = lax.fori_loop(1, self.horizon, extend, (next_places, batch.valid))
        return ahead - places, known

    def loss(self, params: Any, memory: Memory, batch: Transition, spaces: Spaces) -> tuple[jax.Array, Memory]:
        percepts = self.perceive(params, batch.observation, spaces)
        arrivals = self.perceive(lax.stop_gradient(params), batch.next_observation, spaces)

        def frame(memory: Memory, inputs: Any) -> tuple[Memory, Any]:
            percept, noise, arrival, ended, valid = inputs
            after, goal, logits = self.think(params, memory, percept, noise)
            kept = jax.tree.map(lambda new, old: jnp.where(valid, new * ~ended, old), after, memory)
            return kept, (goal, logits, self.intrinsic_reward(after, arrival))

        inputs = (percepts, batch.extras, arrivals.place, batch.terminated | batch.truncated, batch.valid)
        memory, (goals, logits, intrinsic) = lax.scan(jax.vmap(frame), memory, inputs)

        def advantage(who: int, bonus: Any, discount: Any) -> tuple[jax.Array, jax.Array]:
            values, rewarded = percepts.values[..., who], batch._replace(reward=batch.reward + bonus)
            fixed = lax.stop_gradient(values)
            estimate = returns.advantages(rewarded, fixed, arrivals.values[..., who], discount, self.gae_lambda)
            return estimate, (fixed + estimate - values) ** 2

        manager, manager_error = advantage(0, 0, self.manager_discount)
        intrinsic -= masked_mean(intrinsic, batch.valid)  # or following goals would pay for not finishing
        worker, worker_error = advantage(1, self.intrinsic_weight * intrinsic, self.discount)
        change, known = self.changes(lax.stop_gradient(percepts.place), arrivals.place, batch)
        policy = Categorical(logits)
        gains = known * manager * cosine(change, goals) + worker * policy.log_prob(batch.action)
        gains += self.entropy_weight * policy.entropy() - self.value_weight * (manager_error + worker_error)
        return -masked_mean(gains, batch.valid), memory

    def update(
        self, state: FeUdalState, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[FeUdalState, jax.Array]:
        loss = functools.partial(self.loss, memory=state.memory, batch=batch, spaces=context.spaces)
        (value, memory), gradients = jax.value_and_grad(loss, has_aux=True)(state.network.params)
        return FeUdalState(state.network.step(self.optimiser(), gradients, batch.valid.any()), memory), value
