"""Hierarchical actor-critic (Levy et al. 2019), and this library's extension of PSIF to it.

Each level is a DDPG that learns from `hindsight`. Above the lowest, a second actor learns how to correct the
first when the level chooses again in every frame. It stays at zero unless a framework's target is ME.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from hrl_jax import hierarchy
from hrl_jax.backend.skipping import only_if
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import split
from hrl_jax.core.settings import added, setting
from hrl_jax.learners.actor_critic import Batch, Pair, TD3Update, descend
from hrl_jax.learners.base import MAX_BATCH, Context, Decision, Spaces, Transition
from hrl_jax.learners.deep import DeepLearner
from hrl_jax.learners.goals import hindsight
from hrl_jax.learners.goals.hindsight import Frame, History, Relabelled
from hrl_jax.learners.goals.level import Level, goal_env
from hrl_jax.parts.arrays import prefixed
from hrl_jax.parts.models import map_heads
from hrl_jax.parts.networks import as_widths
from hrl_jax.parts.optimizers import Metrics, TrainState, transformation
from hrl_jax.parts.schedules import Rate, rate

_FEWEST_ATTEMPTS = 10
_METRICS = ("value_loss", "grad_norm", "value", "actor_grad_norm")  # of a step, in order


class HACState(NamedTuple):
    levels: tuple[Pair, ...]  # from the top down
    corrections: tuple[Pair, ...]  # of all but the lowest
    history: Any = None  # [num_envs]


class Subgoal(NamedTuple):
    target: jax.Array
    tested: jax.Array  # the levels below act without noise, and a miss is penalised


class HACMemory(NamedTuple):
    running: hierarchy.Running
    attempts: tuple[jax.Array, ...]  # for each subgoal, the commands given for it, the running one included
    begun: jax.Array


def _batch(level: Level, relabelled: Relabelled) -> Batch:
    view, next_view = (level.view(state, relabelled.goal) for state in (relabelled.state, relabelled.next_state))
    unit = level.unit(relabelled.state, relabelled.command)
    return Batch(view, unit, next_view, relabelled.reward, relabelled.done, relabelled.valid)


def _measured(pair: Pair, fit: Metrics, gain: Metrics) -> tuple[Pair, jax.Array]:
    return pair, jnp.stack([fit["loss"], fit["grad_norm"], -gain["loss"], gain["grad_norm"]])


class HAC(DeepLearner):
    """Hierarchical actor-critic (Levy et al. 2019), for a `GoalEnv`. With one level it is DDPG with hindsight goals.

    Any float can be a `Linear`, or a function of the frames trained.

    Args:
        levels: how many decide, the one that acts included.
        attempts: H, the commands that a level may give for one goal. By default, enough to span an episode.
        hidden: the layers of every actor and critic: short for `network=MLP(hidden=...)`.
        network: an `MLP`, or a flax module from a vector to a vector. It gets the environment's `view` of a state and
            a goal, which is scaled already, and in a critic the command after that.
        optimizer: a function from the learning rate to an optax transformation. Adam by default.
        relative: show goals, and give subgoals, as offsets from the state.
        discount: γ for each command, however long it lasts.
        learning_rate: the optimiser's.
        action_noise, subgoal_noise: the deviation of the exploration noise, as a share of half the range.
        action_cost: if given, the lowest actor pays this times the mean square of its action, in the same unit.
        epsilon: the share of uniform commands.
        test_rate: the share of subgoals that are followed without noise, and penalised if they are missed.
        hindsight_goals: the copies of each transition with a goal that was achieved.
        lookahead: the discount, for each frame, of the critic of a correction for Markov execution.
        correction_cost: the weight on the square of such a correction.
        num_envs, unroll: the environments, and the frames of each, between updates.
        capacity: the frames that replay holds.
        batch_size, gradient_steps: the transitions in a gradient step, and each level's steps in an update.
        learning_starts: the frames before the first step.
    """

    freezes_root: ClassVar[bool] = True
    uses_reward: ClassVar[bool] = False

    levels: int = setting(2, low=1, high=8)
    attempts: int | None = setting(None, low=1, high=2**24)
    hidden: tuple[int, ...] = setting((64, 64, 64), convert=as_widths)
    relative: bool = True
    discount: float = setting(0.98, low=0, high=1)
    learning_rate: Rate = rate(1e-3)
    action_noise: Rate = rate(0.1)
    subgoal_noise: Rate = rate(0.05)
    action_cost: float | None = added(setting(None, low=0, traced=True))
    epsilon: Rate = rate(0.2, high=1)
    test_rate: Rate = rate(0.3, high=1)
    hindsight_goals: int = setting(2, low=0, high=1000, traced=True)
    lookahead: float = setting(0.9, low=0, high=1)
    correction_cost: float = setting(1.0, low=0)
    num_envs: int = setting(16, low=1, high=MAX_BATCH)
    unroll: int = setting(16, low=1, high=MAX_BATCH)
    capacity: int = setting(250_000, low=1, high=100_000_000)
    batch_size: int = setting(256, low=1, high=MAX_BATCH)
    gradient_steps: int = setting(24, low=1, high=10_000)
    learning_starts: int = setting(10_000, low=0, traced=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < (least := 2 * self.num_envs * (self.unroll + 1)):
            raise InputError(f"capacity must hold two batches of frames; the nearest valid value is {least}")

    @property
    def depth(self) -> int:  # type: ignore[override]
        return self.levels

    def _levels(self, spaces: Spaces) -> list[Level]:
        """The levels, from the top down."""
        env = goal_env(self.label(), spaces)
        attempts = self.attempts or max(math.ceil(env.max_steps ** (1 / self.levels) - 1e-9), _FEWEST_ATTEMPTS)
        asked = [env.goals, *[env.subgoals] * (self.levels - 1), spaces.action]
        frames = [min(attempts**below, env.max_steps) for below in reversed(range(self.levels))]
        return [
            Level(env, goals, commands, attempts, lasting, self.torso, self.relative)
            for goals, commands, lasting in zip(asked, asked[1:], frames, strict=False)
        ]

    def _steps(self) -> optax.GradientTransformation:
        return transformation(self.optimizer, optax.adam, self.learning_rate)

    def init(self, key: jax.Array, spaces: Spaces) -> HACState:
        levels, keys = self._levels(spaces), split(key, 2 * self.levels)
        networks = [level.create(key) for level, key in zip(levels + levels[:-1], keys, strict=False)]
        networks[self.levels :] = [
            (map_heads(jnp.zeros_like, actor), critic) for actor, critic in networks[self.levels :]
        ]
        pairs = tuple(Pair(*(TrainState.start(params, self._steps()) for params in both)) for both in networks)
        state, commands = spaces.example["state"], (jnp.zeros(level.size, jnp.float32) for level in levels)
        example = Frame(state, state, (spaces.example["goal"], *commands), jnp.zeros(self.levels, bool))
        empty = History.empty(example, self.capacity // self.num_envs)
        history = jax.tree.map(lambda leaf: lax.broadcast(leaf, (self.num_envs,)), empty)
        return HACState(pairs[: self.levels], pairs[self.levels :], history)

    def deployed(self, state: HACState) -> HACState:
        return HACState(*(tuple(pair.deployed() for pair in pairs) for pairs in (state.levels, state.corrections)))

    def with_options(self, state: HACState, agent: HACState) -> HACState:
        if self.levels == 1:
            return super().with_options(state, agent)
        whole = self.starting_from(state, agent)
        return HACState(
            state.levels[:1] + whole.levels[1:], state.corrections[:1] + whole.corrections[1:], state.history
        )

    def init_memory(self, spaces: Spaces) -> HACMemory:
        subgoals = [Subgoal(jnp.zeros(each.size, jnp.float32), jnp.bool_(False)) for each in self._levels(spaces)[:-1]]
        return HACMemory(hierarchy.start(*subgoals), tuple(jnp.int32(0) for _ in subgoals), jnp.bool_(False))

    def subtask(self, memory: HACMemory) -> Any:
        return memory.running.choices[-1].target if self.levels > 1 else jnp.int32(0)

    def _explore(self, key: jax.Array, unit: jax.Array, noise: Any) -> jax.Array:
        coin_key, uniform_key, noise_key = split(key, 3)
        noisy = jnp.clip(unit + noise * jax.random.normal(noise_key, unit.shape, jnp.float32), -1, 1)
        uniform = jax.random.uniform(uniform_key, unit.shape, jnp.float32, -1, 1)
        return jnp.where(jax.random.uniform(coin_key, dtype=jnp.float32) < self.epsilon, uniform, noisy)

    def act(self, state: HACState, memory: HACMemory, observation: Any, key: jax.Array, context: Context) -> Decision:
        levels, here, masks = self._levels(context.spaces), observation["state"], context.masks.always
        before, lowest = memory.running.choices, self.levels - 1

        # A subgoal ends when it is reached, or when the last command that may be given for it does.
        ends, missed = [jnp.bool_(True)], [jnp.bool_(False)]
        for level, subgoal, attempts in reversed(list(zip(levels[1:], before, memory.attempts, strict=True))):
            reached, spent = level.goals.reached(here, subgoal.target), ends[0] & (attempts >= level.attempts)
            ends, missed = [reached | spent, *ends], [subgoal.tested & spent & ~reached, *missed]

        def choose(key: jax.Array, number: int, above: hierarchy.Running) -> Any:
            level, (goal, tested) = levels[number], (Subgoal(observation["goal"], jnp.bool_(False)), *above.choices)[-1]
            view, (explore_key, test_key) = level.view(here, goal), split(key)
            preference = level.preference(state.levels[number].actor.params, view)
            if number < lowest:
                preference += masks[number] * level.preference(state.corrections[number].actor.params, view)
            unit = jnp.tanh(preference)
            if context.exploring:
                noise = self.subgoal_noise if number < lowest else self.action_noise
                quiet = tested | (context.frozen[number - 1] if number else False)
                unit = jnp.where(quiet, unit, self._explore(explore_key, unit, noise))
                tested |= jax.random.uniform(test_key, dtype=jnp.float32) < self.test_rate
            command = level.command(here, unit)
            return Subgoal(command, tested & (masks[number] == 0)) if number < lowest else command

        step = hierarchy.step(key, memory.running, context.masks, [jnp.float32(end) for end in ends[:-1]], choose)
        # Interrupts use up no attempts, or ME would spend them all in H frames.
        attempts = tuple(
            jnp.where(step.authority <= number, 1, used + ended)
            for number, (used, ended) in enumerate(zip(memory.attempts, ends[1:], strict=True))
        )
        commands = (observation["goal"], *(subgoal.target for subgoal in step.running.choices), step.action)
        extras = (commands, jnp.stack(missed), jnp.append(~memory.begun, step.authority <= np.arange(self.levels)))
        tallies = {"switches": step.switched} if self.levels > 1 else {}
        return Decision(step.action, HACMemory(step.running, attempts, jnp.bool_(True)), extras, tallies)

    def _ddpg(self, level: Level) -> TD3Update:
        """Its targets lie between -H and 0. A timeout is never an end."""
        return TD3Update(
            level.policy,
            lambda critic, view, unit: [level.value(critic, view, unit)],
            self._steps(),
            self.discount,
            (-level.attempts, 0),
            None if level.subgoals else self.action_cost,
        )

    def _value(self, level: Level, pair: Pair, view: jax.Array) -> jax.Array:
        return level.value(pair.critic.params, view, level.policy(pair.actor.params, view))

    def _ddpg_step(self, level: Level, pair: Pair, batch: Batch) -> tuple[Pair, jax.Array]:
        """With targets from the online networks."""
        update = self._ddpg(level)
        return _measured(*update.step(pair, batch, update.target(pair.params, batch)))

    def _correction_step(self, level: Level, base: Pair, pair: Pair, batch: Batch) -> tuple[Pair, jax.Array]:
        """The critic learns the frames that one frame gains, by the base critic's estimate, and those that follow."""
        # That estimate's errors grow with the length of a command, and with three levels would swamp the cost.
        price = self.correction_cost * max(level.frames / level.attempts, 1) ** 2

        def corrected(correction: jax.Array, view: jax.Array) -> jax.Array:
            return jnp.tanh(level.preference(base.actor.params, view) + correction)

        def cost(actor: Any, critic: Any) -> tuple[jax.Array, Metrics]:
            correction = level.preference(actor, batch.view)
            gain = level.score(critic, batch.view, corrected(correction, batch.view))
            return price * (correction**2).sum(-1) - gain, {}

        here, there = (level.frames * self._value(level, base, view) for view in (batch.view, batch.next_view))
        following = corrected(level.preference(pair.actor.params, batch.next_view), batch.next_view)
        ahead = there + self.lookahead * level.score(pair.critic.params, batch.next_view, following)
        target = batch.reward + ~batch.done * ahead - here
        return _measured(
            *descend(pair, self._steps(), batch, lambda new: [level.score(new, batch.view, batch.unit)], target, cost)
        )

    def _train(
        self, level: Level, pair: Pair, step: Any, sample: Any, history: History, key: jax.Array, when: jax.Array
    ) -> tuple[Pair, Metrics]:
        """`gradient_steps` of `step(pair, batch)`. Every environment gives an equal share of each batch."""

        def train() -> tuple[Pair, jax.Array]:
            size = self.gradient_steps * self.batch_size
            keys = jax.random.split(key, (math.ceil(size / self.num_envs), self.num_envs))
            draw = jax.vmap(lambda key, history: _batch(level, sample(key, history)))
            batches = jax.tree.map(
                lambda leaf: lax.collapse(leaf, 0, 2)[:size].reshape(-1, self.batch_size, *leaf.shape[2:]),
                jax.vmap(draw, (0, None))(keys, history),
            )
            trained, metrics = lax.scan(step, pair, batches)
            return trained, metrics.mean(0)

        trained, metrics = only_if(when, train, lambda: (pair, jnp.zeros(len(_METRICS), jnp.float32)))
        return trained, dict(zip(_METRICS, metrics, strict=True))

    def update(self, state: HACState, batch: Transition, key: jax.Array, context: Context) -> tuple[HACState, Metrics]:
        commands, missed, new = batch.extras
        frames = Frame(batch.observation["state"], batch.next_observation["state"], commands, missed)
        history = jax.vmap(History.add, (0, 1, 1, 1))(state.history, frames, new, batch.valid)
        learning = batch.valid.any() & (history.frames.added.sum() > self.learning_starts)
        frozen = jnp.append(jnp.logical_not(context.root_learns), context.frozen)
        # A level that is frozen and called in every frame ends its parent's semi-Markov data.
        restless = jnp.append(context.frozen & (context.masks.always == 1), False)
        pairs, corrections, keys, metrics = [], [], split(key, 2 * self.levels), Metrics()
        for number, level in enumerate(self._levels(context.spaces)):
            draw_transition = functools.partial(
                hindsight.sample_command,
                level=number,
                spaces=(level.goals, level.subgoals),
                hindsight_goals=self.hindsight_goals,
                penalty=level.attempts,
            )
            when = learning & ~frozen[number] & ~restless[number]
            step = functools.partial(self._ddpg_step, level)
            pair, own = self._train(level, state.levels[number], step, draw_transition, history, keys.pop(), when)
            pairs.append(pair)
            metrics |= prefixed(f"level_{number}", own)
            if level.subgoals:
                draw_transition = functools.partial(
                    hindsight.sample_frame, level=number, goals=level.goals, hindsight_goals=self.hindsight_goals
                )
                when = learning & ~frozen[number] & (context.targets[number].always[number] > 0)
                step = functools.partial(self._correction_step, level, pair)
                pair, own = self._train(
                    level, state.corrections[number], step, draw_transition, history, keys.pop(), when
                )
                corrections.append(pair)
                metrics[f"correction_{number}_value_loss"] = own["value_loss"]
        loss = sum(value for name, value in metrics.items() if name.endswith("value_loss"))
        return HACState(tuple(pairs), tuple(corrections), history), metrics | {"loss": loss}
