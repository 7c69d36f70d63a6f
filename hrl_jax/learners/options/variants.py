"""The variants of tabular option-critic. Each is a part that wraps another, and changes what it must."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csgraph

from hrl_jax import hierarchy
from hrl_jax.core.errors import InputError
from hrl_jax.core.tables import Entry, best, read, sample, total, updated_entry
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.hierarchy import Masks
from hrl_jax.learners.base import Spaces, Transition
from hrl_jax.learners.options.levels import Junction, OptionTables, junction
from hrl_jax.learners.options.targets import Arrival, arrival_value, deliberated, termination_gradient
from hrl_jax.learners.policies import boltzmann, epsilon_greedy, policy_gradient

Entries = dict[str, Entry]

_MOST_EIGENSTATES = 4096
_TIE_BREAK = 1e-3  # so that equal interests leave the choice to the values, even at an epsilon of 1


class Lesson(NamedTuple):
    """What the plain update made of a frame."""

    frame: Transition
    option: Any
    there: Junction
    advantage: jax.Array  # of the action
    masks: Masks  # in the options' target
    learning: jax.Array  # whether the options may change

    @property
    def arrival(self) -> tuple[Any, Any]:
        return self.frame.next_observation, self.option


@dataclasses.dataclass(frozen=True)
class Part:
    """Plain option-critic's answer to everything that a variant can change."""

    learner: Any

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        return tables

    def ranks(self, tables: OptionTables, observation: Any) -> jax.Array:
        """What a greedy choice among options maximises."""
        return read(tables.high, observation)

    def explore(self, key: jax.Array, tables: OptionTables, observation: Any, ranks: jax.Array) -> jax.Array:
        return epsilon_greedy(key, ranks, self.learner.epsilon)

    def chances(self, tables: OptionTables, observation: Any) -> jax.Array:
        """The probabilities of `explore`."""
        values, epsilon = read(tables.high, observation), self.learner.epsilon
        return epsilon / len(values) + (1 - epsilon) * (jnp.arange(len(values)) == best(values)[0])

    def masks(self, tables: OptionTables, masks: Masks, where: tuple[Any, Any]) -> Masks:
        return masks

    def reward(self, tables: OptionTables, frame: Transition, option: Any) -> jax.Array:
        """What an option is paid."""
        return frame.reward

    def extras(self, option: Any, tables: OptionTables, observation: Any, memory: Any, masks: Masks) -> Any:
        """What `update` gets from `act`, with the running option first."""
        return option

    def revise(self, entries: Entries, tables: OptionTables, lesson: Lesson) -> Entries:
        """The entries to write, given those of the plain update."""
        return entries


