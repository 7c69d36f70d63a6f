"""Deep skill chaining (Bagaria and Konidaris 2020) with DQN options, in fixed shapes.

Option 0 is global: it can start anywhere, lasts one frame and learns the task's reward. Option 1 leads to the
end of the episode, and each later one to the initiation set of the one before.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from hrl_jax import hierarchy
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import setting
from hrl_jax.core.tables import sample, take
from hrl_jax.learners.base import Context, Decision, Spaces, Transition
from hrl_jax.learners.off_policy import Critic, OffPolicy, Remembered
from hrl_jax.learners.options.initiation import REFINEMENTS, GestationBuffer, InitiationSets
from hrl_jax.learners.options.targets import Arrival, option_target
from hrl_jax.learners.policies import epsilon_greedy
from hrl_jax.parts.networks import MLP, batched_index, features


class Chained(NamedTuple):
    critic: Critic  # its parameters are {"root": ..., "options": ...}
    sets: InitiationSets
    nursery: Any = None
    starts: Any = None  # [num_envs, features] the latest first state of each environment
    spent: Any = None  # [num_envs] whether its episode has given a hit already


class ChainMemory(NamedTuple):
    running: hierarchy.Running
    age: jax.Array  # of the episode, in frames


class Acted(NamedTuple):
    option: jax.Array
    elapsed: jax.Array  # of the option, this frame included
    age: jax.Array  # likewise of the episode


def _best_available(values: jax.Array, available: jax.Array) -> jax.Array:
    return jnp.where(available, values, -jnp.inf).argmax(-1)


class SkillChaining(OffPolicy):
    """Skill chaining, for discrete actions and tasks that end at their goal."""

    depth: ClassVar[int] = 2
    has_values: ClassVar[bool] = True

    num_options: int = setting(4, low=1, high=256)  # the most in the chain, besides the global one
    gestation: int = setting(3, low=1, high=1000)  # hits of an option's target before it is born
    trail: int = setting(20, low=2, high=10_000)  # the states before each hit that define its set
    outliers: float = setting(0.1, low=0, high=0.5)  # the share of those that the set leaves out
    timeout: int = setting(100, low=1)
    coverage: float = setting(1.0, low=0, high=1)  # the chain stops growing while it holds this share of the starts
    deployed_epsilon: float = setting(0.05, low=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < (least := self.num_envs * (max(self.trail, self.timeout) + self.unroll)):
            raise InputError(f"capacity must hold a trail and a timeout of every environment; the least is {least}")

    def _root(self) -> MLP:
        return MLP(self.hidden, self.num_options + 1, "relu")

    def _options(self, spaces: Spaces) -> MLP:
        return MLP(self.hidden, (self.num_options + 1) * self.discrete_size(spaces, "action"), "relu")

    def root_values(self, params: Any, seen: jax.Array) -> Any:
        return self._root().apply(params["root"], seen)

    def action_values(self, params: Any, seen: jax.Array, spaces: Spaces) -> jax.Array:
        """[..., options, actions]"""
        outputs: Any = self._options(spaces).apply(params["options"], seen)
        return outputs.reshape(*seen.shape[:-1], self.num_options + 1, -1)

    def init(self, key: jax.Array, spaces: Spaces) -> Chained:
        networks = {"root": self._root(), "options": self._options(spaces)}
        params = {
            name: each.create(key, spaces) for (name, each), key in zip(networks.items(), split(key), strict=True)
        }
        size = jax.eval_shape(lambda observation: features(spaces, observation), spaces.example).size
        return Chained(
            self.new_critic(params, spaces, (jnp.int32(0), jnp.int32(0))),
            InitiationSets.empty(self.num_options + 1, size),
            GestationBuffer.empty(1, self.gestation, self.trail, size),
            jnp.zeros((self.num_envs, size), jnp.float32),
            jnp.zeros(self.num_envs, bool),
        )

    def deployed(self, state: Chained) -> Chained:
        return Chained(state.critic.deployed(), state.sets)

    def init_memory(self, spaces: Spaces) -> ChainMemory:
        return ChainMemory(hierarchy.start(jnp.int32(0)), jnp.int32(0))

    def subtask(self, memory: ChainMemory) -> Any:
        return memory.running.choices[0]

    def _beta(self, sets: InitiationSets, seen: jax.Array, option: jax.Array) -> jax.Array:
        return jnp.maximum(option == 0, batched_index(jnp.float32(sets.arrived(seen)), option))

    def act(self, state: Chained, memory: ChainMemory, observation: Any, key: jax.Array, context: Context) -> Decision:
        seen, params = features(context.spaces, observation), state.critic.online.params
        values, available = self.root_values(params, seen), state.sets.available(seen)
        preferred, exploration = _best_available(values, available), self.exploration(state.critic, context)

        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            if level == 0:
                epsilon = exploration * context.exploring
                greedy = jax.nn.one_hot(preferred, len(values))
                return sample(key, epsilon * available / available.sum() + (1 - epsilon) * greedy)
            actions = batched_index(self.action_values(params, seen, context.spaces), *above.choices)
            return epsilon_greedy(key, actions, exploration if context.exploring else self.deployed_epsilon)

        ((option,), (elapsed,)) = memory.running
        beta = jnp.maximum(self._beta(state.sets, seen, option), elapsed >= self.timeout)
        guide = [batched_index(values, preferred), batched_index(values, option)]
        step = hierarchy.step(key, memory.running, context.masks, [beta], choose, guide)
        acted = Acted(step.running.choices[0], step.running.elapsed[0], memory.age + 1)
        return Decision(step.action, ChainMemory(step.running, acted.age), acted, {"switches": step.switched})

    def loss(
        self, params: Any, target_params: Any, sets: InitiationSets, frames: Remembered, context: Context
    ) -> jax.Array:
        spaces, (option, action) = context.spaces, frames.choice
        seen, next_seen = (features(spaces, each) for each in (frames.observation, frames.next_observation))
        discount = self.discount * ~frames.terminated

        # Both levels learn by double Q-learning. The root does so one frame at a time,
        # so that a framework can change its target.
        ahead = self.root_values(target_params, next_seen)
        following = _best_available(self.root_values(params, next_seen), sets.available(next_seen))
        arrival = Arrival(batched_index(ahead, following), batched_index(ahead, option))
        target = option_target(
            frames.reward, discount, context.targets[0], self._beta(sets, next_seen, option), arrival
        )
        root = optax.huber_loss(batched_index(self.root_values(params, seen), option), target)

        # Every option learns from the frames in its set, and from those in which it ran.
        slots, actions = jnp.arange(self.num_options + 1), self.action_values(params, next_seen, spaces).argmax(-1)
        ahead = batched_index(self.action_values(target_params, next_seen, spaces), actions)
        own = jnp.where(sets.arrived(next_seen) | frames.terminated[:, None], 1, self.discount * ahead.clip(0, 1))
        targets = jnp.where(slots == 0, frames.reward[:, None] + discount[:, None] * ahead, own)
        taken = batched_index(self.action_values(params, seen, spaces).swapaxes(1, 2), action)
        learns = (sets.available(seen) | (slots == option[:, None])) & ~context.frozen[0]
        return (root + (learns * optax.huber_loss(taken, targets)).sum(1)).mean()

    def _grow(self, state: Chained, batch: Transition, context: Context) -> Chained:
        """Takes the first event in the batch that concerns the option being made: a hit, a success or a timeout."""
        nursery, sets, acted, spaces = state.nursery, state.sets, batch.extras, context.spaces
        seen, next_seen = (features(spaces, each) for each in (batch.observation, batch.next_observation))
        slot, born = nursery.slot, nursery.hits >= self.gestation
        inside, arrived = (take(jnp.moveaxis(sets.arrived(each), -1, 0), slot) for each in (seen, next_seen))
        arrived = jnp.where(slot == 1, batch.terminated, arrived)

        def watch(carry: tuple[jax.Array, jax.Array], frame: tuple[jax.Array, ...]) -> tuple[Any, jax.Array]:
            (starts, spent), (first, entered, here) = carry, frame
            return (jnp.where(first[:, None], here, starts), entered | (spent & ~first)), entered & (first | ~spent)

        watched = ((acted.age == 1) & batch.valid, arrived & ~inside & batch.valid, seen)
        (starts, spent), hits = lax.scan(watch, (state.starts, state.spent), watched)
        covered = sets.contain(starts).any(-1).mean()
        ended = (acted.option == slot) & (arrived | (acted.elapsed >= self.timeout)) & batch.valid
        events = jnp.where(born, ended, hits & ((covered < self.coverage) | (covered == 0))).ravel()
        event = events.argmax()
        frame, success = take(jax.tree.map(jnp.ravel, acted), event), arrived.ravel()[event]

        def learn() -> tuple[GestationBuffer, InitiationSets]:
            # Replay holds the environments' frames in turn, so it has the way that led here.
            back = jnp.where(born, (frame.elapsed - 1) * (jnp.arange(self.trail) == 0), jnp.arange(self.trail))
            number = state.critic.frames - batch.valid.sum(dtype=jnp.int32) + event - back * self.num_envs
            way = features(spaces, state.critic.replay.row(number).observation)
            added = nursery.add(way, jnp.arange(self.trail) < jnp.where(born, 2, frame.age))
            added = added._replace(hits=nursery.hits + ~born, successes=nursery.successes + born)
            grown = optax.tree.where(success, added, nursery._replace(negative=way[0]))
            fitted = optax.tree.where(grown.hits >= self.gestation, grown.fit(sets, self.outliers), sets)
            following = GestationBuffer.empty(slot + 1, self.gestation, self.trail, seen.shape[-1])
            return optax.tree.where(grown.successes >= REFINEMENTS, following, grown), fitted

        happens = events.any() & (slot <= self.num_options) & ~context.frozen[0]
        nursery, sets = lax.cond(happens, learn, lambda: (nursery, sets))
        newborn = (sets.radius >= 0) & (state.sets.radius < 0)
        online, target = state.critic.online, state.critic.target
        params, target = lax.cond(newborn.any(), _inherit, lambda both, _: both, (online.params, target), newborn)
        critic = state.critic._replace(online=online._replace(params=params), target=target)
        return Chained(critic, sets, nursery, starts, spent)

    def update(self, state: Chained, batch: Transition, key: jax.Array, context: Context) -> tuple[Chained, jax.Array]:
        def loss(params: Any, target_params: Any, frames: Remembered) -> jax.Array:
            return self.loss(params, target_params, state.sets, frames, context)

        critic, value = self.train_critic(state.critic, batch, (batch.extras.option, batch.action), key, loss)
        # The optimiser's momentum would go on moving frozen options.
        options = optax.tree.where(context.frozen[0], *(c.online.params["options"] for c in (state.critic, critic)))
        critic = critic._replace(online=critic.online._replace(params=critic.online.params | {"options": options}))
        return self._grow(state._replace(critic=critic), batch, context), value


def _inherit(params: Any, newborn: jax.Array) -> Any:
    """A new option's outputs start as copies of the global option's."""

    def copied(path: Any, leaf: jax.Array) -> jax.Array:
        if MLP.LAST_LAYER not in jax.tree_util.keystr(path):
            return leaf
        by_option = leaf.reshape(len(newborn), -1)
        return jnp.where(newborn[:, None], by_option[0], by_option).reshape(leaf.shape)

    return jax.tree.map_with_path(copied, params)
