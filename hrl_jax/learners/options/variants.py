"""The variants of tabular option-critic. Each owns its tables, and revises what the plain rules would have done."""

import dataclasses
import functools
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


class UpdateInfo(NamedTuple):
    """What the plain update made of a frame."""

    frame: Transition
    option: Any
    there: Junction
    advantage: jax.Array  # of the action
    masks: Masks  # in the options' target
    learning: jax.Array  # whether the options may change
    choosing: jax.Array  # whether the root's choice in the next state may

    @property
    def arrival(self) -> tuple[Any, Any]:
        return self.frame.next_observation, self.option


@dataclasses.dataclass(frozen=True)
class Rules:
    """All that a variant can change: plain option-critic's answer, as each of the learner's variants revises it."""

    learner: Any

    @property
    def variants(self) -> list["Variant"]:
        strengths = {name: getattr(self.learner, name) for name in _VARIANTS}
        return [_VARIANTS[name](self, strength) for name, strength in strengths.items() if strength is not None]

    def _revised(self, rule: str, plain: Any, *arguments: Any) -> Any:
        return functools.reduce(lambda value, each: getattr(each, rule)(value, *arguments), self.variants, plain)

    def extend(self, tables: OptionTables, spaces: Spaces) -> OptionTables:
        owned = {name: table for each in self.variants for name, table in each.tables(tables, spaces).items()}
        return tables._replace(variants=owned or None)

    def ranks(self, tables: OptionTables, observation: Any) -> jax.Array:
        """What a greedy choice among options maximises."""
        return self._revised("ranks", read(tables.high, observation), tables, observation)

    def explore(self, key: jax.Array, tables: OptionTables, observation: Any, ranks: jax.Array) -> jax.Array:
        return self._revised("explore", epsilon_greedy(key, ranks, self.learner.epsilon), key, tables, observation)

    def chances(self, tables: OptionTables, observation: Any) -> jax.Array:
        """The probabilities of `explore`."""
        values, epsilon = read(tables.high, observation), self.learner.epsilon
        plain = epsilon / len(values) + (1 - epsilon) * (jnp.arange(len(values)) == best(values)[0])
        return self._revised("chances", plain, tables, observation)

    def masks(self, tables: OptionTables, masks: Masks, where: tuple[Any, Any]) -> Masks:
        return self._revised("masks", masks, tables, where)

    def reward(self, tables: OptionTables, frame: Transition, option: Any) -> jax.Array:
        """What an option is paid."""
        return self._revised("reward", frame.reward, tables, frame, option)

    def extras(self, option: Any, tables: OptionTables, observation: Any, memory: Any, masks: Masks) -> Any:
        """What `update` gets from `act`, with the running option first."""
        return self._revised("extras", option, tables, observation, memory, masks)

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        """The entries to write, given those of the plain update."""
        return self._revised("entries", entries, tables, info)


