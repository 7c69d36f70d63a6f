"""Option diagnostics: where options end, what they do, and how much they are used."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from hrl_jax.analysis.data import agents
from hrl_jax.analysis.data.episodes import Scores
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.plots.figures import colours, finish, panels, plain
from hrl_jax.analysis.plots.maps import draw_arrows, draw_map, layout_of, panel_size
from hrl_jax.analysis.plots.scores import row_names
from hrl_jax.analysis.statistics.summaries import Sample, counts, table
from hrl_jax.core.errors import InputError
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.exact import Execution
from hrl_jax.hierarchy import Mode
from hrl_jax.learners import SkillChaining
from hrl_jax.storage.manifest import GridPoint
from hrl_jax.training.agent import Agent

_MOST_DRAWN = 32


def _options(agent: Agent) -> Execution:
    """A two-level tabular agent's tables, as [S, options, ...] for options that have just been called."""
    execution = agent.learner.execution(agent.state, agent.spaces)
    if execution is None or agent.learner.depth != 2:
        raise InputError(
            f"this picture needs option-critic or tree-q with one level of options, not this {agent.learner.label()}"
        )
    fresh = slice(None, None, (*execution.ages, 1)[0])
    policies, terminations = jax.tree.map(lambda table: np.asarray(table)[:, fresh], execution[:2])
    if (count := policies[0].shape[1]) > _MOST_DRAWN:
        raise InputError(f"{count} options are too many to draw; the limit is {_MOST_DRAWN}")
    return Execution(policies, terminations)


def termination_maps(snapshots: Mapping[str, Agent]) -> Figure:
    """A row of heat maps for each named snapshot of one agent."""
    tables = {name: _options(agent).terminations[0][..., 0] for name, agent in snapshots.items()}
    env, count = next(iter(snapshots.values())).env, next(iter(tables.values())).shape[1]
    figure, axes = panels(len(tables) * count, panel_size(layout_of(env), 2.0), count)
    # Terminations often stay near 1/2, where a scale from 0 to 1 would show nothing.
    reach = max(float(np.abs(np.array(list(tables.values())) - 0.5).max()), 0.01)
    for row, (name, beta) in enumerate(tables.items()):
        axes[row * count].set_ylabel(name, fontsize="small")
        for option in range(count):
            panel, goal = axes[row * count + option], int(snapshots[name].params.goal)
            image = draw_map(
                panel, env, beta[:, option], goal=goal, palette="RdBu_r", vmin=0.5 - reach, vmax=0.5 + reach
            )
            panel.set_title(f"Option {option}" * (row == 0), fontsize="medium")
    figure.set_figwidth(figure.get_figwidth() + 1)
    figure.colorbar(image, ax=axes, label="Termination probability β", shrink=0.9, aspect=12 * len(tables))
    return figure


def policy_arrows(agent: Agent) -> Figure:
    (calls, actions), layout = _options(agent).policies, layout_of(agent.env)
    chosen, likeliest = calls[..., 0].argmax(1), actions.argmax(-1)
    palette = colours(calls.shape[1])
    figure, axes = panels(len(palette) + 1, panel_size(layout, 2.6), 5)
    for option, panel in enumerate(axes):
        draw_map(panel, agent.env, goal=int(agent.params.goal))
        if option < len(palette):
            draw_arrows(panel, layout, likeliest[:, option], palette[option])
        else:
            draw_arrows(panel, layout, likeliest[np.arange(len(chosen)), chosen], [palette[c] for c in chosen])
        panel.set_title(f"Option {option}" if option < len(palette) else "The root's choice", fontsize="medium")
    return figure


def initiation_maps(agent: Agent) -> Figure:
    """A panel for each option of a skill chain, in the order in which they were made."""
    layout = layout_of(agent.env)
    if not isinstance(agent.learner, SkillChaining):
        raise InputError(f"only skill-chaining learns initiation sets, and not {agent.learner.label()}")
    inside = np.asarray(agent.state.sets.contain(agent.spaces.encoder.vector(jnp.arange(len(layout.cells)))))
    if not (made := np.flatnonzero(np.asarray(agent.state.sets.radius) >= 0).tolist()):
        raise InputError("this agent has made no option yet; train it for longer")
    figure, axes = panels(len(made), panel_size(layout, 2.6), 5)
    for option, panel in zip(made, axes, strict=True):
        draw_map(panel, agent.env, inside[:, option], goal=int(agent.params.goal), palette="Blues", vmin=0, vmax=1.4)
        panel.set_title(
            f"Option {option}, to " + (f"set {option - 1}" if option > 1 else "the goal"), fontsize="medium"
        )
    return figure


