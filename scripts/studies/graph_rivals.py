"""What `subtask_graph.py` compares `SubtaskGraph` with on Minecraft: itself without each part, and flat learners.

Those have its network, a bonus on its counters, and those of its devices that need no hierarchy.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import hrl_jax as hrl
from hrl_jax.core.random import split
from hrl_jax.core.tables import materialized
from hrl_jax.envs.minecraft.game import USE
from hrl_jax.learners import Context, Decision, Spaces
from hrl_jax.learners.exploration import Futile, Repeat, explore
from hrl_jax.learners.flat.pqn import PQNMemory
from hrl_jax.learners.graph.effects import Effects
from hrl_jax.learners.graph.events import Events
from hrl_jax.learners.off_policy import Critic
from hrl_jax.learners.policies import epsilon_greedy
from hrl_jax.parts import Frame, Replay
from hrl_jax.parts.arrays import batched_index
from hrl_jax.parts.counters import CounterFinder
from hrl_jax.parts.optimizers import transformation
from hrl_jax.parts.replay import before_an_end


class EventReplay(NamedTuple):
    """A replay that finds effects in its frames, and draws a `share` of each batch from just before them."""

    replay: Replay
    finder: CounterFinder
    effects: Effects
    events: Events
    share: Any

    def add(self, frames: Frame, valid: jax.Array) -> "EventReplay":
        frame, (now,) = jax.tree.map(lambda leaf: leaf[0], frames), valid
        before, after = jnp.float32(frame.observation), jnp.float32(frame.next_observation)
        finder = self.finder.observe(before, after, frame.terminated | frame.truncated, now)
        effects = self.effects.updated(finder, before, after)
        happened = materialized(effects.happened(effects.read(before), effects.read(after)) & now[:, None])
        events = self.events._replace(times=self.events.times * (effects.entry == self.effects.entry))
        return EventReplay(
            self.replay.add(frames, valid), finder, effects, events.add(happened, self.replay.added), self.share
        )

    def sample(self, key: jax.Array, size: int) -> Frame:
        return self.replay.at(*self.events.numbers(key, self.replay, size, self.share))

    def sequences(self, key: jax.Array, size: int, length: int) -> tuple[Frame, jax.Array]:
        frames = self.replay.onwards(*self.events.numbers(key, self.replay, size, self.share), length)
        return frames, before_an_end(frames)


def _choose(learner: Any, memory: Any, observation: Any, values: jax.Array, key: jax.Array, context: Context) -> Any:
    """With `zeta`, a random action begins a walk like the hierarchy's, which is told the action that has effects."""
    (futile, repeat), keys = memory, split(key, 3)
    futile = futile.at(jnp.float32(observation))
    epsilon = learner._exploration(context) if context.exploring else learner.deployed_epsilon
    if learner.zeta and context.exploring:
        random, repeat = explore(keys[0], lambda *_: jnp.int32(-1), epsilon, learner.zeta, repeat, len(values))
        walk = futile.wandering(keys[1], jax.nn.one_hot(USE, len(values)))
        values, epsilon = materialized(jnp.where(random >= 0, walk, values)), 0.0
    action, futile = materialized(futile.choose(keys[2], values, epsilon))
    return action, (futile, repeat)


class Averaged(NamedTuple):
    critic: Critic
    params: Any  # a running mean of its weights


