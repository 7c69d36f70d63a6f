"""Hierarchies and flat learners in mazes, under SME and ME, without teleports and with them, with seeds from 0.

`--tune` searches a learner's settings instead, on shorter runs of seed 5000. Each run that ends is added to a table, so
repeat a command to resume it.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from maze_rivals import CHANGES, CHOSEN, STARTS
from scipy import stats
from seed_table import SeedTable, climb

import hrl_jax as hrl

TELEPORT, EPISODES, TUNING_SEED = 0.1, 32, 5000
COLUMNS = ["learner", "maze", "frames", "seed", "minutes", "training", "sme", "me", "sme teleports", "me teleports"]


class Task(NamedTuple):
    body: str
    env: Any
    frames: int
    seeds: int
    tuning_frames: int = 0


ANT = hrl.envs.make("ant-umaze")
TASKS = {
    "point-umaze": Task("point", hrl.envs.make("point-umaze"), 100_000, 10, 50_000),
    "ant-umaze": Task("ant", ANT, 500_000, 3, 150_000),
    "ant-umaze-egocentric": Task("ant", ANT.replace(egocentric=True), 500_000, 3),
    "point-bottleneck": Task("point", hrl.envs.make("point-bottleneck"), 50_000, 5),
    "point-large-maze": Task("point", hrl.envs.make("point-large-maze"), 200_000, 3),
    "ant-bottleneck": Task("ant", hrl.envs.make("ant-bottleneck"), 500_000, 1),
    "ant-large-maze": Task("ant", hrl.envs.make("ant-large-maze"), 1_000_000, 1),
}


def scores(learner: Any, env: Any, frames: int, deploy: bool, seed: int) -> list[Any]:
    """The core-minutes, and the shares that succeed of the last 100 training episodes and of deployed ones.

    A planner's training episodes go on to explore, so the first share says little of it.
    """
    env, started = env.replace(reward="dense") if isinstance(learner, hrl.HIRO) else env, time.process_time()
    options: Any = {"evals": int(deploy), "eval_episodes": EPISODES, "progress": False, "block_size": 1}
    runs = hrl.sweep(learner, env, seeds=[seed], frames=frames, **options)
    row = [round((time.process_time() - started) / 60, 1), runs.scores("success", mode="training").iloc[0, 0].round(3)]
    modes = ("sme", "me") if learner.depth > 1 else (None, None)
    deployed = (runs, hrl.evaluate(runs, env={"teleport": TELEPORT})) if deploy else ()
    return row + [each.scores("success", mode=mode).iloc[0, 0] for each in deployed for mode in modes]


def tune(table: SeedTable, name: str, maze: str) -> None:
    """By the success of training episodes, whose goals are everywhere: so early, few reach the far end."""
    task = TASKS[maze]

    def score(label: str, settings: dict[str, Any]) -> float:
        run = functools.partial(scores, STARTS[name].replace(**settings), task.env, task.tuning_frames, False)
        return table.of([f"{name}, {label}", maze, task.tuning_frames], [TUNING_SEED], run)["training"].item()

    print(name, maze, climb(CHANGES[name], score))


def row(table: SeedTable, name: str, maze: str, seeds: int | None) -> dict[str, str]:
    task = TASKS[maze]
    run = functools.partial(
        scores, STARTS[name].replace(**CHOSEN.get((name, task.body), {})), task.env, task.frames, True
    )
    runs = table.of([name, maze, task.frames], range(seeds or task.seeds), run)
    means = {column: f"{runs[column].mean():.2f}" for column in COLUMNS[4:]}
    gains = runs["me teleports"] - runs["sme teleports"]
    return means | {
        "ME − SME with teleports": f"{gains.mean():.2f} ± {stats.t.ppf(0.975, len(gains) - 1) * gains.sem():.2f}",
        "every seed, SME": " ".join(f"{share:.2f}" for share in runs["sme"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maze", choices=TASKS)
    parser.add_argument("learners", nargs="*", default=["graph-planner"], help=", ".join(STARTS))
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--table", type=Path, default=Path("runs/mazes.csv"), help="of every run so far")
    arguments = parser.parse_args()
    table = SeedTable(arguments.table, COLUMNS)
    if arguments.tune:
        for name in arguments.learners:
            tune(table, name, arguments.maze)
    else:
        rows = {name: row(table, name, arguments.maze, arguments.seeds) for name in arguments.learners}
        print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("learner")))


if __name__ == "__main__":
    main()
