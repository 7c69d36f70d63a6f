"""Hierarchies and a flat learner in mazes, under SME and ME, without teleports and with them.

Seeds are from 0; the settings were chosen on seeds from 5000. Each seed that ends is added to a table, so repeat a
command to resume it.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from seed_table import SeedTable

import hrl_jax as hrl

TELEPORT, EPISODES = 0.1, 32
COLUMNS = ["learner", "maze", "frames", "seed", "minutes", "sme", "me", "sme teleports", "me teleports"]


class Study(NamedTuple):
    learner: str
    maze: str
    frames: int
    settings: tuple[tuple[str, Any], ...] = ()  # of the maze


DENSE = (("reward", "dense"),)
STUDIES = {
    "planner-ant": Study("graph-planner", "ant-umaze", 500_000),
    "planner-point": Study("graph-planner", "point-umaze", 50_000),
    "planner-bottleneck": Study("graph-planner", "point-bottleneck", 50_000),
    "planner-large": Study("graph-planner", "point-large-maze", 200_000),
    "hiro-point": Study("hiro", "point-umaze", 150_000, DENSE),
}


def scores(study: Study, seed: int) -> list[Any]:
    """The core-minutes of training and compiling, and the shares of episodes that succeed."""
    env, started = hrl.envs.make(study.maze).replace(**dict(study.settings)), time.process_time()
    options: Any = {"evals": 1, "eval_episodes": EPISODES, "progress": False, "block_size": 1}
    runs = hrl.sweep(study.learner, env, seeds=[seed], frames=study.frames, **options)
    minutes, teleported = (time.process_time() - started) / 60, hrl.evaluate(runs, env={"teleport": TELEPORT})
    shares = (each.scores("success", mode=mode).iloc[0, 0] for each in (runs, teleported) for mode in ("sme", "me"))
    return [round(minutes, 1), *shares]


def row(study: Study, seeds: int, path: Path) -> dict[str, str]:
    table = SeedTable(path, COLUMNS).of(study[:3], range(seeds), lambda seed: scores(study, seed))
    return {name: f"{table[name].mean():.2f}" for name in COLUMNS[4:]} | {
        "every seed, SME": " ".join(f"{share:.2f}" for share in table["sme"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--table", type=Path, default=Path("runs/mazes.csv"), help="of every seed so far")
    arguments = parser.parse_args()
    rows = {name: row(STUDIES[name], arguments.seeds, arguments.table) for name in arguments.studies or STUDIES}
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("study")))


if __name__ == "__main__":
    main()
