"""The seconds that a sweep spends identifying code, and checking a user's environment, with nothing cached."""

import time
from typing import Any

import pandas as pd
from gymnax.wrappers.purerl import LogWrapper

import hrl_jax as hrl
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.grid import Grid


def own(cls: type) -> Any:
    """A subclass counts as a user's code."""
    return type(f"My{cls.__name__}", (cls,), {"__module__": __name__})()


CASES = {
    "the library's own": ("hac", "ant-reacher"),
    "a wrapper of CartPole": ("ppo", LogWrapper(hrl.envs.make("gymnax:CartPole-v1"))),
    "a subclass of Minecraft": ("ppo", own(hrl.envs.Minecraft)),
    "a subclass of the ant": ("hac", own(hrl.envs.AntReacher)),
    "a subclass of OptionCritic": (own(hrl.OptionCritic), "fourrooms"),
    "a subclass of PPO": (own(hrl.PPO), "gymnax:CartPole-v1"),
    "a subclass of HAC": (own(hrl.HAC), "point-reacher"),
}


def main() -> None:
    rows = {}
    for name, (learner, env) in CASES.items():
        job, started = (
            Grid(learner, env, None, None).points(ExperimentProtocol(frames=10_000))[0].job,
            time.perf_counter(),
        )
        _ = job.code
        identified = time.perf_counter()
        job.check_env()
        rows[name] = {"identity": identified - started, "quick tests": time.perf_counter() - identified}
    print(hrl.analysis.to_markdown(pd.DataFrame(rows).T.round(2)))


if __name__ == "__main__":
    main()