class ControlDQN(hrl.DQN):
    """It replays the frames before effects, and does not repeat an action that changed nothing.

    Its `gap`, `decay` and `averaging` are those that the hierarchy's options have.
    """

    event_share: float = 0.25
    gap: float = 0.0
    decay: float = 0.0
    averaging: float = 1.0

    def _steps(self, learning_rate: Any) -> optax.GradientTransformation:
        adamw = functools.partial(optax.adamw, weight_decay=self.decay)
        return transformation(None, adamw, learning_rate, self.max_grad_norm)

    def _new_replay(self, spaces: Spaces, choice: Any) -> Any:
        slots, finder = hrl.SubtaskGraph().max_effects, CounterFinder.start(spaces.encoder, self.num_envs)
        plain = super()._new_replay(spaces, choice)
        return EventReplay(plain, finder, Effects.none(slots), Events.none(slots), jnp.float32(self.event_share))

    def init(self, key: jax.Array, spaces: Spaces) -> Averaged:
        critic = super().init(key, spaces)
        return Averaged(critic, critic.online.params)

    def deployed(self, state: Averaged) -> Averaged:
        return Averaged(state.critic.deployed(), state.params)

    def init_memory(self, spaces: Spaces) -> Any:
        return Futile.none(spaces.action.n), Repeat.none()

    def act(self, state: Averaged, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        values = self.values(state.params, observation, context.spaces, state.critic.online.normalizer)
        return Decision(*_choose(self, memory, observation, values, key, context))

    def _train_critic(
        self, critic: Critic, batch: Any, choice: Any, key: jax.Array, context: Context, loss: Any, learning: Any = True
    ) -> Any:
        def with_gap(params: Any, critic: Critic, sample: Frame) -> Any:
            first = self._first(sample)
            values = self.values(params, first.observation, context.spaces, critic.online.normalizer)
            behind = jax.lax.stop_gradient(values.max(-1) - batched_index(values, first.choice))
            rewards = jnp.atleast_2d(sample.reward).at[0].add(-self.gap * behind)
            return loss(params, critic, sample._replace(reward=rewards.reshape(sample.reward.shape)))

        return super()._train_critic(critic, batch, choice, key, context, with_gap, learning)

    def update(self, state: Averaged, batch: Any, key: jax.Array, context: Context) -> tuple[Averaged, Any]:
        critic, metrics = self._learn(state.critic, batch, key, context)
        span = jnp.minimum(1 + 0.1 * critic.frames / batch.valid.size, self.averaging)
        return Averaged(critic, optax.incremental_update(critic.online.params, state.params, 1 / span)), metrics


class ControlPQN(hrl.PQN):
    """It does not repeat an action that changed nothing."""

    def init_memory(self, spaces: Spaces) -> PQNMemory:
        return PQNMemory({}, (Futile.none(spaces.action.n), Repeat.none()))

    def act(self, state: Any, memory: PQNMemory, observation: Any, key: jax.Array, context: Context) -> Decision:
        inputs = self._inputs(state, observation, context.spaces, {})
        values = self._run("critic", state.params, inputs, context.spaces)[1]["values"]
        action, after = _choose(self, memory.repeat, observation, values, key, context)
        return Decision(action, PQNMemory({}, after))


NETWORK, BONUS = hrl.networks.MLP(hidden=(64, 64), layer_norm=True), hrl.bonuses.Rises(weight=0.3)
_FLAT: dict[str, Any] = {"network": NETWORK, "bonus": BONUS, "discount": 0.96, "learning_rate": 2e-3}
_GREEDY: dict[str, Any] = {"epsilon": 0.1, "exploration_fraction": 0.0, "deployed_epsilon": 0.05, "zeta": 2}
# DQN takes as many gradient steps as the hierarchy does.
STARTS: dict[str, Any] = {
    "subtask-graph": hrl.SubtaskGraph(option_discount=0.9, option_rate=3e-3, option_period=32, walk=150),
    "dqn": ControlDQN(**_FLAT, **_GREEDY, gradient_steps=2, n_step=3, target_period=128, capacity=200_000),
    "pqn": ControlPQN(**_FLAT, **_GREEDY, num_envs=8, minibatches=4, trace_decay=0.7),
    "ppo": hrl.PPO(**_FLAT, unroll=32, entropy_weight=0.02),
}


def each_of(**values: list[Any]) -> list[dict[str, Any]]:
    return [{key.replace("bonus_", "bonus."): value} for key, listed in values.items() for value in listed]


def changed(learner: Any, settings: dict[str, Any]) -> Any:
    bonus = {key.removeprefix("bonus."): value for key, value in settings.items() if "." in key}
    learner = learner.replace(**{key: value for key, value in settings.items() if "." not in key})
    return learner.replace(bonus=learner.bonus.replace(**bonus)) if bonus else learner


_SHARED = each_of(
    discount=[0.93, 0.985], learning_rate=[7e-4, 5e-3], bonus_weight=[0.1, 1.0], bonus_repeats=[0.5], bonus_fading=[0.3]
)
# Each learner has 16 tries, made in turn on its best settings so far. DQN has 5 more, of the options' later devices.
CHANGES = {
    "subtask-graph": each_of(
        option_discount=[0.8, 0.95],
        option_rate=[1.5e-3, 6e-3],
        option_period=[8, 128],
        option_epsilon=[0.1, 0.35],
        event_share=[0.1, 0.5],
        patience=[16, 40],
        walk=[60, 400],
        deployed_epsilon=[0.02, 0.15],
    ),
    "dqn": _SHARED
    + each_of(target_period=[32, 512], epsilon=[0.03, 0.25], event_share=[0.5], zeta=[1.6], n_step=[1], double=[True])
    + each_of(gap=[0.3, 0.7], decay=[0.1], averaging=[100.0], learning_rate=[hrl.Linear(2e-3, 2e-4)]),
    "pqn": _SHARED + each_of(trace_decay=[0.4, 0.9], epsilon=[0.03, 0.25], zeta=[1.6], epochs=[8], unroll=[8, 128]),
    "ppo": _SHARED
    + each_of(gae_lambda=[0.8, 1.0], entropy_weight=[0.005, 0.06], clip=[0.4], epochs=[8], unroll=[16, 128]),
}
# What `tune` chose. Those of the hierarchy are its defaults, whose rate falls for the sake of long runs.
CHOSEN: dict[str, dict[str, Any]] = {
    "subtask-graph": {"option_discount": 0.8, "option_period": 8, "walk": 60, "option_rate": hrl.Linear(3e-3, 3e-4)},
    "dqn": {"learning_rate": 7e-4, "bonus.weight": 1.0, "bonus.repeats": 0.5, "gap": 0.7, "decay": 0.1},
    "pqn": {"discount": 0.985, "learning_rate": 7e-4, "epochs": 8}
    | {"bonus.weight": 1.0, "bonus.repeats": 0.5, "bonus.fading": 0.3},
    "ppo": {"discount": 0.985, "bonus.repeats": 0.5, "gae_lambda": 0.8},
}


class Sighted(hrl.SubtaskGraph):
    def _seen(self, state: Any, observation: Any, spaces: Spaces) -> Any:
        return observation


class Repeating(hrl.SubtaskGraph):
    def _action(self, key: jax.Array, futile: Futile, causes: Any, walks: Any, values: Any, epsilon: Any) -> Any:
        action, futile = super()._action(key, futile, causes, walks, values, epsilon)
        return jnp.where(walks, action, epsilon_greedy(key, values, epsilon)), futile


class Uniform(hrl.SubtaskGraph):
    def _action(self, key: jax.Array, futile: Futile, causes: Any, walks: Any, values: Any, epsilon: Any) -> Any:
        return futile.choose(key, values, jnp.where(walks, 1, epsilon))


class Credulous(hrl.SubtaskGraph):
    def _priorities(self, knowledge: Any, agenda: Any, curious: jax.Array, exploring: bool) -> jax.Array:
        return super()._priorities(knowledge, agenda, curious, False)


class Aimless(hrl.SubtaskGraph):
    def _priorities(self, knowledge: Any, agenda: Any, curious: jax.Array, exploring: bool) -> jax.Array:
        return super()._priorities(knowledge, agenda, curious, exploring) * ~curious


class Patient(hrl.SubtaskGraph):
    def _patience(self, promise: jax.Array) -> jax.Array:
        return jnp.float32(jnp.inf)


class Habitual(hrl.SubtaskGraph):
    def _in_vain(self, knowledge: Any, logits: jax.Array) -> jax.Array:
        return jnp.zeros(len(logits), bool)


class Forgetful(hrl.SubtaskGraph):
    def act(self, state: Any, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        decision = super().act(state, memory, observation, key, context)
        return decision._replace(extras=decision.extras._replace(spent=0 * decision.extras.spent))


ABLATIONS: dict[str, Any] = {
    "blind options": Sighted(),
    "replay before effects": hrl.SubtaskGraph(event_share=0),
    "avoiding futile actions": Repeating(),
    "walking straight": Uniform(),
    "doubting needs": Credulous(),
    "gathering before a walk": Aimless(),
    "counting spent tools": Forgetful(),
    "spending in new places": Habitual(),
    "timeouts": Patient(),
    "advantage learning": hrl.SubtaskGraph(option_gap=0),
    "weight decay and averaging": hrl.SubtaskGraph(option_decay=0, option_averaging=1),
    "layer norm": hrl.SubtaskGraph(network=hrl.networks.MLP()),
}
