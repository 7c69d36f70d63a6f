"""Training frames per second of tabular option-critic, beside a NumPy loop and plain vmap, on any device."""

import argparse
from typing import Any

import jax
import numpy as np
import pandas as pd
from baselines import numpy_rate, vmap_rate

import hrl_jax as hrl


def rooms(side: int) -> hrl.envs.Grid:
    cells, middle = np.full((side, side), "."), side // 2
    cells[middle, :] = cells[:, middle] = "#"
    cells[middle, [middle // 2, -middle // 2]] = cells[[middle // 2, -middle // 2], middle] = "."
    cells[middle, -middle // 2] = "G"
    return hrl.envs.Grid(grid="\n".join(map("".join, cells)), slip=1 / 3)


def sweep_rate(env: Any, options: int, seeds: int, **budget: Any) -> float:
    timing = hrl.sweep(hrl.OptionCritic(num_options=options), env, seeds=seeds, evals=0, **budget).timing
    return timing.frames / timing.train_s


def main() -> None:
    device = jax.local_devices()[0]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2048 if device.platform == "cpu" else 65_536)
    parser.add_argument("--frames", type=int, default=40_000, help="of each seed; the episode budget is a 40th")
    arguments = parser.parse_args()
    seeds, frames, rows = arguments.seeds, arguments.frames, {}
    cases = [("Fourrooms", hrl.envs.FourRooms(), options, seeds) for options in (4, 8, 16)]
    cases.append(("31 × 31 rooms", rooms(31), 4, seeds // 4))
    for name, env, options, count in cases:
        by_frames = sweep_rate(env, options, count, frames=frames)
        by_episodes = sweep_rate(env, options, count, episodes=frames // 40)
        loop = numpy_rate(env.model(), options, frames)
        # Plain vmap gets the batch size that suits it best.
        plain = max(vmap_rate(env.model(), options, frames // 4, batch) for batch in {min(count, 128), count})
        rows[name, options] = {
            "frame budget": by_frames / 1e6,
            "episode budget": by_episodes / 1e6,
            "plain vmap": plain / 1e6,
            "NumPy loop": loop / 1e6,
            "× vmap": by_frames / plain,
            "× NumPy": by_frames / loop,
        }
    print(f"Million frames a second on {jax.local_device_count()} × {device.device_kind}, with JAX {jax.__version__}\n")
    table = pd.DataFrame(rows).T.rename_axis(["map", "options"])
    print(hrl.analysis.to_markdown(table.map(lambda figure: float(f"{figure:.3g}"))))


if __name__ == "__main__":
    main()
