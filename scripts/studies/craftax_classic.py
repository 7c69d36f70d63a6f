"""`SubtaskGraph` and flat learners on Craftax-Classic: mean returns after a million frames, with seeds from 0.

`--tune` searches a learner's settings instead, on shorter runs of seed 5000. Each run that ends is added to a
table, so repeat a command to resume it.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import optax
import pandas as pd
from graph_rivals import changed, each_of
from seed_table import SeedTable, climb

import hrl_jax as hrl

COLUMNS = ["learner", "frames", "seed", "minutes", "return", "achievements", "return under ME"]
FRAMES, EPISODES = 1_000_000, 64
TUNING_FRAMES, TUNING_EPISODES, TUNING_SEED = 250_000, 256, 5000

# γ and λ are those reported for a million frames of this game.
_BATCHES: dict[str, Any] = {"num_envs": 32, "unroll": 64, "minibatches": 8, "epochs": 4}
_SHARED: dict[str, Any] = {"discount": 0.925, "normalize": False}
_PPO = hrl.PPO(**_BATCHES, **_SHARED, gae_lambda=0.625, entropy_weight=0.01, learning_rate=hrl.Linear(2e-3, 0))
LEARNERS: dict[str, Any] = {
    "ppo": _PPO,
    "ppo-gru": _PPO.replace(network="gru"),
    "ppo-gru-tuned": _PPO.replace(network="gru", bonus=hrl.bonuses.Rises(weight=0.3, repeats=0.5), normalize=True),
    "pqn": hrl.PQN(**_BATCHES, **_SHARED, trace_decay=0.625, epsilon=0.05),
    "subtask-graph": hrl.SubtaskGraph(),
}
# Made in turn, on the best settings so far.
CHANGES = {
    "ppo-gru": each_of(
        bonus=[hrl.bonuses.Rises(weight=0.3, repeats=0.5)],
        network=[hrl.networks.GRU(before=hrl.networks.MLP(hidden=(64,), layer_norm=True))],
        num_envs=[16],
        unroll=[32],
        learning_rate=[hrl.Linear(1e-3, 0), hrl.Linear(4e-3, 0)],
        entropy_weight=[0.003, 0.03],
        discount=[0.85, 0.96],
        gae_lambda=[0.4, 0.8],
        clip=[0.35],
        optimizer=[functools.partial(optax.adamw, weight_decay=0.1)],
        normalize=[True],
    ),
}


def scores(learner: Any, frames: int, episodes: int, seed: int) -> list[float]:
    started = time.process_time()
    runs = hrl.sweep(
        learner, "craftax:classic", seeds=[seed], frames=frames, evals=1, eval_episodes=episodes, progress=False
    )
    wanted = [("return", "sme"), ("achievements", "sme"), ("return", "me" if learner.depth > 1 else "sme")]
    figures = [runs.scores(metric, mode=mode).iloc[0, 0] for metric, mode in wanted]
    return [round(float(figure), 3) for figure in ((time.process_time() - started) / 60, *figures)]


def tune(table: SeedTable, name: str) -> None:
    def score(label: str, settings: dict[str, Any]) -> float:
        run = functools.partial(scores, changed(LEARNERS[name], settings), TUNING_FRAMES, TUNING_EPISODES)
        return table.of([f"{name}, {label}", TUNING_FRAMES], [TUNING_SEED], run)["return"].item()

    print(name, climb(CHANGES[name], score))


def row(table: SeedTable, name: str, seeds: list[int]) -> dict[str, str]:
    runs = table.of([name, FRAMES], seeds, functools.partial(scores, LEARNERS[name], FRAMES, EPISODES))
    means = {column: f"{runs[column].mean():.2f}" for column in COLUMNS[3:]}
    return means | {"every seed": " ".join(f"{score:.2f}" for score in runs["return"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", help=", ".join(LEARNERS))
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--table", type=Path, default=Path("runs/craftax.csv"), help="of every run so far")
    arguments = parser.parse_args()
    table = SeedTable(arguments.table, COLUMNS)
    if arguments.tune:
        for name in arguments.learners or CHANGES:
            tune(table, name)
    else:
        rows = {name: row(table, name, arguments.seeds) for name in arguments.learners or LEARNERS}
        print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("learner")))


if __name__ == "__main__":
    main()
