"""Where the time goes, for each learner on the kinds of environment that it takes, at sizes nothing was tuned to.

Each case runs from the command line with an empty compilation cache, then again from Python with that cache.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from scaling import measure, run

import hrl_jax as hrl

IMPORTS = "import jax, flax.linen, optax, chex, gymnax, xarray, pandas, scipy.stats"
SCRIPT = "import json, sys, hrl_jax as hrl; hrl.sweep(**json.loads(sys.argv[1])).summary()"
WIDE, DEEP = {"hidden": "96:48"}, {"hidden": "48:48:48"}
# The learner, the environment, the frames of a seed, and settings.
CASES: list[tuple[str, str, int, dict[str, Any]]] = [
    ("option-critic", "hall.toml", 200_000, {"num_options": 6}),
    ("option-critic", "hall.toml", 200_000, {"num_options": 3, "levels": 3}),
    ("q-learning", "hall.toml", 200_000, {}),
    ("actor-critic", "hall.toml", 200_000, {}),
    ("tree-q", "gridworld", 20_000, {"tree": "6:2"}),
    ("random", "build-bed", 200_000, {}),
    ("ppo", "hall.toml", 10_240, WIDE),
    ("ppo", "gymnax:Pendulum-v1", 10_240, DEEP),
    ("ppo", "brax:inverted_pendulum", 2048, WIDE),
    ("a2c", "gymnax:Acrobot-v1", 10_240, DEEP),
    ("dqn", "build-bed", 10_240, WIDE),
    ("deep-option-critic", "gymnax:Acrobot-v1", 10_240, DEEP),
    ("proximal-option-critic", "build-bed", 4096, WIDE),
    ("skill-chaining", "hall.toml", 4096, WIDE),
    ("feudal", "build-bed", 4096, WIDE),
    ("hac", "point-fourrooms", 1024, DEEP | {"levels": 3, "learning_starts": 0}),
    ("hac", "ant-reacher", 512, WIDE | {"learning_starts": 0}),
]


def start_up(folder: Path) -> pd.DataFrame:
    small = "-m hrl_jax run option-critic fourrooms --seeds 32 --episodes 100"
    commands = {"importing the dependencies": ["-c", IMPORTS], "--help": ["-m", "hrl_jax", "--help"]}
    commands["a small sweep"] = small.split()
    times = {name: [run(arguments, folder)["wall s"] for _ in range(4)] for name, arguments in commands.items()}
    table = pd.DataFrame({name: {"first s": each[0], "later s": min(each[1:])} for name, each in times.items()}).T
    return (
        table.assign(**{"× the imports": table["later s"] / table["later s"].iloc[0]}).round(2).rename_axis("command")
    )


def matrix(folder: Path, learners: list[str], seeds: list[int]) -> pd.DataFrame:
    Path(folder, "hall.toml").write_text(
        'slip = 0.1\nmax_steps = 300\ngrid = """\n' + ("." * 23 + "\n") * 8 + "." * 22 + 'G"""'
    )
    rows = {}
    for number, (learner, env, frames, settings) in enumerate(CASES):
        if learners and learner not in learners:
            continue
        settings = settings | ({"env.max_steps": 200} if env in ("build-bed", "ant-reacher") else {})
        words = [f"run {learner} {env} --frames {frames} --evals 1 --eval-episodes 8"]
        words += [f"--set {name}={value}" for name, value in settings.items()]
        label = " ".join([learner, *(f"{value} {name}" for name, value in settings.items() if name == "levels")])
        for count in seeds:
            row = measure(" ".join([*words, f"--seeds {count} --out {number}-{count}"]), folder)
            if count == seeds[0]:
                call = {"learner": learner, "env": env, "settings": settings, "frames": frames, "seeds": count}
                call |= {"evals": 1, "eval_episodes": 8}
                row["again from Python s"] = round(run(["-c", SCRIPT, json.dumps(call)], folder)["wall s"], 1)
            rows[label, env, count] = row
            print(label, env, count, row, file=sys.stderr, flush=True)
    return pd.DataFrame(rows).T.rename_axis(["learner", "environment", "seeds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["start-up", "matrix"])
    parser.add_argument("learners", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 100])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        os.environ["XDG_CACHE_HOME"] = name
        folder = Path(name)
        table = (
            start_up(folder) if arguments.part == "start-up" else matrix(folder, arguments.learners, arguments.seeds)
        )
    print(hrl.analysis.to_markdown(table))


if __name__ == "__main__":
    main()
