"""The Fourrooms panels of P1's Figure 5: SME against ME with the flat ablation, and PSIF with 4 and 8 options."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import hrl_jax as hrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=350)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--runs", type=Path, help="a run folder, to keep the results in")
    parser.add_argument("--out", type=Path, default=Path("docs/results/p1-figure5.png"))
    arguments = parser.parse_args()
    runs = hrl.sweep(
        hrl.OptionCritic(),
        hrl.envs.FourRooms(),
        grid={"num_options": [1, 4, 8], "framework": ["baseline", "esif", "psif-2s", "psif-1s"]},
        seeds=arguments.seeds,
        episodes=arguments.episodes,
        evals=20,
        out=arguments.runs,
        progress=True,
    )
    improved = runs.select(framework=["esif", "psif-2s", "psif-1s"])
    panels = {
        "(a) SME (baseline) against ME (esif); 4 options": runs.select(num_options=4, framework=["baseline", "esif"]),
        "(b) Deployed under ME; 4 options": improved.select(num_options=4),
        "(b) Deployed under ME; 8 options": improved.select(num_options=8),
    }
    figure = Figure((14, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    # The flat ablation is the same learner with one option, which leaves the root nothing to choose.
    flat = runs.evals["steps"].sel(num_options=1, framework="baseline", mode="sme")
    axes[0].plot(runs.evals["episodes"][0, 0, 0], flat.mean("seed"), "k--", label="flat: one option")
    for ax, (title, shown) in zip(axes, panels.items(), strict=True):
        shown.plot("steps", ax=ax)
        ax.set_title(title)
    figure.supxlabel(f"Mean of {arguments.seeds} seeds, with its 95% interval", fontsize="small")
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.out)
    print(hrl.analysis.to_markdown(runs.summary("steps")))


if __name__ == "__main__":
    main()
