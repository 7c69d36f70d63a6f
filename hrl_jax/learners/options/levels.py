"""Option-critic's tables, for options within options to any depth (Riemer et al. 2018).

An option's number spells out its path: with n children each, option ω has the children nω to nω + n − 1.
Tables of values are over the lowest options, and a higher option is worth as much as its best.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.core.errors import InputError
from hrl_jax.core.stored import stored_as
from hrl_jax.core.tables import Entry, best, read, updated_entry, write
from hrl_jax.learners.options.targets import Arrival, termination_gradient

_MOST_OPTIONS = 1024


@stored_as(termination="stop", upper_termination="upper_stop", variants="")
class OptionTables(NamedTuple):
    """The state of an `OptionCritic`, over S states, O lowest options and A actions.

    Attributes:
        high: [S, O] what each option is worth to the root, which chooses by it.
        low: [S, O] the same under the options' own target.
        action_value: [S, O, A] of an action, with the option running on.
        preference: [S, O, A] of the intra-option softmax.
        termination: [S, O] the logit of β.
        upper_termination: [S, levels - 2, O / n] the same for the options above, from the top down; or None.
        variants: the tables that variants own, by name; or None.
    """

    high: jax.Array
    low: jax.Array
    action_value: jax.Array
    preference: jax.Array
    termination: jax.Array
    upper_termination: Any = None
    variants: Any = None

    def written(self, entries: dict[str, Entry]) -> "OptionTables":
        """With one entry replaced in each table that `entries` names, its own or a variant's."""
        tables = self._asdict() | (self.variants or {})
        tables |= zip(entries, write([tables[name] for name in entries], list(entries.values())), strict=True)
        variants = self.variants and {name: tables.pop(name) for name in self.variants}
        return OptionTables(**tables)._replace(variants=variants)

    @classmethod
    def zeros(cls, states: int, actions: int, count: int, levels: int) -> "OptionTables":
        options = count ** (levels - 1)
        per_option, per_action = (jnp.zeros((states, options, *more), jnp.float32) for more in ((), (actions,)))
        upper = jnp.zeros((states, levels - 2, options // count), jnp.float32) if levels > 2 else None
        return cls(per_option, per_option, per_action, per_action, per_option, upper)


def check(count: int, levels: int, plain: bool) -> None:
    if (options := count ** (levels - 1)) > _MOST_OPTIONS:
        raise InputError(f"{levels} levels of {count} make {options:,} lowest options; the limit is {_MOST_OPTIONS:,}")
    if levels > 2 and not plain:
        raise InputError("of the variants, only deliberation_cost is defined for more than 2 levels")


def _under(row: jax.Array, path: Sequence[Any], count: int) -> tuple[Any, jax.Array]:
    """The first lowest option under the end of a path, and the part of a row that lies under it."""
    size = len(row) // count ** len(path)
    return (path[-1] * size, lax.dynamic_slice_in_dim(row, path[-1] * size, size)) if path else (0, row)


def children(ranks: jax.Array, path: Sequence[Any], count: int) -> tuple[Any, jax.Array]:
    """The number of the first child of the end of a path, and what each child is worth."""
    return path[-1] * count if path else 0, best(_under(ranks, path, count)[1].reshape(count, -1).T)[1]


class Junction(NamedTuple):
    """A state, as the running options meet it."""

    observation: Any
    path: list[Any]  # the running option at each level
    betas: list[jax.Array]  # the chance that each ends, if all below it have
    exits: list[Any]  # the lowest option that follows if each level chooses greedily, then the running one

    @property
    def terminations(self) -> list[jax.Array]:
        """As `hierarchy` takes them: the chance that each level ends, given that no higher one does."""
        ends = self.betas[-1:]
        for beta in reversed(self.betas[:-1]):
            ends.insert(0, beta * ends[0])
        return ends[:1] + [(end - above) / (1 - above + 1e-12) for above, end in itertools.pairwise(ends)]

    def values(self, table: jax.Array) -> list[jax.Array]:
        return [read(table, self.observation, option) for option in self.exits]

    def gradients(self, values: Sequence[Any]) -> list[jax.Array]:
        """The derivative of the value of arriving with respect to each level's termination logit."""
        gradients: list[jax.Array] = []
        leave = values[0]
        for beta, stay in zip(self.betas, values[1:], strict=True):
            gradients = [gradient * beta for gradient in gradients] + [termination_gradient(beta, Arrival(leave, stay))]
            leave = beta * leave + (1 - beta) * stay
        return gradients

    def termination_steps(
        self, tables: OptionTables, values: Sequence[Any], rate: Any, when: jax.Array
    ) -> dict[str, Entry]:
        """The termination logits after a step up their gradient, at the levels where `when` holds."""
        *upper, lowest = self.gradients(values)
        entries = {
            "termination": updated_entry(
                tables.termination, (self.observation, self.path[-1]), when[-1], lambda _: rate * lowest
            )
        }
        if upper:
            running = jax.nn.one_hot(jnp.stack(self.path[:-1]), tables.upper_termination.shape[-1], dtype=jnp.float32)
            steps = rate * jnp.stack(upper)[:, None] * running
            entries["upper_termination"] = updated_entry(
                tables.upper_termination, (self.observation,), when[:-1, None], lambda _: steps
            )
        return entries


def junction(tables: OptionTables, observation: Any, option: Any, ranks: jax.Array, count: int) -> Junction:
    """`ranks` is what the levels maximise in this state, for each lowest option."""
    uppers = 0 if tables.upper_termination is None else tables.upper_termination.shape[1]
    path = [*(option // count ** (uppers - level) for level in range(uppers)), option]
    logits = [read(tables.upper_termination, observation, level, path[level]) for level in range(uppers)]
    betas = list(map(jax.nn.sigmoid, [*logits, read(tables.termination, observation, option)]))
    parts = (_under(ranks, path[:level], count) for level in range(len(path)))
    return Junction(observation, path, betas, [*(first + best(part)[0] for first, part in parts), option])
