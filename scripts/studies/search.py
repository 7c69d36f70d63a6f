"""A search for the most sample-efficient learner on get-gold and get-gem, with the same budget for each.

`tune` tries 8 random settings of each learner, then 6 changes to its best, on get-gem with seeds from 5000.
`report` runs its choices on seeds from 0, and `ablate` undoes each setting of the best hierarchy in turn.
A seed has its own map. Repeat a command to resume it.
"""

import argparse
import sys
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
    "skill-chaining": OFF_POLICY | {"gestation": [1, 3], "trail": [10, 40]},
}
CHANGES: dict[str, dict[str, Any]] = {
    "ppo": {"unroll": 32, "epochs": 8, "entropy_weight": 0.1, "learning_rate": 2e-3, "discount": 0.97, "clip": 0.4},
    "dqn": {
        "gradient_steps": 2,
        "target_period": 125,
        "epsilon": 0.3,
        "learning_rate": 2e-3,
        "discount": 0.97,
        "exploration_fraction": 0.15,
    },
    "proximal-option-critic": {
        "unroll": 32,
        "epochs": 8,
        "discount": 0.99,
        "entropy_weight": 0.1,
        "framework": "psif-1s",
        "num_options": 4,
    },
    "deep-option-critic": {
        "entropy_weight": 0.01,
        "unroll": 1,
        "learning_rate": 1e-3,
        "discount": 0.97,
        "framework": "psif-1s",
        "num_options": 2,
    },
    "skill-chaining": {
        "gradient_steps": 2,
        "target_period": 125,
        "epsilon": 0.3,
        "framework": "psif-1s",
        "num_options": 2,
        "exploration_fraction": 0.02,
    },
}
TUNING_SEEDS, DRAWS = range(5000, 5003), 8
# What `tune` chose, so that the other parts do not need its hour, and the frames that they allow each learner.
CHOSEN: dict[str, tuple[dict[str, Any], int]] = {
    "dqn": (
        {"learning_rate": 1e-3, "discount": 0.95, "target_period": 125, "exploration_fraction": 0.15}
        | {"epsilon": 0.15, "gradient_steps": 2},
        200_000,
    ),
    "proximal-option-critic": (
        {"learning_rate": 2e-3, "entropy_weight": 0.1, "gae_lambda": 0.9, "deliberation_cost": 0.03}
        | {"root_entropy_weight": 0.3, "unroll": 32, "framework": "psif-1s"},
        200_000,
    ),
    "skill-chaining": (
        {"learning_rate": 1e-3, "discount": 0.98, "target_period": 250, "exploration_fraction": 0.15, "epsilon": 0.3}
        | {"gestation": 3, "trail": 10, "gradient_steps": 2, "num_options": 2},
        200_000,
    ),
    "ppo": ({}, 300_000),
    "deep-option-critic": ({"entropy_weight": 0.01, "unroll": 1}, 300_000),
}
FLAT, HIERARCHY = "dqn", "proximal-option-critic"  # the best of each kind in tuning


def frames_needed(runs: hrl.Runs) -> np.ndarray:
    """For each seed, the frames until the median of its last 50 training episodes is 60 steps; inf if it never is."""
    steps = pd.DataFrame(runs.episodes["steps"].values.reshape(len(runs.seeds), -1).T)
    return steps.cumsum().where(steps.rolling(WINDOW).median() <= GOOD).min().fillna(np.inf).to_numpy()


def attempt(name: str, settings: dict[str, Any], task: str, seeds: range, frames: int, folder: Path) -> np.ndarray:
    """`frames_needed` within a budget. Exploration falls as it would over the full one."""
    label, settings = "-".join(f"{key}={value}" for key, value in settings.items()), dict(settings)
    framework, learner = settings.pop("framework", None), hrl.learners.LEARNERS[name](**settings)
    if hasattr(learner, "exploration_fraction"):
        learner = learner.replace(exploration_fraction=learner.exploration_fraction * (FRAMES / frames))
    out = folder / f"{name}-{task}-{seeds[0]}-{frames}-{label}"
    return frames_needed(hrl.sweep(learner, task, framework=framework, seeds=seeds, frames=frames, evals=0, out=out))


def budget(score: float) -> int:
    """Enough to tell whether a setting does about as well as this score."""
    return int(min(np.ceil(1.6 * score / 50_000) * 50_000, FRAMES))


def tune(name: str, folder: Path) -> tuple[float, dict[str, Any]]:
    """The best geometric mean of `frames_needed`, and its settings. Not getting there counts as 800,000 frames."""
    rng, best = np.random.default_rng(0), (np.inf, dict[str, Any]())
    drawn = [{key: values[rng.integers(len(values))] for key, values in SPACES[name].items()} for _ in range(DRAWS - 1)]
    for number, settings in enumerate([{}, *drawn, *({key: value} for key, value in CHANGES[name].items())]):
        settings, frames = (settings, FRAMES) if number < DRAWS else (best[1] | settings, budget(best[0]))
        needed = attempt(name, settings, "get-gem", TUNING_SEEDS, frames, folder)
        print(name, settings, needed, file=sys.stderr)
        if (score := stats.gmean(np.minimum(needed, 2 * FRAMES))) < best[0]:
            best = score, settings
    return best


def row(needed: np.ndarray, frames: int, reference: np.ndarray) -> dict[str, str]:
    """Thousands of frames, and their ratio to a reference's. A seed that never got there counts as the budget."""
    logs = np.log(np.minimum(needed, frames) / np.minimum(reference, frames))
    low, high = np.exp(stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs) + 1e-12))
    return {
        "median": f"{np.median(needed) / 1000:.0f}",
        "every seed": " ".join(f"{each / 1000:.0f}" if each < np.inf else f">{frames // 1000}" for each in needed),
        "ratio": f"{np.exp(logs.mean()):.2f} ({low:.2f} to {high:.2f})",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tune", "report", "ablate"])
    parser.add_argument("learners", nargs="*", default=list(CHOSEN))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--runs", type=Path, default=Path("runs/search"), help="where the run folders go")
    arguments = parser.parse_args()
    if arguments.part == "tune":
        for name in arguments.learners:
            print("{}: {:,.0f} frames with {}".format(name, *tune(name, arguments.runs)))
        return

    def fresh(name: str, task: str, settings: dict[str, Any] | None = None) -> tuple[np.ndarray, int]:
        chosen, frames = CHOSEN[name]
        return attempt(name, settings or chosen, task, range(arguments.seeds), frames, arguments.runs), frames

    rows, best = dict[tuple[str, str], dict[str, str]](), CHOSEN[HIERARCHY][0]
    if arguments.part == "report":
        for task in ("get-gem", "get-gold"):
            rows |= {(task, name): row(*fresh(name, task), fresh(FLAT, task)[0]) for name in arguments.learners}
    else:
        undone = {f"default {key}": {k: v for k, v in best.items() if k != key} for key in best}
        for label, settings in ({"the best": best, "one option": best | {"num_options": 1}} | undone).items():
            rows[HIERARCHY, label] = row(*fresh(HIERARCHY, "get-gem", settings), fresh(HIERARCHY, "get-gem")[0])
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis(["", "setting"])))


if __name__ == "__main__":
    main()
