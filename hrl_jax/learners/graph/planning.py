"""The root: from what an episode is after, down the graph, to the options that can run now."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hrl_jax.learners.graph.effects import Effects
from hrl_jax.learners.graph.inference import Graph, short_of

_LEAST_WORTH = 0.05  # as a share of the greatest: less is a reward that only coincided with the effect
_PROGRESS = 1.05  # a value that rises by less may only follow something like daylight
_AVOIDED = 0.97  # below 1, as there may be nowhere else to try
_SPENDING = 0.9  # the share of wishes; in the rest a walk can find another use for what would be spent
_POSTPONED = 0.25  # the share of counters, in a training episode


class Agenda(NamedTuple):
    """What the root keeps during an episode. Its arrays are [slots], or [rows] of the graph.

    Attributes:
        held: the counters, as last seen.
        spent: of each so far, less what the episode began with. That is there anyway, and so is no need.
        wasted: as much of that as was spent in vain, since an option timed out afterwards.
        picked: what the running option has picked up on its way.
        done: the effects that have happened.
        shelved: those whose options have timed out since the last walk, or an option's first success in the episode.
        doubts: uniform draws, for `Graph.doubted`; or 1 for a need that an option has failed without.
        wishes: uniform draws, for what to gather before the next walk.
        kind: a uniform draw, for whether the episode does other than what is thought best.
        promise: the highest value that the running options have had since the last effect, timeout or walk.
        idle: the frames since that rose.
        walk: the frames of random actions that are left.
    """

    held: jax.Array
    spent: jax.Array
    wasted: jax.Array
    picked: jax.Array
    done: jax.Array
    shelved: jax.Array
    doubts: jax.Array
    wishes: jax.Array
    kind: jax.Array
    promise: jax.Array
    idle: jax.Array
    walk: jax.Array

    @classmethod
    def blank(cls, slots: int) -> "Agenda":
        zeros, flags = jnp.zeros(slots, jnp.float32), jnp.zeros(slots + 1, bool)
        number, frames = jnp.float32(0), jnp.int32(0)
        return cls(zeros, zeros, zeros, zeros, flags, flags, zeros, zeros, number, number, frames, frames)

    def drawn(self, key: jax.Array, held: jax.Array, first: jax.Array) -> "Agenda":
        """In an episode's `first` frame, with its draws and the counters `held` at its start."""
        draws = jax.random.uniform(key, (2 * len(held) + 1,), jnp.float32)
        doubts, wishes = draws[:-1].reshape(2, -1)
        new = {"held": held, "spent": -held, "doubts": doubts, "wishes": wishes, "kind": draws[-1]}
        return self._replace(**{name: jnp.where(first, value, getattr(self, name)) for name, value in new.items()})

    def set_out(self, key: jax.Array, when: jax.Array, longest: Any) -> "Agenda":
        """`when` there is nothing to do: with a walk of up to the `longest`, and new wishes for after it."""
        draws = jax.random.uniform(key, (len(self.held) + 1,), jnp.float32)
        return self._replace(
            walk=jnp.where(when, 1 + jnp.int32(draws[-1] * longest), self.walk),
            wishes=jnp.where(when, draws[:-1], self.wishes),
            shelved=self.shelved & ~when,
        )

    def avoiding(self, key: jax.Array, actions: jax.Array, action: jax.Array, longest: int) -> tuple["Agenda", Any]:
        """Nearly always, a walk of up to the `longest` takes the place of an `action` among the `actions`, a mask."""
        draws = jax.random.uniform(key, (len(actions) + 2,), jnp.float32)
        avoids = actions[action] & (draws[-1] < _AVOIDED)
        walk = jnp.where(avoids & (self.walk == 0), 1 + jnp.int32(draws[-2] * longest), self.walk)
        return self._replace(walk=walk), jnp.where(avoids, jnp.int32((draws[:-2] * ~actions).argmax()), action)

    def after(self, effects: Effects, held: jax.Array, running: jax.Array) -> tuple["Agenda", jax.Array]:
        """Once a frame of the `running` [rows] option has left the counters at `held`. Also returns its effects."""
        happened = jnp.append(effects.happened(self.held, held), False)
        # A counter that only runs down, as food does, is no sign of progress.
        afresh = (happened & (running | jnp.append(effects.counters, False))).any() | (self.walk > 0)
        return self._replace(
            held=held,
            spent=self.spent + effects.spent(self.held, held),
            picked=self.picked + jnp.maximum(held - self.held, 0),
            done=self.done | happened,
            shelved=self.shelved & ~(happened & running & ~self.done).any(),
            promise=self.promise * ~afresh,
            idle=jnp.where(afresh, 0, self.idle + 1),
            walk=jnp.maximum(self.walk - 1, 0),
        ), happened

    def timed_out(self, failed: jax.Array, graph: Graph) -> tuple["Agenda", jax.Array]:
        """Once the option of any effect that `failed` [rows] has timed out. Also returns the needs that it lacked.

        Those are no longer doubted in this episode. If there were none, the option is shelved.
        """
        missing = (failed[:, None] & graph.lacking(self.held, self.spent - self.wasted)).any(0)
        stuck = failed & ~missing.any()
        return self._replace(
            doubts=jnp.where(missing, 1, self.doubts),
            shelved=self.shelved | stuck,
            wasted=jnp.where(stuck.any(), self.spent, self.wasted),
            promise=self.promise * ~failed.any(),
            idle=jnp.where(failed.any(), 0, self.idle),
        ), missing

    def running(self, value: jax.Array, begins: jax.Array) -> "Agenda":
        """With an option of this `value`, which perhaps `begins`. While its value rises it is on its way."""
        nearer = value > self.promise * _PROGRESS
        return self._replace(
            promise=jnp.where(nearer, value, self.promise), idle=self.idle * ~nearer, picked=self.picked * ~begins
        )


