"""What the deep learners reach with their default settings, on Minecraft and on CartPole."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import hrl_jax as hrl

TASKS = ["get-wood", "build-plank", "build-bridge", "build-bed", "get-gold", "get-gem"]
# The learner, how many of the tasks it gets, and its frames.
STUDIES = [("ppo", 6, 1_000_000), ("a2c", 3, 400_000), ("dqn", 3, 400_000), ("deep-option-critic", 3, 400_000)]


def every_seed(runs: hrl.Runs, metric: str, frames: int) -> dict[Any, dict[str, Any]]:
    return {
        label: {
            "frames": frames,
            "median": scores.median(),
            "every seed": " ".join(f"{score:.0f}" for score in scores.sort_values()),
        }
        for label, scores in runs.scores(metric).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--runs", type=Path, default=Path("runs/deep"), help="where the run folders go")
    parser.add_argument("--out", type=Path, default=Path("docs/results/minecraft-ppo.png"))
    arguments = parser.parse_args()

    def sweep(learner: Any, env: Any, name: str, **options: Any) -> hrl.Runs:
        return hrl.sweep(learner, env, seeds=arguments.seeds, out=arguments.runs / name, progress=True, **options)

    rows: dict[Any, dict[str, Any]] = {}
    figure = Figure((7, 4.2), dpi=110, layout="constrained")
    ax = figure.subplots()
    for name, count, frames in STUDIES:
        for number, task in enumerate(TASKS[:count], 1):
            learner, grid = hrl.learners.LEARNERS[name](), None
            if learner.depth > 1:
                learner, grid = learner.replace(num_options=number), {"framework": list(hrl.hierarchy.FRAMEWORKS)}
            runs = sweep(learner, task, f"{name}-{task}", grid=grid, frames=frames, evals=10 if name == "ppo" else 1)
            rows |= {
                (f"{name}, {label}" if grid else name, task): row
                for label, row in every_seed(runs, "steps", frames).items()
            }
            if name == "ppo":
                ax.plot(
                    runs.evals["frames"][0],
                    runs.evals["steps"].median("seed"),
                    "o-",
                    markersize=3,
                    label=task,
                    color=hrl.analysis.PALETTE[number - 1],
                )
    ax.set(
        yscale="log",
        xlabel="Training frames",
        ylabel="Steps per episode, deployed",
        title=f"PPO: the median of {arguments.seeds} seeds",
    )
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.legend(frameon=False, ncols=2)
    figure.savefig(arguments.out)
    for name in ("ppo", "a2c", "dqn"):
        (row,) = every_seed(
            sweep(name, "gymnax:CartPole-v1", f"{name}-cartpole", frames=500_000, evals=1), "return", 500_000
        ).values()
        rows[name, "CartPole (return)"] = row
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis(["learner", "task"])))


if __name__ == "__main__":
    main()
