"""Logs a sweep to TensorBoard as it runs. Needs tensorboardX; view it with `tensorboard --logdir LOGS`."""

import argparse
import collections
from pathlib import Path

import pandas as pd
from tensorboardX import SummaryWriter

import hrl_jax as hrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--seeds", type=int, default=256)
    arguments = parser.parse_args()
    frameworks = list(hrl.hierarchy.FRAMEWORKS)
    writers = {name: SummaryWriter(str(arguments.logs / name)) for name in frameworks}
    seen: dict[tuple[str, str, int], list[float]] = collections.defaultdict(list)

    def log(segment: pd.DataFrame) -> None:
        # Blocks report separately, so a point is drawn once all of its seeds are in.
        for point, rows in segment.groupby(["framework", "mode", "episodes"]):
            seen[point] += rows["steps"].tolist()
            if len(seen[point]) == arguments.seeds:
                framework, mode, episodes = point
                writers[framework].add_scalar(f"steps/{mode}", pd.Series(seen.pop(point)).mean(), episodes)

    hrl.sweep(
        "option-critic", "fourrooms", grid={"framework": frameworks}, seeds=arguments.seeds, episodes=1000, callback=log
    )
    for writer in writers.values():
        writer.close()


if __name__ == "__main__":
    main()