def _played(
    results: Results, setting: GridPoint, mode: Any, seeds: int, episodes: int, objects: Any, number: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first seeds, and [seeds, episodes, frames] of their running option (−1 after an end) and region."""
    job = agents.job_of(results, setting, *objects)
    mode = job.learner.check_mode(setting.deployment if mode is None else mode)
    if jax.eval_shape(lambda: job.learner.subtask(job.learner.init_memory(job.spaces))).shape:
        raise InputError(f"{job.learner.label()} has subgoals, and no numbered options to count")
    chosen = results.seeds[results.sound(setting)][:seeds]
    if len(chosen) == 0:
        return chosen, chosen, chosen
    trained = agents.deployed(results, setting, job, chosen, number)
    frames = int(min(job.env_spec.params.max_steps_in_episode, 1000))
    with job.spaces.tracing():
        options, regions = _running_options(job.spaces, mode, episodes, frames, job.config.learner, trained)
    return chosen, np.asarray(options), np.asarray(regions)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _running_options(
    spaces: Any, mode: Mode, episodes: int, frames: int, learner: Any, trained: Any
) -> tuple[jax.Array, jax.Array]:
    region: Any = jax.vmap(jax.vmap(OptionalParts.of(spaces.env).region or (lambda _: -1)))

    def play(agent: tuple[Any, Any, Any]) -> tuple[jax.Array, jax.Array]:
        rollouts = jax.vmap(
            lambda seed: Agent(learner.at(agent[2]), agent[0], spaces.env, agent[1], mode, spaces).rollout(seed, frames)
        )(jnp.arange(episodes))
        return jnp.where(rollouts.valid, rollouts.subtask, -1), region(rollouts.env_state)

    return jax.lax.map(play, trained)


def _hierarchical(results: Results) -> list[GridPoint]:
    settings = [setting for setting in results.settings if results.record(setting)["depth"] > 1]
    if not settings:
        raise InputError("these learners are flat, and have no options")
    return settings


def normalised_mutual_information(one: np.ndarray, other: np.ndarray) -> float:
    """2 I(X; Y) / (H(X) + H(Y)): 0 if two labellings are independent or one is constant, and 1 if they agree."""
    joint = stats.contingency.crosstab(one, other).count
    apart = stats.entropy(joint.sum(0)) + stats.entropy(joint.sum(1))
    return max(2 - 2 * stats.entropy(joint.ravel()) / apart, 0.0) if apart > 0 else 0.0


def alignment(results: Results, mode: Any, seeds: int, episodes: int, objects: Any) -> pd.DataFrame:
    protocol, rows = results.protocol, []
    for setting in _hierarchical(results):
        if not OptionalParts.of(env := agents.job_of(results, setting, *objects).spaces.env).region:
            raise InputError(f"alignment needs rooms or subgoals, and {env.name} has no region(state)")
        for number in range(0 if protocol.snapshots else protocol.segments - 1, protocol.segments):
            spent = {protocol.unit: getattr(protocol.after(number + 1), protocol.unit)}
            played = _played(results, setting, mode, seeds, episodes, objects, number)
            scores = dict.fromkeys(results.seeds[~results.sound(setting)], np.nan) | {
                seed: normalised_mutual_information(options[options >= 0], regions[options >= 0])
                for seed, options, regions in zip(*played, strict=True)
            }
            for seed, score in sorted(scores.items()):
                rows.append(setting.labels | {"seed": seed, "eval": number} | spent | {"alignment": score})
    return pd.DataFrame(rows)


def usage(results: Results, mode: Any, seeds: int, episodes: int, objects: Any) -> pd.DataFrame:
    settings = _hierarchical(results)

    def of_seed(options: np.ndarray) -> pd.Series:
        frames = (options >= 0).sum()
        switches = ((options[:, 1:] != options[:, :-1]) & (options[:, 1:] >= 0)).sum()
        # An option's number means nothing across seeds, so options are ranked by their use.
        shares = -np.sort(-np.unique(options[options >= 0], return_counts=True)[1]) / frames
        ranked = {f"usage_{rank}": share for rank, share in enumerate(shares[:8], 1)}
        return pd.Series({"duration": frames / (switches + len(options)), "switch_rate": switches / frames} | ranked)

    def row(setting: GridPoint) -> dict[str, Any]:
        by_seed = pd.DataFrame(map(of_seed, _played(results, setting, mode, seeds, episodes, objects)[1]))
        sound = Scores.plain(np.where(results.sound(setting), 0, np.nan))
        means = {"duration": np.nan, "switch_rate": np.nan} | by_seed.fillna(0).mean().to_dict()
        return means | counts(
            Sample(results, setting, sound), seeds=len(by_seed), scored=int(results.sound(setting).sum())
        )

    frame = table(row, settings, results.index(settings))
    ranks = sorted(frame.filter(like="usage_").columns)
    return frame.fillna(dict.fromkeys(ranks, 0))[
        ["duration", "switch_rate", *ranks, *frame.filter(["seeds", "scored", "diverged", "pending"])]
    ]


def usage_bars(frame: pd.DataFrame) -> Figure:
    names = list(map(plain, row_names(frame.index)))
    figure, axes = panels(3, (3.6, 1.4 + 0.3 * len(frame)), sharey=True)
    shares, left = frame.filter(like="usage_"), np.zeros(len(frame))
    for column, colour in zip(shares, colours(shares.shape[1]), strict=True):
        axes[0].barh(names, shares[column], left=left, color=colour)
        left += shares[column].to_numpy()
    axes[1].barh(names, frame["duration"], color="0.45")
    axes[2].barh(names, frame["switch_rate"], color="0.45")
    labels = ("Share of frames, most used option first", "Frames in a row with one option", "Switches per frame")
    for panel, label in zip(axes, labels, strict=True):
        finish(panel, label, "")
        panel.tick_params(labelleft=panel is axes[0])
    axes[0].invert_yaxis()
    return figure
