"""P1's Figures 5(a), 13 and 14, and the gap against the teleport rate: HAC deployed under SME and under ME.

Repeat the command to resume. Naming studies trains only those, so that several processes can share the work.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from reporting import interval, lines

import hrl_jax as hrl

RATES = (0.0, 0.1, 0.3, 1.0)
P1_RATE = 0.1
# The flat controls have HAC's layers, batches and view of the ant. The rest is the best of seven runs on seed 5000.
FLAT: dict[str, Any] = {"hidden": (64, 64, 64), "num_envs": 16, "unroll": 16, "batch_size": 256, "discount": 0.98}
FLAT |= {"gradient_steps": 32, "learning_starts": 10_000}
TD3 = hrl.TD3(**FLAT, target_rate=0.05, action_noise=0.2)
SAC = hrl.SAC(**FLAT, target_rate=0.02, initial_temperature=0.05)


class Study(NamedTuple):
    env: Any
    frames: int
    seeds: int  # on a CPU
    learner: Any = hrl.HAC()
    framework: str | None = "esif"  # which trains as the baseline does


# Training has no teleports, whatever the environment's rate.
STUDIES = {
    "reacher": Study(hrl.envs.AntReacher(teleport=P1_RATE), 300_000, 3),
    "fourrooms": Study(hrl.envs.AntFourRooms(), 500_000, 3),
    "ur5": Study(hrl.envs.UR5(), 400_000, 1),
    "pendulum": Study(hrl.envs.Pendulum(), 200_000, 3),
    "td3-reacher": Study(hrl.envs.AntReacher(teleport=P1_RATE), 300_000, 3, TD3, None),
    "sac-reacher": Study(hrl.envs.AntReacher(teleport=P1_RATE), 300_000, 3, SAC, None),
    "td3-fourrooms": Study(hrl.envs.AntFourRooms(), 500_000, 3, TD3, None),
    "reacher-plain": Study(hrl.envs.AntReacher(egocentric=False), 300_000, 3),
    "psif-1s": Study(hrl.envs.AntReacher(teleport=P1_RATE), 300_000, 1, framework="psif-1s"),
    "psif-2s": Study(hrl.envs.AntReacher(teleport=P1_RATE), 300_000, 1, framework="psif-2s"),
}


def train(name: str, seeds: int | None, scale: float, folder: Path) -> dict[float, hrl.Runs]:
    """The runs at each teleport rate. All are evaluations of the same agents."""
    study = STUDIES[name]
    runs = hrl.sweep(
        study.learner,
        study.env,
        framework=study.framework,
        seeds=seeds or study.seeds,
        frames=round(study.frames * scale),
        evals=3 if study.framework in ("esif", None) else 1,
        eval_episodes=64,
        out=folder / name,
    )
    by_rate = {getattr(study.env, "teleport", 0.0): runs}
    for rate in RATES if name.endswith("reacher") else RATES[:1]:
        if rate not in by_rate:
            out = folder / f"{name}-teleport-{rate}"
            done = (out / "manifest.json").exists()
            by_rate[rate] = hrl.load(out) if done else hrl.evaluate(runs, env={"teleport": rate}, out=out)
    return dict(sorted(by_rate.items()))


def row(runs: hrl.Runs, metric: str) -> dict[str, str]:
    last = runs.evals[metric].isel(eval=-1)
    scores = (
        {mode.upper(): last.sel(mode=mode) for mode in last["mode"].values} if "mode" in last.dims else {"SME": last}
    )
    scores |= {"ME − SME": scores["ME"] - scores["SME"]} if "ME" in scores else {}
    digits = 2 if metric == "success" else 0
    return {name: interval(values.values, digits) for name, values in scores.items()} | {
        "every seed, SME/ME": " ".join(
            "/".join(f"{v:.{digits}f}" for v in each) for each in last.values.reshape(len(runs.seeds), -1)
        )
    }


def draw(results: dict[str, dict[float, hrl.Runs]], out: Path) -> None:
    figure = Figure((11, 6.4), dpi=100, layout="constrained")
    axes = iter(figure.subplots(2, 3).ravel())
    for name in ("reacher", "fourrooms", "ur5", "pendulum"):
        ax, rate = next(axes), getattr(STUDIES[name].env, "teleport", 0.0)
        curves = {mode.upper(): results[name][rate].evals["success"].sel(mode=mode) for mode in ("sme", "me")}
        flat = {f"flat {each.upper()}": results.get(f"{each}-{name}") for each in ("td3", "sac")}
        curves |= {label: by_rate[rate].evals["success"] for label, by_rate in flat.items() if by_rate}
        for (label, values), colour in zip(curves.items(), hrl.analysis.PALETTE, strict=False):
            lines(ax, results[name][rate].evals["frames"][0] / 1000, values, label, colour)
        ax.set(title=STUDIES[name].env.name + ", with teleports" * (rate > 0), xlabel="Thousand training frames")
        ax.set(ylabel="Success rate", ylim=(-0.03, 1.03))
    for metric, ax in zip(("success", "steps"), axes, strict=True):
        for mode, colour in zip(("sme", "me"), hrl.analysis.PALETTE, strict=False):
            values = pd.concat([runs.scores(metric, mode=mode) for runs in results["reacher"].values()], axis=1)
            lines(ax, RATES, values, mode.upper(), colour)
        for flat_name, colour in zip(("td3", "sac"), hrl.analysis.PALETTE[2:], strict=False):
            values = pd.concat([runs.scores(metric) for runs in results[f"{flat_name}-reacher"].values()], axis=1)
            lines(ax, RATES, values, flat_name, colour)
        ax.set(title="AntReacher, by teleport rate", xlabel="Chance every 10 frames", ylabel=metric.capitalize())
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(out)


def film(runs: hrl.Runs, folder: Path, out: Path) -> None:
    """P1's Figure 13: every other frame of one episode under both modes, side by side."""
    paths = [hrl.analysis.animate(runs.agent(mode=mode), folder / f"{mode}.gif", frames=160) for mode in ("sme", "me")]
    halves = [[np.asarray(each.convert("RGB")) for each in ImageSequence.Iterator(Image.open(path))] for path in paths]
    times = range(0, max(map(len, halves)) + 1, 2)
    pictures = [Image.fromarray(np.hstack([half[min(time, len(half) - 1)] for half in halves])) for time in times]
    pictures = [picture.resize((760, 760 * picture.height // picture.width)).quantize(16) for picture in pictures]
    pictures[0].save(out, save_all=True, append_images=pictures[1:], duration=120, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, help="of every study; P1 has 10")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the frames")
    parser.add_argument("--runs", type=Path, default=Path("runs/hac"), help="where the run folders go")
    parser.add_argument("--out", type=Path, default=Path("docs/results"), help="where the pictures go")
    arguments = parser.parse_args()
    results = {
        name: train(name, arguments.seeds, arguments.scale, arguments.runs) for name in arguments.studies or STUDIES
    }
    for metric in ("success", "steps"):
        rows = {(name, rate): row(runs, metric) for name, by_rate in results.items() for rate, runs in by_rate.items()}
        print(
            metric,
            hrl.analysis.to_markdown(pd.DataFrame(rows).T.fillna("").rename_axis(["study", "teleport"])),
            sep="\n",
        )
    if not arguments.studies:
        draw(results, arguments.out / "p1-hac.png")
        film(results["reacher"][0.3], arguments.runs, arguments.out / "ant-teleport.gif")


if __name__ == "__main__":
    main()
