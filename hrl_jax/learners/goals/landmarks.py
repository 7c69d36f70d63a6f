"""A graph of places that an agent has been to, with the shortest paths between them.

A place is a goal in units of the frames that a trained body takes, so that one spacing serves every environment.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_NEIGHBOURS = 12  # the most edges from a landmark
_LONGEST_EDGE = 2.2  # spacings, which joins every two landmarks whose surroundings touch
_RATE = 0.02  # of the running share of edges that are crossed


def shortest_paths(costs: jax.Array, count: Any) -> jax.Array:
    """[from, to] by Floyd and Warshall's algorithm, given the `costs` of edges among the first `count` nodes."""

    def through(node: jax.Array, paths: jax.Array) -> jax.Array:
        return jnp.minimum(paths, paths[:, node, None] + paths[node])

    return lax.fori_loop(jnp.int32(0), count, through, jnp.where(jnp.eye(len(costs), dtype=bool), 0, costs))


class Routes(NamedTuple):
    """The graph as it was when it was last planned over.

    Attributes:
        places: [landmarks, coordinates], infinite in a slot that is free.
        neighbours, costs: [landmarks, edges] where each edge leads, and its cost, which is infinite if it is none.
        paths: [from, to] the cost of the shortest path.
    """

    places: jax.Array
    neighbours: jax.Array
    costs: jax.Array
    paths: jax.Array

    def nearest(self, place: jax.Array) -> jax.Array:
        return jnp.int32(((self.places - place) ** 2).sum(1).argmin())

    def successor(self, source: jax.Array, target: jax.Array, avoided: Any = -1) -> jax.Array:
        """The next landmark on the way, other than the `avoided`; or -1 at the target, or if there is no way."""
        neighbours = self.neighbours[source]
        totals = jnp.where(neighbours == avoided, jnp.inf, self.costs[source] + self.paths[neighbours, target])
        return jnp.where((source != target) & jnp.isfinite(totals.min()), neighbours[totals.argmin()], -1)


class Hops(NamedTuple):
    """How the edges that ended in some frames went. Every field is [frames].

    Attributes:
        source, target: the landmarks.
        crossed, failed: whether the worker got there, and whether it ran out of time.
    """

    source: jax.Array
    target: jax.Array
    crossed: jax.Array
    failed: jax.Array


class Landmarks(NamedTuple):
    """What training keeps of the graph.

    Attributes:
        places: [landmarks, coordinates], infinite in a slot that is free.
        states: [landmarks, ...] one in which the body was last seen to arrive at each.
        visits: [landmarks] the frames spent nearest to each.
        failures: [from, to] the blame that each edge has, which halves whenever it is crossed.
        skill: the share of the latest edges that were crossed.
    """

    places: jax.Array
    states: jax.Array
    visits: jax.Array
    failures: jax.Array
    skill: jax.Array

    @classmethod
    def none(cls, slots: int, coordinates: int, state_size: int) -> "Landmarks":
        zeros = (jnp.zeros(shape, jnp.float32) for shape in ((slots, state_size), slots, (slots, slots), ()))
        return cls(jnp.full((slots, coordinates), jnp.inf, jnp.float32), *zeros)

    @property
    def size(self) -> jax.Array:
        return jnp.isfinite(self.places[:, 0]).sum(dtype=jnp.int32)

    def with_frames(self, places: jax.Array, states: jax.Array, valid: jax.Array, spacing: Any) -> "Landmarks":
        """With frames at these `places`. The one furthest from all landmarks becomes one, if it is `spacing` away."""
        squares = ((places[:, None] - self.places) ** 2).sum(-1)
        visits = self.visits.at[squares.argmin(1)].add(jnp.float32(valid))
        gaps = jnp.where(valid & jnp.isfinite(places).all(1), squares.min(1), -1)
        slot, frame = jnp.where(gaps.max() >= spacing**2, self.size, len(visits)), gaps.argmax()
        return self._replace(
            places=self.places.at[slot].set(places[frame], mode="drop"),
            states=self.states.at[slot].set(states[frame], mode="drop"),
            visits=visits,
        )

    def with_hops(self, hops: Hops, states: jax.Array) -> "Landmarks":
        """With `hops` that ended in these `states`. A worker that fails everywhere lays little blame on an edge."""
        edges, slots, ended = (hops.source, hops.target), len(self.visits), (hops.crossed | hops.failed).sum()
        failures = self.failures.at[edges].multiply(jnp.where(hops.crossed, 0.5, 1).astype(jnp.float32))
        share = hops.crossed.sum() / jnp.maximum(ended, 1)
        last = jnp.full(slots, -1, jnp.int32).at[hops.target].max(jnp.where(hops.crossed, jnp.arange(len(states)), -1))
        return self._replace(
            states=jnp.where(last[:, None] >= 0, states[last], self.states),
            failures=failures.at[edges].add(hops.failed * self.skill),
            skill=self.skill + (1 - (1 - _RATE) ** ended) * (share - self.skill),
        )

    def routes(self, spacing: Any, frames: Callable[[jax.Array, jax.Array], jax.Array], penalty: Any) -> Routes:
        """Plans over them.

        Args:
            spacing: the least distance between two.
            frames: from a state and an offset to the frames that the worker would take.
            penalty: an edge's cost is multiplied by 1 + this × its failures.
        """
        slots, known = len(self.visits), jnp.isfinite(self.places[:, 0])
        places, rows = jnp.where(known[:, None], self.places, 0), jnp.arange(len(known))[:, None]
        squares = ((places[:, None] - places) ** 2).sum(-1)
        apart = known[:, None] & known & ~jnp.eye(slots, dtype=bool) & (squares <= (_LONGEST_EDGE * spacing) ** 2)
        nearness, neighbours = lax.top_k(jnp.where(apart, -squares, -jnp.inf), min(_NEIGHBOURS, slots))
        learned = jax.vmap(jax.vmap(frames, (None, 0)))(self.states, places[neighbours] - places[:, None])
        # No edge is taken for shorter than it is, or paths would seek out the critic's errors.
        costs = jnp.maximum(jnp.sqrt(-nearness), learned) * (1 + penalty * self.failures[rows, neighbours])
        edges = jnp.full((slots, slots), jnp.inf, jnp.float32).at[rows, neighbours].set(costs)
        paths = jnp.where(known, shortest_paths(edges, self.size), jnp.inf)
        return Routes(self.places, neighbours, costs, paths)

    def no_routes(self) -> Routes:
        slots, edges = len(self.visits), min(_NEIGHBOURS, len(self.visits))
        costs, paths = (jnp.full((slots, size), jnp.inf, jnp.float32) for size in (edges, slots))
        return Routes(self.places, jnp.zeros((slots, edges), jnp.int32), costs, paths)