@dataclasses.dataclass(frozen=True)
class Variant:
    """Answers as `inner` does, except where a subclass says otherwise."""

    inner: Any
    strength: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class Eigenoptions(Variant):
    """Liu et al. (2017): each option is also paid for climbing an eigenvector of the map's Laplacian."""

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        (states, options), env = tables.high.shape, spaces.env
        if not OptionalParts.of(env).model or not (least := (options + 3) // 2) <= states <= _MOST_EIGENSTATES:
            raise InputError(
                f"eigenoptions need a finite model with {(options + 3) // 2} to {_MOST_EIGENSTATES:,} states"
            )
        with jax.ensure_compile_time_eval():
            successor = np.asarray(env.model(env.default_params).successor)
        joined = np.zeros((states, states))
        np.put_along_axis(joined, successor, 1, axis=1)
        smoothest = np.linalg.eigh(csgraph.laplacian(np.maximum(joined, joined.T)))[1][:, 1:least]
        smoothest *= np.where(smoothest[0] < 0, -1, 1)  # or the machine's LAPACK would choose the signs
        signed = np.stack([smoothest, -smoothest], -1).reshape(states, -1)[:, :options]
        return self.inner.extend(tables, spaces)._replace(eigenvector=jnp.float32(signed))

    def reward(self, tables: OptionTables, frame: Transition, option: Any) -> jax.Array:
        before, after = (read(tables.eigenvector, s, option) for s in (frame.observation, frame.next_observation))
        return self.strength * (after - before) + (1 - self.strength) * frame.reward


class Interest(Variant):
    """Khetarpal et al. (2020): the choice among options is weighted by each one's interest in the state."""

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        return self.inner.extend(tables, spaces)._replace(interest=jnp.zeros_like(tables.high))

    def _interests(self, tables: OptionTables, observation: Any) -> jax.Array:
        return jax.nn.sigmoid(read(tables.interest, observation))

    def chances(self, tables: OptionTables, observation: Any) -> jax.Array:
        weights = self.inner.chances(tables, observation) * self._interests(tables, observation)
        return weights / total(weights)

    def ranks(self, tables: OptionTables, observation: Any) -> jax.Array:
        values = read(tables.high, observation)
        return self.chances(tables, observation) * (1 + _TIE_BREAK * (jnp.arange(len(values)) == best(values)[0]))

    def explore(self, key: jax.Array, tables: OptionTables, observation: Any, ranks: jax.Array) -> jax.Array:
        # In this order, equal interests make the very draw that plain option-critic does.
        interests, epsilon = self._interests(tables, observation), self.learner.epsilon
        greedy = best(read(tables.high, observation))[0]
        weights = jnp.append(epsilon / len(ranks) * interests, (1 - epsilon) * read(interests, greedy))
        drawn = sample(key, weights / total(weights))
        return jnp.where(drawn == len(ranks), greedy, drawn)

    def gradient(self, tables: OptionTables, observation: Any) -> jax.Array:
        """The derivative of the value of choosing, Σ π_I(o) V_hi(o), with respect to each interest's logit."""
        chances, values = self.chances(tables, observation), read(tables.high, observation)
        return chances * (1 - self._interests(tables, observation)) * (values - total(chances * values))

    def revise(self, entries: Entries, tables: OptionTables, lesson: Lesson) -> Entries:
        frame = lesson.frame
        step = self.strength * lesson.there.betas[0] * self.gradient(tables, frame.next_observation)
        interest = updated_entry(
            tables.interest, (frame.next_observation,), frame.valid & ~frame.terminated, lambda _: step
        )
        return self.inner.revise(entries, tables, lesson) | {"interest": interest}


class TerminationCritic(Variant):
    """Harutyunyan et al. (2019): terminations descend the entropy of the state in which their option ends.

    The gradient needs the model P(f | x) only as the expectation of log P(f), which is learned like a value.
    """

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        ones, states = jnp.ones_like(tables.high), len(tables.high)
        counted = {"endings": ones, "all_endings": states * ones[0], "outlook": -jnp.log(states) * ones}
        return self.inner.extend(tables, spaces)._replace(**counted)

    def revise(self, entries: Entries, tables: OptionTables, lesson: Lesson) -> Entries:
        frame, arrival, learning = lesson.frame, lesson.arrival, lesson.learning
        entries, beta = (
            self.inner.revise(entries, tables, lesson),
            jnp.where(frame.terminated, 1, lesson.there.betas[0]),
        )
        share = read(tables.endings, *arrival) / read(tables.all_endings, lesson.option)
        values = Arrival(jnp.log(share), read(tables.outlook, *arrival))
        target, rate = hierarchy.continuation([beta], values), self.learner.critic_rate
        return entries | {
            "stop": (arrival, entries["stop"][1] + learning * self.strength * termination_gradient(beta, values)),
            "endings": updated_entry(tables.endings, arrival, learning, lambda _: beta),
            "all_endings": updated_entry(tables.all_endings, (lesson.option,), learning, lambda _: beta),
            "outlook": updated_entry(
                tables.outlook, (frame.observation, lesson.option), learning, lambda old: rate * (target - old)
            ),
        }


class LearnedInterrupt(Variant):
    """P1's footnote 9: the termination gradient of the root's critic trains β̂, which guided modes then use."""

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        return self.inner.extend(tables, spaces)._replace(interrupt=jnp.zeros_like(tables.high))

    def masks(self, tables: OptionTables, masks: Masks, where: tuple[Any, Any]) -> Masks:
        if masks.guided is None:
            return masks
        return Masks(jnp.maximum(masks.always, masks.guided * jax.nn.sigmoid(read(tables.interrupt, *where))))

    def revise(self, entries: Entries, tables: OptionTables, lesson: Lesson) -> Entries:
        values, frame = Arrival(*lesson.there.values(tables.high)), lesson.frame
        interrupt = updated_entry(
            tables.interrupt,
            lesson.arrival,
            frame.valid & ~frame.terminated,
            lambda old: self.strength * termination_gradient(jax.nn.sigmoid(old), values),
        )
        return self.inner.revise(entries, tables, lesson) | {"interrupt": interrupt}


class MultiOption(Variant):
    """Klissarov and Precup (2021): every option's policy learns from a frame, by its chance of having run in it."""

    def _junction(self, tables: OptionTables, observation: Any, option: Any) -> Junction:
        return junction(tables, observation, option, self.ranks(tables, observation), self.learner.num_options)

    def extras(self, option: Any, tables: OptionTables, observation: Any, memory: Any, masks: Masks) -> Any:
        here = self._junction(tables, observation, *memory.choices)
        (fires,) = hierarchy.interrupts(masks, here.betas, here.values(tables.high))
        fires, stayed = jnp.where(memory.elapsed[0] == 0, 1, fires), jnp.arange(tables.high.shape[1]) == here.path[0]
        return option, fires * self.chances(tables, observation) + (1 - fires) * stayed

    def revise(self, entries: Entries, tables: OptionTables, lesson: Lesson) -> Entries:
        frame, learner, options = lesson.frame, self.learner, jnp.arange(tables.high.shape[1])

        def learned(option: jax.Array, preferences: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            there = self._junction(tables, frame.next_observation, option)
            ahead = arrival_value(
                lesson.masks, there.betas, deliberated(there.values(tables.low), learner.deliberation_cost)
            )
            target = self.reward(tables, frame, option) + learner.discount * ~frame.terminated * ahead
            policy, error = (
                boltzmann(preferences, learner.temperature),
                target - read(tables.low, frame.observation, option),
            )
            return read(policy, frame.action), error, policy_gradient(policy, frame.action)

        taken, errors, gradients = jax.vmap(learned)(options, read(tables.preference, frame.observation))
        ran = options == lesson.option
        weights = (self.strength * frame.extras[1] + (1 - self.strength) * ran) * taken / read(taken, lesson.option)
        steps = (learner.policy_rate * weights * jnp.where(ran, lesson.advantage, errors))[:, None] * gradients
        preference = updated_entry(tables.preference, (frame.observation,), lesson.learning, lambda _: steps)
        return self.inner.revise(entries, tables, lesson) | {"preference": preference}


# From the innermost out: a part sees the changes of those before it.
_VARIANTS = {
    "eigen_weight": Eigenoptions,
    "interest_rate": Interest,
    "ending_rate": TerminationCritic,
    "interrupt_rate": LearnedInterrupt,
    "sharing": MultiOption,
}


def assemble(learner: Any) -> Any:
    """The plain rules, wrapped in each variant whose setting is given."""
    rules: Any = Part(learner)
    for name, variant in _VARIANTS.items():
        if getattr(learner, name) is not None:
            rules = variant(rules, getattr(learner, name))
    return rules
