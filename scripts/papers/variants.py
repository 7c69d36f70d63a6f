"""The effect of each variant of tabular option-critic on Fourrooms."""

import argparse
import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd
from reporting import interval
from scipy import special, stats

import hrl_jax as hrl

VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "cost 0.01": {"deliberation_cost": 0.01},
    "cost 0.1": {"deliberation_cost": 0.1},
    "termination critic": {"ending_rate": 0.25, "termination_rate": 0},
    "3 levels of 2": {"levels": 3, "num_options": 2},
    "uniform root": {"epsilon": 1},
    "uniform root with interests": {"epsilon": 1, "interest_rate": 15},
    "uniform root with multi-option updates": {"epsilon": 1, "sharing": 1},
    "eigenoptions": {"eigen_weight": 0.1},
    "multi-option": {"sharing": 0.3},
    "cost 0.1 with a learned interrupt": {"deliberation_cost": 0.1, "interrupt_rate": 10},
}
PLAYED = 16  # agents whose options are measured


def endings(runs: hrl.Runs) -> dict[str, str]:
    """Under SME: the frames that an option lasts, and the entropy of the cell in which it ends, given the option."""
    agents, durations, entropies = [runs.agent(seed, mode="sme") for seed in runs.seeds[:PLAYED]], [], []
    play = jax.jit(jax.vmap(lambda state, n: dataclasses.replace(agents[0], state=state).rollout(n, 200), (None, 0)))
    for agent in agents:
        played = jax.device_get(play(agent.state, np.arange(200)))
        cells, options = played.next_observation[played.valid], played.subtask[played.valid]
        counts = np.zeros(agent.state.termination.shape)
        ends = np.maximum(
            special.expit(np.asarray(agent.state.termination))[cells, options], played.terminated[played.valid]
        )
        np.add.at(counts, (cells, options), ends)
        durations.append(len(cells) / counts.sum())
        entropies.append(stats.entropy(counts.ravel()) - stats.entropy(counts.sum(0)))
    return {"duration": interval(durations, 1), "ending entropy": interval(entropies, 2)}


def tabular(seeds: int) -> pd.DataFrame:
    rows = {}
    for name, settings in VARIANTS.items():
        learner = hrl.OptionCritic(**settings)
        runs = hrl.sweep(learner, "fourrooms", seeds=seeds, episodes=1000, evals=1, modes=["guided"])
        moved = hrl.sweep(learner, "fourrooms-transfer", seeds=seeds, episodes=1200, evals=0).episodes["steps"]
        rows[name] = {mode: interval(runs.scores(mode=mode), 1) for mode in ("sme", "me", "guided")} | {
            "training": interval(runs.episodes["steps"].mean("episode"), 1),
            "after the goal moves": interval(moved[:, 1000:].mean("episode")),
        }
        rows[name] |= endings(runs) if learner.levels == 2 else {}
    return pd.DataFrame(rows).T.fillna("").rename_axis("variant")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=256)
    print(hrl.analysis.to_markdown(tabular(parser.parse_args().seeds)))


if __name__ == "__main__":
    main()
