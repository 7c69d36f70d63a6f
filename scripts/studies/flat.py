"""What the flat learners reach on common benchmarks: each seed's mean return over deployed episodes at the end."""

import argparse
from typing import Any

import pandas as pd

import hrl_jax as hrl

# A learner, an environment, frames and seeds.
STUDIES: dict[str, tuple[Any, str, int, int]] = {
    "pqn-cartpole": ("pqn", "gymnax:CartPole-v1", 500_000, 8),
    "pqn-doorkey": ("pqn", "xminigrid:DoorKey-5x5", 500_000, 8),
    "sac-pendulum": ("sac", "gymnax:Pendulum-v1", 50_000, 8),
    "td3-pendulum": ("td3", "gymnax:Pendulum-v1", 50_000, 8),
    "ppo-breakout": ("ppo", "gymnax:Breakout-MinAtar", 3_000_000, 3),
    "ppo-invaders": ("ppo", "gymnax:SpaceInvaders-MinAtar", 3_000_000, 3),
    "pqn-breakout": ("pqn", "gymnax:Breakout-MinAtar", 1_500_000, 3),
    "pqn-asterix": ("pqn", "gymnax:Asterix-MinAtar", 1_500_000, 3),
}


def row(name: str) -> dict[str, Any]:
    learner, env, frames, seeds = STUDIES[name]
    runs = hrl.sweep(learner, env, seeds=seeds, frames=frames, evals=1, eval_episodes=64)
    scores = runs.scores("return").iloc[:, 0]
    return {
        "frames": f"{frames:,}",
        "mean": f"{scores.mean():.3g}",
        "every seed": " ".join(f"{score:.3g}" for score in scores),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    rows = {name: row(name) for name in parser.parse_args().studies or STUDIES}
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("study")))


if __name__ == "__main__":
    main()