def paid_aims(graph: Graph, agenda: Agenda, with_task: jax.Array) -> jax.Array:
    """[rows] the worth of each effect that would pay now, as a share of the greatest."""
    worth = jnp.where(agenda.done, graph.worth[1], graph.worth[0]) / jnp.maximum(graph.worth.max(), 1e-30)
    worth = jnp.where(worth > _LEAST_WORTH, worth, 0)
    return jnp.append(worth[:-1], jnp.minimum(worth[-1], _LEAST_WORTH) * with_task)


def task_share(graph: Graph) -> jax.Array:
    """The worth of a reward that comes with no effect, as a share of the greatest."""
    return graph.worth[:, -1].max() / jnp.maximum(graph.worth.max(), 1e-30)


def unwanted(graph: Graph, effects: Effects) -> jax.Array:
    """[slots] the spending that pays nothing, once something else does. Nothing needs it, so no plan asks for it."""
    return effects.spends & graph.pays & (graph.worth[:, :-1].max(0) <= _LEAST_WORTH * graph.worth.max())


def wished_aims(graph: Graph, effects: Effects, agenda: Agenda) -> jax.Array:
    """[rows] a priority for what to do before a walk, so that it meets new things with a varied inventory.

    First comes one of each counter whose use is still to be found. Then come some of what takes nothing to get, and
    last a product or two, since those use up what may be scarce. Until something pays, most episodes try spending.
    """
    known, draws = graph.times[:-1] > 0, agenda.wishes
    unused, raw = ~(graph.uses > 0).any(0) & effects.counters, graph.raw
    products = (known & ~raw).sum()
    draws = jnp.where(raw, draws, jnp.where(unused, 2 * draws, draws * products))
    draws = jnp.where(effects.spends & ~graph.pays & (agenda.wishes < _SPENDING), 0, draws)
    amounts = (draws < 1).astype(jnp.float32) + (draws < 0.6) + (draws < 0.1)
    wanting = jnp.where(effects.spends, ~agenda.done[:-1] & (draws < 1), short_of(agenda.held, amounts * graph.unit))
    priorities = jnp.where(unused & short_of(agenda.held, graph.unit), 1, wanting * jnp.where(raw, 1e-2, 1e-4))
    return jnp.append(priorities * known, 0)


def runnable(aims: jax.Array, lacking: jax.Array, shelved: Any) -> jax.Array:
    """[rows] for each effect that lacks nothing, the greatest of the `aims` that it leads to; else 0.

    Args:
        aims: [rows] a priority for each effect that is wanted for its own sake.
        lacking: [rows, slots] each effect's unmet needs.
        shelved: [rows] the effects to leave alone.
    """

    def descend(pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        wanted = pair[0]
        needed = jnp.append(jnp.where(lacking, wanted[:, None], 0).max(0), 0)
        return jnp.where(shelved, 0, jnp.maximum(wanted, needed)), wanted

    aims = jnp.where(shelved, 0, aims)
    wanted, _ = lax.while_loop(lambda pair: (pair[0] > pair[1]).any(), descend, (aims, jnp.zeros_like(aims)))
    return jnp.where(lacking.any(1), 0, wanted)


def postponing(priorities: jax.Array, agenda: Agenda) -> jax.Array:
    """The most doubted counters come last, or one that is always gathered early would seem to be needed by all."""
    return priorities * jnp.append(jnp.where(agenda.doubts < _POSTPONED, 1e-3, 1), 1)
