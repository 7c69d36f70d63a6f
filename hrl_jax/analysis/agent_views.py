"""The methods of `Runs` that take out a trained agent, and show what it has learned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hrl_jax.analysis.data import agents
from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.plots import arenas, graphs, options
from hrl_jax.core.settings import as_number
from hrl_jax.training.agent import Agent


class AgentViews(Results):
    """`Runs` documents the arguments that these share."""

    def agent(self, seed: int | None = None, *, eval: int | None = None, mode: Any = None, **labels: Any) -> Agent:
        """One trained agent, as it was at the end or at an evaluation.

        Args:
            seed: the run's seed; the first by default.
            eval: the evaluation's number, from 0, or from the end if negative; the last by default. Any other needs a
                sweep that kept `snapshots`.
            mode: the execution mode to act under; the setting's deployment mode by default.
            **labels: grid labels that leave one setting, as in `select`. A learner or environment that a folder
                cannot rebuild is passed as `learner=` or `env=`.
        """
        objects = [
            None if role in self.grid and isinstance(labels.get(role), str) else labels.pop(role, None)
            for role in ("learner", "env")
        ]
        seed = self.seeds[0] if seed is None else as_number("seed", seed, int, 0)
        chosen = self.select(labels, seeds=seed)
        setting = chosen.only_setting()
        return agents.agent(chosen, setting, agents.job_of(chosen, setting, *objects), seed, eval, mode)

    def plot_terminations(
        self, seed: int | None = None, *, evals: Sequence[int] | None = None, **labels: Any
    ) -> Figure:
        """Heat maps of each option's termination probability, for option-critic or `TreeQ` in a grid world.

        Args:
            seed: the run's seed; the first by default.
            evals: the numbers of the evaluations to draw, a row each. By default up to four, evenly spaced, if the
                sweep kept `snapshots`, and else the last.
            **labels: grid labels that leave one setting, and `learner` or `env`, as in `agent`.
        """
        last, snapshots = self.protocol.segments - 1, {}
        numbers = np.unique(np.linspace(0, last, 4).round()) if self.protocol.snapshots else [last]
        for number in numbers if evals is None else evals:
            agent = self.agent(seed, eval=number, **labels)
            spent = getattr(self.protocol.after(int(number) % (last + 1) + 1), self.protocol.unit)
            snapshots[f"{spent:,} {self.protocol.unit}"] = agent
        return options.termination_maps(snapshots)

    def plot_policies(self, seed: int | None = None, **labels: Any) -> Figure:
        """Arrows for each option's likeliest action, and for that of the option which the root prefers.

        It is for option-critic or `TreeQ` in a grid world.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return options.policy_arrows(self.agent(seed, **labels))

    def option_usage(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 20, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """How long options run and how much each is used, in fresh episodes of the final agents.

        Args:
            mode: the execution mode to play under; each setting's deployment mode by default.
            seeds: how many agents of each setting play: the first that finished without diverging.
            episodes: how many each plays, up to 1,000. An episode is cut after 1,000 frames.
            learner, env: the objects, if a folder cannot rebuild them.

        Returns:
            A row for each hierarchical setting, with the mean over seeds of `duration` (frames in a row with one
            option), `switch_rate` (switches per frame) and `usage_1` to at most `usage_8` (the share of frames of the
            most used option, the next, and so on).
        """
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.usage(self, mode, *sizes, (learner, env))

    def alignment(
        self, *, mode: Any = None, seeds: int = 100, episodes: int = 100, learner: Any = None, env: Any = None
    ) -> pd.DataFrame:
        """The normalised mutual information between the running option and the room, or the subgoals reached.

        Args:
            mode: the execution mode to play under; each setting's deployment mode by default.
            seeds: how many agents of each setting play: the first that finished without diverging.
            episodes: how many each plays, up to 1,000. An episode is cut after 1,000 frames.
            learner, env: the objects, if a folder cannot rebuild them.

        Returns:
            A row for each hierarchical setting and seed, and for each evaluation if the sweep kept `snapshots`. Its
            `alignment` is from 0 to 1, or NaN for a diverged or pending run.
        """
        sizes = as_number("seeds", seeds, int, 1), as_number("episodes", episodes, int, 1, 1000)
        return options.alignment(self, mode, *sizes, (learner, env))

    def plot_initiation(self, seed: int | None = None, **labels: Any) -> Figure:
        """Maps of where each option of a `SkillChaining` agent can start, in a grid world.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return options.initiation_maps(self.agent(seed, **labels))

    def graph(self, seed: int | None = None, **labels: Any) -> pd.DataFrame:
        """The graph that a `SubtaskGraph` agent has inferred.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.

        Returns:
            A row for each effect. `uses` counts what it uses up, and `needs` what else it has never happened without.
            `reward` is what it gains over an ordinary frame, the first time in an episode, and
            `count` how often it has happened.
        """
        return graphs.graph_table(self.agent(seed, **labels))

    def plot_graph(self, seed: int | None = None, **labels: Any) -> Figure:
        """A picture of `graph`: arrows from what each effect needs.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `learner` or `env`, as in `agent`.
        """
        return graphs.draw_graph(self.graph(seed, **labels))

    def plot_landmarks(self, seed: int | None = None, **labels: Any) -> Figure:
        """A map of a `GraphPlanner` agent's landmarks and edges, with the path that it plans in one episode.

        Args:
            seed: the run's seed; the first by default.
            **labels: grid labels that leave one setting, and `eval`, `mode`, `learner` or `env`, as in `agent`.
        """
        return arenas.landmark_map(self.agent(seed, **labels))

    def plot_usage(self, **sampling: Any) -> Figure:
        """Bar charts of each setting's option usage, duration and switch rate.

        Args:
            **sampling: `mode`, `seeds`, `episodes`, `learner` and `env`, as in `option_usage`.
        """
        return options.usage_bars(self.option_usage(**sampling))