@dataclasses.dataclass(frozen=True)
class Variant:
    """Each method but `tables` takes the answer so far to the rule of its name, and by default returns it."""

    rules: Rules
    strength: Any

    def tables(self, plain: OptionTables, spaces: Spaces) -> dict[str, jax.Array]:
        """Those that it owns, by their stored names."""
        return {}

    def ranks(self, ranks: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        return ranks

    def explore(self, option: jax.Array, key: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        return option

    def chances(self, chances: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        return chances

    def masks(self, masks: Masks, tables: OptionTables, where: tuple[Any, Any]) -> Masks:
        return masks

    def reward(self, reward: jax.Array, tables: OptionTables, frame: Transition, option: Any) -> jax.Array:
        return reward

    def extras(self, extras: Any, tables: OptionTables, observation: Any, memory: Any, masks: Masks) -> Any:
        return extras

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        return entries


class Eigenoptions(Variant):
    """Liu et al. (2017): each option is also paid for climbing an eigenvector of the map's Laplacian."""

    def tables(self, plain: OptionTables, spaces: Spaces) -> dict[str, jax.Array]:
        (states, options), env = plain.high.shape, spaces.env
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
        return {"eigenvector": jnp.float32(np.stack([smoothest, -smoothest], -1).reshape(states, -1)[:, :options])}

    def reward(self, reward: jax.Array, tables: OptionTables, frame: Transition, option: Any) -> jax.Array:
        before, after = (
            read(tables.variants["eigenvector"], state, option) for state in (frame.observation, frame.next_observation)
        )
        return self.strength * (after - before) + (1 - self.strength) * reward


class Interest(Variant):
    """Khetarpal et al. (2020): the choice among options is weighted by each one's interest in the state."""

    def tables(self, plain: OptionTables, spaces: Spaces) -> dict[str, jax.Array]:
        return {"interest": jnp.zeros_like(plain.high)}  # its logit

    def _interests(self, tables: OptionTables, observation: Any) -> jax.Array:
        return jax.nn.sigmoid(read(tables.variants["interest"], observation))

    def chances(self, chances: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        weights = chances * self._interests(tables, observation)
        return weights / total(weights)

    def ranks(self, ranks: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        return self.rules.chances(tables, observation) * (1 + _TIE_BREAK * (jnp.arange(len(ranks)) == best(ranks)[0]))

    def explore(self, option: jax.Array, key: jax.Array, tables: OptionTables, observation: Any) -> jax.Array:
        # In this order, equal interests make the very draw that plain option-critic does.
        interests, epsilon = self._interests(tables, observation), self.rules.learner.epsilon
        greedy = best(read(tables.high, observation))[0]
        weights = jnp.append(epsilon / len(interests) * interests, (1 - epsilon) * read(interests, greedy))
        drawn = sample(key, weights / total(weights))
        return jnp.where(drawn == len(interests), greedy, drawn)

    def gradient(self, tables: OptionTables, observation: Any) -> jax.Array:
        """The derivative of the value of choosing, Σ π_I(o) V_hi(o), with respect to each interest's logit."""
        chances, values = self.rules.chances(tables, observation), read(tables.high, observation)
        return chances * (1 - self._interests(tables, observation)) * (values - total(chances * values))

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        there = info.frame.next_observation
        step = self.strength * info.there.betas[0] * self.gradient(tables, there)
        return entries | {
            "interest": updated_entry(tables.variants["interest"], (there,), info.choosing, lambda _: step)
        }


class TerminationCritic(Variant):
    """Harutyunyan et al. (2019): terminations descend the entropy of the state in which their option ends.

    The gradient needs the model P(f | x) only as the expectation of log P(f), which is learned like a value.
    """

    def tables(self, plain: OptionTables, spaces: Spaces) -> dict[str, jax.Array]:
        ones, states = jnp.ones_like(plain.high), len(plain.high)
        return {
            "endings": ones,  # [S, O] the expected number so far, from a start of 1
            "all_endings": states * ones[0],  # [O]
            "outlook": -jnp.log(states) * ones,  # [S, O] the expected log share of the state in which it will end
        }

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        frame, arrival, learning, own = info.frame, info.arrival, info.learning, tables.variants
        beta = jnp.where(frame.terminated, 1, info.there.betas[0])
        share = read(own["endings"], *arrival) / read(own["all_endings"], info.option)
        values = Arrival(jnp.log(share), read(own["outlook"], *arrival))
        target, rate = hierarchy.continuation([beta], values), self.rules.learner.critic_rate
        step = learning * self.strength * termination_gradient(beta, values)
        return entries | {
            "termination": (arrival, entries["termination"][1] + step),
            "endings": updated_entry(own["endings"], arrival, learning, lambda _: beta),
            "all_endings": updated_entry(own["all_endings"], (info.option,), learning, lambda _: beta),
            "outlook": updated_entry(
                own["outlook"], (frame.observation, info.option), learning, lambda old: rate * (target - old)
            ),
        }


class LearnedInterrupt(Variant):
    """P1's footnote 9: the termination gradient of the root's critic trains β̂, which guided modes then use."""

    def tables(self, plain: OptionTables, spaces: Spaces) -> dict[str, jax.Array]:
        return {"interrupt": jnp.zeros_like(plain.high)}  # its logit

    def masks(self, masks: Masks, tables: OptionTables, where: tuple[Any, Any]) -> Masks:
        if masks.guided is None:
            return masks
        fires = jax.nn.sigmoid(read(tables.variants["interrupt"], *where))
        return Masks(jnp.maximum(masks.always, masks.guided * fires))

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        values = Arrival(*info.there.values(tables.high))
        interrupt = updated_entry(
            tables.variants["interrupt"],
            info.arrival,
            info.choosing,
            lambda old: self.strength * termination_gradient(jax.nn.sigmoid(old), values),
        )
        return entries | {"interrupt": interrupt}


class MultiOption(Variant):
    """Klissarov and Precup (2021): every option's policy learns from a frame, by its chance of having run in it."""

    def _junction(self, tables: OptionTables, observation: Any, option: Any) -> Junction:
        ranks = self.rules.ranks(tables, observation)
        return junction(tables, observation, option, ranks, self.rules.learner.num_options)

    def extras(self, extras: Any, tables: OptionTables, observation: Any, memory: Any, masks: Masks) -> Any:
        here = self._junction(tables, observation, *memory.choices)
        (fires,) = hierarchy.interrupts(masks, here.betas, here.values(tables.high))
        fires, stayed = jnp.where(memory.elapsed[0] == 0, 1, fires), jnp.arange(tables.high.shape[1]) == here.path[0]
        return extras, fires * self.rules.chances(tables, observation) + (1 - fires) * stayed

    def entries(self, entries: Entries, tables: OptionTables, info: UpdateInfo) -> Entries:
        frame, learner, options = info.frame, self.rules.learner, jnp.arange(tables.high.shape[1])

        def learned(option: jax.Array, preferences: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            there = self._junction(tables, frame.next_observation, option)
            values = deliberated(there.values(tables.low), learner.deliberation_cost)
            ahead = arrival_value(info.masks, there.betas, values)
            target = self.rules.reward(tables, frame, option) + learner.discount * ~frame.terminated * ahead
            policy = boltzmann(preferences, learner.temperature)
            error = target - read(tables.low, frame.observation, option)
            return read(policy, frame.action), error, policy_gradient(policy, frame.action)

        taken, errors, gradients = jax.vmap(learned)(options, read(tables.preference, frame.observation))
        ran = options == info.option
        weights = (self.strength * frame.extras[1] + (1 - self.strength) * ran) * taken / read(taken, info.option)
        steps = (learner.policy_rate * weights * jnp.where(ran, info.advantage, errors))[:, None] * gradients
        preference = updated_entry(tables.preference, (frame.observation,), info.learning, lambda _: steps)
        return entries | {"preference": preference}


# By the setting that turns each on. One sees the changes of those before it.
_VARIANTS: dict[str, type[Variant]] = {
    "eigen_weight": Eigenoptions,
    "interest_rate": Interest,
    "ending_rate": TerminationCritic,
    "interrupt_rate": LearnedInterrupt,
    "sharing": MultiOption,
}
