"""Pictures of a robot's arena from above, and of the graph that a `GraphPlanner` has made of it."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hrl_jax.analysis.plots.figures import PALETTE, panels
from hrl_jax.analysis.plots.maps import WALL
from hrl_jax.core.errors import InputError
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.learners import GraphPlanner
from hrl_jax.training.agent import Agent

_DEAR = 0.5  # failures, from which an edge is drawn as one that has failed


def draw_arena(ax: Axes, env: Any) -> None:
    arena = OptionalParts.of(env).arena
    for x, y, half_width, half_height in arena.walls if arena else ():
        ax.add_patch(Rectangle((x - half_width, y - half_height), 2 * half_width, 2 * half_height, color=WALL))
    x, y = getattr(arena, "centre", (0, 0))
    ax.set(xlim=(x - env.extent, x + env.extent), ylim=(y - env.extent, y + env.extent), xticks=[], yticks=[], aspect=1)


def landmark_map(agent: Agent) -> Figure:
    learner, env = agent.learner, agent.env
    if not isinstance(learner, GraphPlanner):
        raise InputError(f"only graph-planner has landmarks, and not this {learner.label()}")
    if not OptionalParts.of(env).outline:
        raise InputError(f"landmarks are drawn as watch draws goals, and {env.name} has no outline, marker and extent")
    routes, played = jax.device_get(agent.state.routes), agent.rollout(0, min(env.max_steps, 2000))
    goals, states = learner.landmarks(agent.state, agent.spaces), np.asarray(played.observation["state"][played.valid])
    points, goal = np.reshape(list(map(env.marker, goals)), (-1, 2)), np.asarray(played.observation["goal"][0])

    figure, (ax,) = panels(1, (4.6, 5.2))
    draw_arena(ax, env)
    sources, edges = np.nonzero(np.isfinite(routes.costs))
    targets = routes.neighbours[sources, edges]
    failed = np.asarray(agent.state.landmarks.failures)[sources, targets] >= _DEAR
    lines = np.stack([points[sources], points[targets]], 1)
    ax.add_collection(LineCollection(lines[~failed], color="0.8", linewidth=0.5, label="edge"))
    ax.add_collection(
        LineCollection(lines[failed], color=PALETTE[3], linewidth=0.7, linestyle=":", label="failed edge")
    )
    ax.plot(*points.T, "o", color="0.35", markersize=2.5, label="landmark")
    path = points[learner.path(agent.state, agent.spaces, states[0], goal)]
    ax.plot(*path.T, "o-", color=PALETTE[0], markersize=4, linewidth=2, label="planned path")
    track = np.array([env.outline(state)[-1] for state in states])
    ax.plot(*track.T, color=PALETTE[2], linewidth=1, label="an episode")
    ax.plot(*env.marker(goal), "*", color=PALETTE[1], markersize=15, label="goal")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure
