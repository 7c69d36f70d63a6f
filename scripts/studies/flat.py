"""What the flat learners reach on common benchmarks: each seed's mean return over deployed episodes at the end."""

import argparse
from typing import Any

import pandas as pd

import hrl_jax as hrl

# γ and λ are those reported for a million frames of Craftax-Classic. No learner's settings were searched here.
CRAFTAX: dict[str, Any] = {
    "num_envs": 32,
    "unroll": 64,
    "minibatches": 8,
    "epochs": 4,
    "discount": 0.925,
    "normalize": False,
}
CRAFTAX_PPO = hrl.PPO(**CRAFTAX, gae_lambda=0.625, entropy_weight=0.01, learning_rate=hrl.Linear(2e-3, 0))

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
    "ppo-craftax": (CRAFTAX_PPO, "craftax:classic", 1_000_000, 5),
    "ppo-gru-craftax": (CRAFTAX_PPO.replace(network="gru"), "craftax:classic", 1_000_000, 5),
    "pqn-craftax": (hrl.PQN(**CRAFTAX, trace_decay=0.625, epsilon=0.05), "craftax:classic", 1_000_000, 5),
    "graph-craftax": ("subtask-graph", "craftax:classic", 1_000_000, 5),  # a hierarchy, to set beside them
}


def row(name: str) -> dict[str, Any]:
    learner, env, frames, seeds = STUDIES[name]
    runs = hrl.sweep(learner, env, seeds=seeds, frames=frames, evals=1, eval_episodes=64)
    scores, hierarchy = runs.scores("return").iloc[:, 0], learner == "subtask-graph"
    return {
        "frames": f"{frames:,}",
        "mean": f"{scores.mean():.3g}",
        "every seed": " ".join(f"{score:.3g}" for score in scores),
        "under ME": " ".join(f"{x:.3g}" for x in runs.scores("return", mode="me").iloc[:, 0]) if hierarchy else "",
        "achievements": f"{runs.scores('achievements').mean().item():.2f}" if "craftax" in env else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    rows = {name: row(name) for name in parser.parse_args().studies or STUDIES}
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("study")))


if __name__ == "__main__":
    main()
