"""The time and memory that it takes to save the largest checkpoint that a block can have by default."""

import argparse
import resource
import tempfile
import time
from typing import Any

import hrl_jax as hrl
from hrl_jax.sweeps.block import Block

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2600, help="of DQN on CartPole; the default makes 6 GB")
    parser.add_argument("--under", default=".", help="a folder on the file system to measure")
    asked, save = parser.parse_args(), Block.save

    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def timed(block: Block, folder: Any, name: str) -> None:
        started, before = time.perf_counter(), peak()
        save(block, folder, name)
        seconds, size = time.perf_counter() - started, folder.block(name).stat().st_size
        print(f"{size / 1e9:.1f} GB in {seconds:.1f} s; the peak of memory rose by {(peak() - before) / 1e9:.2f} GB")

    Block.save = timed  # type: ignore[assignment, method-assign]
    with tempfile.TemporaryDirectory(dir=asked.under) as out:
        options: dict[str, Any] = {"seeds": asked.seeds, "block_size": asked.seeds, "keep_state": True, "threads": 1}
        hrl.sweep("dqn", "gymnax:CartPole-v1", frames=8, evals=0, out=out, **options)
