"""What the on-policy learners reach on continuous actions, with their defaults and with those for discrete actions."""

import argparse

import pandas as pd

import hrl_jax as hrl

TASKS = {"gymnax:Pendulum-v1": 500_000, "gymnax:Reacher-misc": 300_000, "brax:inverted_pendulum": 150_000}
LEARNERS = {
    "random": hrl.Random(),
    "ppo": hrl.PPO(),
    "ppo, as for discrete actions": hrl.PPO(entropy_weight=0.05, epochs=4, fit_actions=False),
    "a2c": hrl.A2C(),
    "proximal-option-critic": hrl.ProximalOptionCritic(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    seeds, columns = parser.parse_args().seeds, {}
    for task, frames in TASKS.items():
        scores = hrl.sweep(LEARNERS, task, seeds=seeds, frames=frames, evals=1, eval_episodes=16).scores()
        columns[f"{task}, {frames:,} frames"] = scores.apply(lambda each: " ".join(f"{v:.0f}" for v in sorted(each)))
    print(hrl.analysis.to_markdown(pd.DataFrame(columns)))


if __name__ == "__main__":
    main()
