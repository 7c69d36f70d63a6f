"""What PPO reaches with a memory on MemoryChain, and with a convolution on MinAtar's Breakout."""

import argparse
from typing import Any

import hrl_jax as hrl

STUDIES: dict[str, dict[str, Any]] = {
    "memory": {
        "learner": hrl.PPO(),
        "env": "gymnax:MemoryChain-bsuite",
        "grid": {"network": ["mlp", "gru"]},
        "seeds": 8,
        "frames": 50_000,
        "eval_episodes": 1000,
    },
    "breakout": {
        "learner": hrl.PPO(
            num_envs=64, epochs=2, minibatches=16, learning_rate=hrl.Linear(3e-3, 0), entropy_weight=hrl.Linear(0.1, 0)
        ),
        "env": "gymnax:Breakout-MinAtar",
        "seeds": 4,
        "frames": 5_000_000,
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=list(STUDIES))
    runs = hrl.sweep(**STUDIES[parser.parse_args().study], evals=1)
    print(runs.scores().T.round(2).to_string(), hrl.analysis.to_text(runs.summary()), sep="\n")
