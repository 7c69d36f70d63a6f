"""P2's Table 1 and Figures 1 to 4. Repeat a command to resume it.

The full size is P2's protocol. The quick size has a budget of frames, and fewer and shorter evaluations.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from reporting import interval, lines

import hrl_jax as hrl

TASKS = ["get-wood", "build-plank", "build-bridge", "build-bed", "get-gold", "get-gem"]
P2_RANDOM = [80.77, 438.70, 494.23, 830.36, 1539.17, 1721.10]
LEARNERS = ["ppo", "dqn", "a2c", "deep-option-critic", "skill-chaining", "feudal", "proximal-option-critic"]
CLIP = 500  # steps, as in P2's Figure 1
ROOMS_FRAMES, ROOMS_EVALS, EARLY = 1_500_000, 35, 5  # the sixth evaluation is at 257 thousand frames


def show(rows: dict[Any, Any], *names: str) -> None:
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis(list(names))))


def table1(arguments: Any) -> None:
    episodes, envs = 2000 if arguments.full else 200, {t: hrl.envs.Minecraft(task=t, fixed_map=False) for t in TASKS}
    runs = hrl.sweep("random", envs, seeds=64, episodes=episodes, evals=0, out=arguments.runs / "table1")
    means = runs.episodes["steps"].mean("episode")
    show(
        {task: {"P2": p2, "ours": interval(means.sel(env=task), 1)} for task, p2 in zip(TASKS, P2_RANDOM, strict=True)},
        "task",
    )


def figure1(arguments: Any) -> None:
    full = {"episodes": 5000, "evals": 50, "eval_episodes": 100}
    size: Any = full if arguments.full else {"frames": 400_000, "evals": 4, "eval_episodes": 20}
    figure, rows = Figure((11, 6.4), dpi=100, layout="constrained"), {}
    for task, ax in zip(TASKS, figure.subplots(2, 3, sharey=True).ravel(), strict=True):
        # The quick size cuts an episode at 4,000 frames and not 20,000, which makes evaluating a failure affordable.
        env = hrl.envs.Minecraft(task=task, max_steps=20_000 if arguments.full else 4000)
        for name, colour in zip(LEARNERS, hrl.analysis.PALETTE, strict=False):
            settings = {"num_options": len(env.task.subgoals)} if name == "deep-option-critic" else {}
            out = arguments.runs / f"{name}-{task}"
            evals = hrl.sweep(name, env, settings=settings, seeds=arguments.seeds, out=out, **size).evals
            steps = evals["steps"].sel(mode="sme") if "mode" in evals.dims else evals["steps"]
            spent = evals["episodes"] if arguments.full else evals["frames"] / 1000
            lines(ax, spent[0], steps.clip(max=CLIP), name, colour)
            last = np.sort(steps[:, -1])
            rows[task, name] = {"steps": interval(last), "every seed": " ".join(f"{each:.0f}" for each in last)}
        ax.set(title=task, yscale="log", xlabel="Training episodes" if arguments.full else "Thousand training frames")
        ax.yaxis.set_major_formatter("{x:,.0f}")
    figure.supylabel(f"Steps per episode, deployed (clipped at {CLIP})", fontsize="medium")
    figure.axes[0].legend(frameon=False)
    figure.savefig(arguments.out / "p2-figure1.png")
    show(rows, "task", "learner")


def rooms(arguments: Any, name: str, learner: Any) -> hrl.Runs:
    frames, out = 2 * ROOMS_FRAMES if arguments.full else ROOMS_FRAMES, arguments.runs / f"rooms-{name}"
    evals, env = ROOMS_EVALS * frames // ROOMS_FRAMES, "fourrooms-deterministic"
    return hrl.sweep(
        learner, env, seeds=arguments.seeds, frames=frames, evals=evals, snapshots=True, records=False, out=out
    )


def option_critics(arguments: Any) -> dict[int, hrl.Runs]:
    return {count: rooms(arguments, f"{count}-options", hrl.DeepOptionCritic(num_options=count)) for count in (3, 4)}


def figure2(arguments: Any) -> None:
    """With the alignment of options and rooms beside it."""
    figure, rows = Figure((10, 3.8), dpi=100, layout="constrained"), {}
    left, right = figure.subplots(1, 2)
    compared = {f"{count} options": runs for count, runs in option_critics(arguments).items()}
    compared |= {name: rooms(arguments, name, name) for name in ("dqn", "ppo")}
    for (name, runs), colour in zip(compared.items(), hrl.analysis.PALETTE, strict=False):
        frames, returns = runs.evals["frames"][0] / 1000, runs.evals["return"]
        curves = {"return": returns.sel(mode="sme") if "mode" in returns.dims else returns}
        if "mode" in returns.dims:
            curves["alignment"] = runs.alignment().pivot(index="seed", columns="eval", values="alignment")
        for (metric, values), ax in zip(curves.items(), (left, right), strict=False):
            lines(ax, frames, values, name, colour)
            first, early, late = np.asarray(values).T[[0, EARLY, ROOMS_EVALS - 1]]
            cells = {"43 thousand": first, "257 thousand": early, "1.5 million": late, "change from 257": late - early}
            rows[metric, name] = {label: interval(cell, 3) for label, cell in cells.items()}
    left.set(xlabel="Thousand training frames", ylabel="Return, deployed")
    right.set(xlabel="Thousand training frames", ylabel="Alignment of options and rooms", ylim=(0, 1))
    left.legend(frameon=False)
    figure.savefig(arguments.out / "p2-figure2.png")
    show(dict(sorted(rows.items())), "metric", "learner")


def heat_maps(arguments: Any) -> None:
    """Figures 3 and 4, of seed 0."""
    for count, runs in option_critics(arguments).items():
        runs.plot_terminations(evals=[EARLY, ROOMS_EVALS - 1]).savefig(arguments.out / f"p2-figure{count}.png", dpi=90)


def chain(arguments: Any) -> None:
    """A skill chain's initiation sets, from one start in the far corner."""
    env = hrl.envs.make("fourrooms-deterministic")
    env = env.replace(grid=env.grid.replace(".", "S", 1), limit_factor=0)
    runs = hrl.sweep(
        "skill-chaining", env, seeds=arguments.seeds, frames=200_000, evals=1, out=arguments.runs / "chain"
    )
    runs.plot_initiation().savefig(arguments.out / "skill-chain.png", dpi=90)
    made = [(runs.agent(seed).state.sets.radius >= 0).sum().item() for seed in runs.seeds]
    steps, optimum = runs.scores("steps").values.ravel().round(1), hrl.exact.optimal_steps(env)
    print(f"Options made: {made}; steps: {steps}; optimum: {optimum}")


