"""A search for the most sample-efficient learner on get-gold and get-gem, with the same budget for each.

`tune` draws settings at random and tries them on seeds from 5000. `report` runs each learner's best, and
ablations of the best hierarchy, on seeds from 0. A seed has its own map. Repeat a command to resume it.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import hrl_jax as hrl

GOOD, WINDOW, FRAMES = 60, 50, 400_000
ON_POLICY: Any = {
    "learning_rate": [1e-3, 2e-3, 4e-3],
    "entropy_weight": [0.02, 0.05, 0.1, 0.2],
    "discount": [0.9, 0.95, 0.98],
    "gae_lambda": [0.9, 0.95, 1.0],
}
OFF_POLICY: Any = {
    "learning_rate": [3e-4, 1e-3],
    "discount": [0.9, 0.95, 0.98],
    "target_period": [250, 500, 1000],
    "exploration_fraction": [0.05, 0.15, 0.3],
    "epsilon": [0.05, 0.15],
}
SPACES: dict[str, dict[str, list[Any]]] = {
    "ppo": ON_POLICY,
    "dqn": OFF_POLICY,
    "proximal-option-critic": ON_POLICY | {"deliberation_cost": [0, 0.01, 0.03], "root_entropy_weight": [0.03, 0.3]},
    "deep-option-critic": OFF_POLICY
    | {"deliberation_cost": [0.0, 0.003], "policy_rate": [3e-4, 1e-3], "entropy_weight": [3e-4, 1e-3, 3e-3]},
}


def frames_needed(runs: hrl.Runs) -> np.ndarray:
    """For each seed, the frames until the median of its last 50 training episodes is 60 steps; inf if it never is."""
    steps = pd.DataFrame(runs.episodes["steps"].values.reshape(len(runs.seeds), -1).T)
    return steps.cumsum().where(steps.rolling(WINDOW).median() <= GOOD).min().fillna(np.inf).to_numpy()


def run(name: str, settings: dict[str, Any], task: str, seeds: range, folder: Path, evals: int = 0) -> hrl.Runs:
    settings, label = dict(settings), "-".join(f"{value}" for value in settings.values())
    framework, out = settings.pop("framework", None), folder / f"{name}-{task}-{seeds[0]}-{label}"
    return hrl.sweep(
        name,
        task,
        settings=settings,
        framework=framework,
        seeds=seeds,
        frames=FRAMES,
        evals=evals,
        eval_episodes=20,
        out=out,
    )


def tune(name: str, draws: int, folder: Path) -> pd.DataFrame:
    """The defaults and some random settings, best first. A seed that never gets there counts as twice the budget."""
    rng, rows = np.random.default_rng(0), []
    for draw in range(draws):
        settings = {key: values[rng.integers(len(values))] for key, values in SPACES[name].items()} if draw else {}
        needed = frames_needed(run(name, settings, "get-gem", range(5000, 5003), folder))
        rows.append({"settings": settings, "score": stats.gmean(np.minimum(needed, 2 * FRAMES)), "frames": needed})
    return pd.DataFrame(rows).sort_values("score", kind="stable")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tune", "report"])
    parser.add_argument("learners", nargs="*", default=list(SPACES))
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--runs", type=Path, default=Path("runs/search"), help="where the run folders go")
    arguments = parser.parse_args()
    tuned = {name: tune(name, arguments.draws, arguments.runs) for name in arguments.learners}
    for name, table in tuned.items():
        for each in table.itertuples():
            print(name, f"{each.score:,.0f}", each.frames, *each.settings.values())


if __name__ == "__main__":
    main()
