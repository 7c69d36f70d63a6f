"""Flat baselines: tabular Q-learning, tabular actor-critic, and random actions."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax.core.settings import setting
from hrl_jax.core.tables import assign, best, read, sample, total
from hrl_jax.envs.actions import random_action
from hrl_jax.exact import Execution
from hrl_jax.learners.base import Context, Decision, Learner, Spaces, Transition, only_frame
from hrl_jax.learners.policies import boltzmann, deployed_softmax, policy_gradient, surprise
from hrl_jax.parts.optimizers import Metrics
from hrl_jax.parts.schedules import Rate, rate


class Random(Learner):
    """Acts uniformly at random, and learns nothing."""

    ignores_invalid: ClassVar[bool] = True

    def init(self, key: jax.Array, spaces: Spaces) -> tuple[()]:
        return ()

    def act(self, state: Any, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        return Decision(random_action(context.spaces.action, key))

    def update(self, state: Any, batch: Transition, key: jax.Array, context: Context) -> tuple[Any, Metrics]:
        return state, {"loss": 0.0}

    def execution(self, state: Any, spaces: Spaces) -> Execution:
        states, actions = self.table_shape(spaces)
        return Execution((jnp.full((states, actions), 1 / actions),))


class QTable(NamedTuple):
    action_value: jax.Array  # [S, A]


def _among_best(values: jax.Array) -> jax.Array:
    """Equal probabilities for the best actions, so that a table of zeros explores."""
    tied = (values == best(values)[1]).astype(jnp.float32)
    return tied / total(tied)


class QLearning(Learner):
    """Tabular Q-learning (Watkins 1989). Any float can be a `Linear`, or a function of the frames trained.

    Args:
        discount: γ.
        epsilon: the share of random actions in training. Ties are broken at random.
        critic_rate: the step towards each target.
    """

    ignores_invalid: ClassVar[bool] = True

    discount: float = setting(0.99, low=0, high=1)
    epsilon: Rate = rate(0.1, high=1)
    critic_rate: Rate = rate(0.25, high=1)

    def init(self, key: jax.Array, spaces: Spaces) -> QTable:
        return QTable(jnp.zeros(self.table_shape(spaces), jnp.float32))

    def act(self, state: QTable, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        values = read(state.action_value, observation)
        epsilon: Any = self.epsilon if context.exploring else 0.0
        return Decision(sample(key, (1 - epsilon) * _among_best(values) + epsilon / len(values)))

    def update(self, state: QTable, batch: Transition, key: jax.Array, context: Context) -> tuple[QTable, Metrics]:
        frame = only_frame(batch)
        taken = (frame.observation, frame.action)
        ahead = best(read(state.action_value, frame.next_observation))[1]
        old = read(state.action_value, *taken)
        error = jnp.where(frame.valid, frame.reward + self.discount * ~frame.terminated * ahead - old, 0)
        return assign(state, action_value=(taken, old + error * self.critic_rate)), {"loss": error**2, "value": old}

    def execution(self, state: QTable, spaces: Spaces) -> Execution:
        return Execution((jax.vmap(_among_best)(state.action_value),))


class ActorTables(NamedTuple):
    value: jax.Array  # [S]
    preference: jax.Array  # [S, A]


class ActorCritic(Learner):
    """Tabular one-step actor-critic with a softmax policy. Any float can be a `Linear`, or a function of the frames.

    Args:
        discount: γ.
        temperature: of the softmax.
        critic_rate: the step of a state's value towards its target.
        policy_rate: the step of the preferences, times the temporal-difference error.
        greedy: deploy the best action, and not a sampled one.
    """

    ignores_invalid: ClassVar[bool] = True

    discount: float = setting(0.99, low=0, high=1)
    temperature: float = setting(0.1, low=1e-6)
    critic_rate: Rate = rate(0.5, high=1)
    policy_rate: Rate = rate(0.25)
    greedy: bool = True

    def init(self, key: jax.Array, spaces: Spaces) -> ActorTables:
        shape = self.table_shape(spaces)
        return ActorTables(jnp.zeros(shape[0], jnp.float32), jnp.zeros(shape, jnp.float32))

    def act(self, state: ActorTables, memory: Any, observation: Any, key: jax.Array, context: Context) -> Decision:
        preferences = read(state.preference, observation)
        if context.exploring:
            probabilities = boltzmann(preferences, self.temperature)
        else:
            probabilities = deployed_softmax(preferences, self.temperature, self.greedy)
        return Decision(sample(key, probabilities), extras=probabilities)

    def update(
        self, state: ActorTables, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[ActorTables, Metrics]:
        frame = only_frame(batch)
        here, old = (frame.observation,), read(state.value, frame.observation)
        target = frame.reward + self.discount * ~frame.terminated * read(state.value, frame.next_observation)
        error = jnp.where(frame.valid, target - old, 0)
        preference = read(state.preference, *here) + error * self.policy_rate * policy_gradient(
            frame.extras, frame.action
        )
        state = assign(state, value=(here, old + error * self.critic_rate), preference=(here, preference))
        # A preference that is not finite shows in the loss.
        return state, {
            "loss": error**2 + 0 * total(preference),
            "value": old,
            "entropy": surprise(frame.extras, frame.action),
        }

    def execution(self, state: ActorTables, spaces: Spaces) -> Execution:
        return Execution((deployed_softmax(state.preference, self.temperature, self.greedy),))
