"""Small run folders that a release wrote: one for each learner, and one that is unfinished.

`python tests/released.py FOLDER` writes them, and what that release read from them. Run it once, with the
release installed, and never again for the same FOLDER.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np

import hrl_jax as hrl

MAP = hrl.envs.Grid(grid="S...\n.##.\n...G", slip=0.2, max_steps=20)
SHARED = {"seeds": 2, "frames": 240, "evals": 2, "eval_episodes": 4, "evaluation": "sampled", "threads": 1}
BATCH = {"hidden": (4,), "num_envs": 2, "unroll": 4}
REPLAY = BATCH | {"capacity": 64, "batch_size": 8, "learning_starts": 16}
PENDULUM = {"env": "gymnax:Pendulum-v1", "settings": {"env.max_steps_in_episode": 20}}

CASES = {
    "a2c": {"learner": hrl.A2C(**BATCH), **PENDULUM},
    "actor-critic": {"learner": "actor-critic", "env": MAP},
    "deep-option-critic": {"learner": hrl.DeepOptionCritic(**REPLAY), "env": MAP, "framework": "psif-1s"},
    "dqn": {"learner": hrl.DQN(**REPLAY), "env": "gymnax:CartPole-v1"},
    "feudal": {"learner": hrl.FeUdal(**BATCH, horizon=2, goal_size=2, embedding=2), "env": MAP},
    "hac": {"learner": hrl.HAC(**REPLAY, gradient_steps=1, attempts=3), "env": hrl.envs.Pendulum(max_steps=20)},
    "option-critic": {"learner": "option-critic", "env": MAP, "framework": "psif-2s"},
    "ppo": {"learner": hrl.PPO(**BATCH), "env": MAP},
    "ppo-continuous": {"learner": hrl.PPO(**BATCH), **PENDULUM},
    "proximal-option-critic": {"learner": hrl.ProximalOptionCritic(**BATCH), **PENDULUM},
    "q-learning": {"learner": "q-learning", "env": MAP, "grid": {"epsilon": [0.1, 0.3]}},
    "random": {"learner": "random", "env": hrl.envs.Minecraft(task="get-wood", max_steps=30)},
    "skill-chaining": {"learner": hrl.SkillChaining(**REPLAY, timeout=5, trail=3), "env": MAP},
    "tree-q": {"learner": hrl.TreeQ(tree=(2,)), "env": MAP},
    "unfinished": {"learner": {"tabular": hrl.OptionCritic(), "deep": hrl.PPO(**BATCH)}, "env": MAP},
}


class Interrupted(Exception):
    pass


def interrupt(table):
    raise Interrupted


def contents(runs):
    """Every record, and the actions of one episode of each setting's agent."""
    read = {
        f"{name} {variable}": values.values
        for name in ("episodes", "evals")
        for variable, values in getattr(runs, name).items()
    }
    for number, setting in enumerate(runs.settings):
        if runs.finished(setting).all():
            read[f"actions {number}"] = runs.select(setting.labels).agent(1).rollout(0, 12).action
    return {name: np.asarray(values, float).round(5).tolist() for name, values in read.items()}


if __name__ == "__main__":
    root, expected = Path(sys.argv[1]), {}
    for name, arguments in CASES.items():
        if name == "unfinished":
            for learner in arguments["learner"].items():
                with contextlib.suppress(Interrupted):
                    hrl.sweep(**SHARED | arguments | {"learner": dict([learner])}, out=root / name, callback=interrupt)
            expected["unbroken"] = contents(hrl.sweep(**SHARED | arguments))
        else:
            hrl.sweep(**SHARED | arguments, out=root / name)
        shutil.rmtree(root / name / "locks")
        expected[name] = contents(hrl.load(root / name))
    (root / "expected.json").write_text(json.dumps(expected) + "\n")
