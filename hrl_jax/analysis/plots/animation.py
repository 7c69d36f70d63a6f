"""An animation of one agent's episode, coloured by its running subtask."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from PIL import Image

from hrl_jax.analysis.plots.arenas import draw_arena
from hrl_jax.analysis.plots.figures import PALETTE, colours, panels, plain
from hrl_jax.analysis.plots.maps import draw_map, draw_minecraft, layout_of, panel_size
from hrl_jax.backend.cache import cached_compilations
from hrl_jax.core.errors import InputError
from hrl_jax.core.random import is_key
from hrl_jax.core.settings import as_number
from hrl_jax.envs import Grid, Minecraft
from hrl_jax.envs.adapters.wrappers import Stepped
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.training.agent import Agent


class _Scene(NamedTuple):
    figure: Any
    ax: Any
    points: np.ndarray  # the agent's (x, y) at each time
    draw: Callable[[int], list[Any]]  # what changes with time, the agent last


def _grid_scene(agent: Agent, states: Any) -> _Scene:
    layout = layout_of(agent.env)
    figure, (ax,) = panels(1, panel_size(layout, 3.6))
    draw_map(ax, agent.env, goal=int(agent.params.goal))
    points = layout.cells[states.cell][:, ::-1]
    return _Scene(figure, ax, points, lambda time: ax.plot(*points[time], "ko", markersize=9, zorder=6))


def _minecraft_scene(agent: Agent, states: Any) -> _Scene:
    figure, (ax,) = panels(1, (4.2, 4.7))
    points = np.stack(np.divmod(states.position, agent.env.size)[::-1], 1)
    return _Scene(
        figure, ax, points, lambda time: draw_minecraft(ax, agent.env, jax.tree.map(lambda x: x[time], states))
    )


def _goal_scene(agent: Agent, states: Any, subgoals: np.ndarray) -> _Scene:
    env, (figure, (ax,)) = agent.env, panels(1, (4.2, 4.5))
    outlines = [env.outline(state) for state in np.asarray(jax.vmap(env.vector)(states.body))]
    draw_arena(ax, env)
    ax.plot(*env.marker(states.goal[0]), "*", color=PALETTE[1], markersize=15, label="goal")
    if agent.learner.depth > 1:
        ax.plot([], [], "o", color=PALETTE[3], label="subgoal")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)

    def draw(time: int) -> list[Any]:
        subgoal = subgoals[max(time - 1, 0)]
        drawn = ax.plot(*env.marker(subgoal), "o", color=PALETTE[3], zorder=5) if subgoal.ndim else []
        return drawn + ax.plot(*outlines[time].T, "o-", markevery=[-1], markersize=5, linewidth=2, zorder=6)

    return _Scene(figure, ax, np.array([outline[-1] for outline in outlines]), draw)


def _picture_scene(agent: Agent, states: Any) -> _Scene:
    """The environment's own pictures, in a frame that has the subtask's colour."""
    pictures = np.asarray(agent.env.pictures(states))
    height, width = pictures.shape[1:3]
    figure, (ax,) = panels(1, (4.2, 4.2 * height / width + 0.3))
    ax.set_axis_off()

    def draw(time: int) -> list[Any]:
        border = Rectangle((0, 0), 1, 1, fill=False, linewidth=4, transform=ax.transAxes, clip_on=False)
        return [ax.imshow(pictures[time], interpolation="nearest"), ax.add_patch(border)]

    return _Scene(figure, ax, np.full((len(pictures), 2), np.nan), draw)


@cached_compilations()
def animate(agent: Agent, path: str | Path, *, episode: int = 0, frames: int = 200) -> Path:
    """Saves a GIF of one episode, coloured by the running subtask, and returns its path.

    Args:
        agent: as from `Runs.agent`, in a grid world, Minecraft, a robot's task or an environment with `pictures`.
        path: a .gif file.
        episode: which episode to play: the seed of `agent.rollout`.
        frames: the episode is cut after this many, at most 2,000.
    """
    path, goals = Path(path), OptionalParts.of(agent.env).outline
    own = _grid_scene if isinstance(agent.env, Grid) else _minecraft_scene if isinstance(agent.env, Minecraft) else None
    scene = _picture_scene if OptionalParts.of(agent.env).pictures else own
    if isinstance(agent.spaces.env, Stepped) or not (goals or scene):
        raise InputError(
            "only grid worlds, Minecraft and the robots can be drawn, or an environment with a method pictures, "
            f"and not {type(agent.env).__name__}"
        )
    if path.suffix.lower() != ".gif":
        raise InputError(f"an animation is a GIF; name it {path.with_suffix('.gif').name}")
    played = agent.rollout(as_number("episode", episode, int, 0), as_number("frames", frames, int, 1, 2000))
    length = int(played.valid.sum())
    states = jax.tree.map(
        lambda before, after: jnp.concatenate([before[:1], after[:length]]), played.env_state, played.next_env_state
    )
    states = jax.tree.map(lambda leaf: leaf if is_key(leaf.dtype) else np.asarray(leaf), states)
    if goals or not scene:
        used, subtask = np.zeros(1), np.zeros(length, int)
        figure, ax, points, draw = _goal_scene(agent, states, np.asarray(played.subtask))
    else:
        used, subtask = np.unique(np.asarray(played.subtask)[:length], return_inverse=True)
        figure, ax, points, draw = scene(agent, states)
    palette, canvas, pictures = colours(len(used)), FigureCanvasAgg(figure), []
    names = agent.learner.subtask_names(agent.state, agent.spaces)
    if agent.learner.depth > 1 and not goals:
        figure.set_figwidth(figure.get_figwidth() + 1.2)
        handles = [Line2D([], [], color=colour, linewidth=3) for colour in palette[:20]]
        labels = [plain(names.get(number, f"subtask {number}")) for number in used[:20]]
        figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize="small")
    for time in range(length + 1):
        colour, drawn = palette[subtask[max(time - 1, 0)]], draw(time)
        ax.plot(*points[max(time - 1, 0) : time + 1].T, color=colour, linewidth=0.7 if goals else 2.5, alpha=0.8)
        drawn[-1].set_color(colour)
        title = f"Frame {time}" + f", under {agent.mode.name}" * (agent.learner.depth > 1)
        running = names.get(used[subtask[max(time - 1, 0)]])
        ax.set_title(plain(f"{title}: {running}" if running else title), fontsize="medium")
        canvas.draw()
        figure.set_layout_engine("none")
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(128))
        for artist in drawn:
            artist.remove()
    pictures[0].save(
        path, save_all=True, append_images=pictures[1:], duration=[60 if goals else 200] * length + [1500], loop=0
    )
    return path