def feudal(arguments: Any) -> None:
    """Whether FeUdal's goals predict its changes of state, on deterministic Fourrooms."""
    out, grid, rows = arguments.runs / "feudal", {"intrinsic_weight": [0.01, 0.03]}, {}
    seeds = 5 * arguments.seeds
    runs = hrl.sweep("feudal", "fourrooms-deterministic", grid=grid, seeds=seeds, frames=200_000, evals=0, out=out)
    for weight, (start, stop) in itertools.product(grid["intrinsic_weight"], [(0, 10_000), (150_000, 200_000)]):
        episodes = runs.episodes.sel(intrinsic_weight=weight)
        spent = episodes["steps"].cumsum("episode")
        part = episodes.where((start < spent) & (spent <= stop)).mean("episode")
        cosine = part["goal_cosine"] / part["goals_judged"]
        rows[weight, f"{start:,} to {stop:,}"] = {"steps": interval(part["steps"], 1), "cosine": interval(cosine, 2)}
    show(rows, "intrinsic weight", "frames")


PARTS = {part.__name__.replace("_", "-"): part for part in (table1, figure1, figure2, heat_maps, chain, feudal)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/p2"), help="where the run folders go")
    parser.add_argument("--out", type=Path, default=Path("docs/results"), help="where the pictures go")
    arguments = parser.parse_args()
    arguments.runs /= "full" if arguments.full else "quick"
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
