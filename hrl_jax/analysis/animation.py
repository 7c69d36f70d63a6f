"""An animation of one agent's episode, coloured by its running subtask."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from PIL import Image

from hrl_jax.analysis.figures import colours, panels
from hrl_jax.analysis.maps import draw_map, layout_of, panel_size
from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.training.agent import Agent


def animate(agent: Agent, path: str | Path, *, episode: int = 0, frames: int = 200) -> Path:
    """Saves a GIF of episode number `episode`, cut after `frames` frames."""
    layout, path = layout_of(agent.env), Path(path)
    if path.suffix.lower() != ".gif":
        raise InputError(f"an animation is a GIF; name it {path.with_suffix('.gif').name}")
    played = jax.device_get(
        agent.rollout(as_number("episode", episode, int, 0), as_number("frames", frames, int, 1, 2000))
    )
    length = int(played.valid.sum())
    used, subtask = np.unique(played.subtask[:length], return_inverse=True)
    palette = colours(len(used))
    points = layout.cells[np.append(played.observation[:1], played.next_observation[:length])][:, ::-1]

    figure, (ax,) = panels(1, panel_size(layout, 3.6))
    canvas = FigureCanvasAgg(figure)
    draw_map(ax, agent.env, goal=int(agent.params.goal))
    if agent.learner.depth > 1:
        figure.set_figwidth(figure.get_figwidth() + 1.2)
        handles = [Line2D([], [], color=colour, linewidth=3) for colour in palette[:12]]
        figure.legend(
            handles,
            [f"subtask {number}" for number in used[:12]],
            loc="outside right center",
            frameon=False,
            fontsize="small",
        )
    (marker,) = ax.plot([], [], "o", markersize=11, markeredgecolor="white", zorder=6)
    pictures = []
    for time in range(length + 1):
        if time:
            ax.plot(*points[time - 1 : time + 1].T, color=palette[subtask[time - 1]], linewidth=2.5, alpha=0.8)
        marker.set(data=points[time][:, None], color=palette[subtask[min(time, length - 1)]])
        ax.set_title(f"Frame {time}" + f", under {agent.mode.name}" * (agent.learner.depth > 1), fontsize="medium")
        canvas.draw()
        figure.set_layout_engine("none")
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(64))
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=[200] * length + [1500], loop=0)
    return path
