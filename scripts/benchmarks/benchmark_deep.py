"""PPO and DQN beside rejax and Stable-Baselines3: their speed, and whether their learning curves agree.

Give each peer an environment of its own:

    python -m venv rejax && rejax/bin/pip install rejax==0.1.3 gymnax==0.0.9
    python -m venv sb3 && sb3/bin/pip install stable-baselines3
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from peers import Job
from scipy import stats

import hrl_jax as hrl

EVAL_PERIOD = 4096  # rejax's default


class Bench:
    def __init__(self, rejax: str, sb3: str) -> None:
        self.interpreters = {"hrl_jax": sys.executable, "rejax": rejax, "sb3": sb3}
        space = hrl.envs.Minecraft().observation_space()
        self.features = space.features(np.zeros(space.shape, np.uint8)).size

    def run(self, *fields: Any, **options: Any) -> dict[str, Any]:
        job = Job(*fields, **options)._replace(features=self.features)
        command = [self.interpreters[job.library], str(Path(__file__).with_name("peers.py")), json.dumps(job._asdict())]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        result = json.loads(done.stdout.splitlines()[-1])
        return result | {"rate": job.seeds * job.frames / result["train_s"]}

    def speed(self, counts: list[int], work: int) -> pd.DataFrame:
        rows = {}
        for algorithm, env, share in (("ppo", "cartpole", 1), ("ppo", "minecraft", 2), ("dqn", "cartpole", 2)):
            for seeds in counts:
                frames = max(work // share // max(seeds, 2) // 20_480, 1) * 20_480
                job = (algorithm, env, seeds, frames)
                ours, theirs = (self.run(library, *job)["rate"] for library in ("hrl_jax", "rejax"))
                row = {"frames": frames, "hrl_jax": ours / 1000, "rejax": theirs / 1000, "× rejax": ours / theirs}
                if env == "cartpole":
                    # Its rate stops growing at one seed for each core.
                    row["× SB3"] = ours / self.run("sb3", algorithm, env, min(seeds, 4), 10_240)["rate"]
                if algorithm == "dqn":
                    row["slowdown with 100 × the replay"] = ours / self.run("hrl_jax", *job, capacity=1_000_000)["rate"]
                elif env == "cartpole":
                    ours, theirs = (
                        self.run(library, *job, evals=frames // EVAL_PERIOD)["job_s"]
                        for library in ("hrl_jax", "rejax")
                    )
                    row["× rejax, whole job"] = theirs / ours
                rows[algorithm, env, seeds] = {
                    name: value if name == "frames" else float(f"{value:.3g}") for name, value in row.items()
                }
        return pd.DataFrame(rows).T.rename_axis(["learner", "environment", "seeds"])

    def agreement(self, seeds: int, frames: int, out: Path) -> pd.DataFrame:
        figure, edges, rows = Figure((10, 3.8), dpi=110, layout="constrained"), np.linspace(0, frames, 11), {}
        for ax, algorithm in zip(figure.subplots(1, 2), ("ppo", "dqn"), strict=True):
            areas = {}
            for (library, count), colour in zip(
                (("hrl_jax", 4 * seeds), ("sb3", seeds)), hrl.analysis.PALETTE, strict=False
            ):
                # On CartPole an episode's return is its length.
                by_seed = self.run(library, algorithm, "cartpole", count, frames)["returns"]
                curves = np.array(
                    [stats.binned_statistic(np.cumsum(row), row, bins=edges).statistic for row in by_seed]
                )
                mean, error = (
                    np.nanmean(curves, 0),
                    stats.t.ppf(0.975, count - 1) * stats.sem(curves, nan_policy="omit"),
                )
                ax.plot(edges[1:], mean, color=colour, label=f"{library}, {count} seeds")
                ax.fill_between(edges[1:], mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
                areas[library] = np.nanmean(curves, 1)
            interval = hrl.analysis.statistics.Bootstrap().interval(
                lambda a, b, axis: a.mean(axis) - b.mean(axis), *areas.values()
            )
            rows[algorithm] = {name: area.mean() for name, area in areas.items()} | dict(
                zip(("difference", "low", "high"), interval, strict=True)
            )
            ax.set(
                title=f"{algorithm.upper()} on CartPole",
                xlabel="Training frames",
                ylabel="Training return, with 95% interval",
            )
            ax.legend(frameon=False)
        figure.savefig(out)
        return pd.DataFrame(rows).T.rename_axis("mean height of the curve")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", "curves"])
    parser.add_argument("--rejax", default="rejax/bin/python", help="its interpreter")
    parser.add_argument("--sb3", default="sb3/bin/python", help="its interpreter")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 16, 128], help="for speed; use 1024 on a GPU")
    parser.add_argument("--work", type=int, default=2_000_000, help="for speed: about how many frames a job has")
    parser.add_argument("--out", type=Path, default=Path("docs/results/cartpole-agreement.png"))
    arguments = parser.parse_args()
    bench = Bench(arguments.rejax, arguments.sb3)
    table = (
        bench.speed(arguments.seeds, arguments.work)
        if arguments.part == "speed"
        else bench.agreement(20, 80_000, arguments.out)
    )
    print(hrl.analysis.to_markdown(table))


if __name__ == "__main__":
    main()
