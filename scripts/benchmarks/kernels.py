"""The kernels in each loop of the programs, as XLA compiles them for an H100. No GPU is needed, and nothing runs.

A copy counts as a kernel. So does the test of an inner loop, once.

It needs `ptxas` on the PATH, and jax-cuda13-pjrt and jax-cuda13-plugin of JAX's version. HRL_JAX_TUNING applies.
"""

import argparse
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "driver_version": '"13.0.0"',
    "runtime_version": '"13.0.0"',
}
CASES = {
    "option-critic": ("option-critic", "fourrooms", 4096),
    "q-learning": ("q-learning", "fourrooms", 4096),
    "dqn": ("dqn", "gymnax:CartPole-v1", 1024),
    "ppo": ("ppo", "gymnax:CartPole-v1", 1024),
    "dqn-minecraft": ("dqn", "get-gem", 64),
    "hac": ("hac", "point-reacher", 64),
    "ant": ("hac", "ant-reacher", 64),
}
_THUNK = re.compile(r"^( *)(?:\d+: k(\w+)|(body|\w*branch\w*):)", re.M)
_TITLES = {"body": "each turn"}


def h100(dump: str) -> Any:
    """Must come before JAX is imported."""
    cuda = Path(shutil.which("ptxas") or "ptxas").resolve().parents[1]
    os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={cuda} --xla_dump_to={dump}"
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    from jax.experimental import topologies

    facts = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        f'gpu_device_info {{ {facts} }} platform_name: "CUDA" device_description_str: "NVIDIA H100" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 10 }"
    )
    return topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices


def kernels(thunks: str) -> Iterator[str]:
    """A line for each loop's body and each branch, under the one that holds it, whose count leaves it out."""
    open_parts: list[list[Any]] = [[-1, "each call", 0]]
    parts = [(0, open_parts[0])]
    for indent, kind, label in _THUNK.findall(thunks):
        while len(indent) <= open_parts[-1][0]:
            open_parts.pop()
        if label:
            open_parts.append([len(indent), _TITLES.get(label, "branch"), 0])
            parts.append((len(open_parts) - 1, open_parts[-1]))
        else:
            open_parts[-1][2] += kind not in ("While", "Conditional", "CommandBuffer")
    return (f"{'  ' * (depth + 1)}{title}: {count}" for depth, (_, title, count) in parts if count)


def left_to_host(thunks: str) -> int:
    """The loops and branches outside any CUDA graph, each of which may have the host wait for the device."""
    count, graph = 0, math.inf
    for indent, kind, _ in _THUNK.findall(thunks):
        if len(indent) <= graph:
            graph = len(indent) if kind == "CommandBuffer" else math.inf
            count += kind in ("While", "Conditional")
    return count


def programs(devices: Any, learner: str, env: str, seeds: int) -> Iterator[tuple[str, str]]:
    from hrl_jax.backend.tuning import Backend
    from hrl_jax.storage.protocol import ExperimentProtocol
    from hrl_jax.sweeps.choices import as_seeds
    from hrl_jax.sweeps.grid import Grid
    from hrl_jax.sweeps.request import make_request
    from hrl_jax.training import program

    protocol, grid = ExperimentProtocol(frames=10**6, evaluation="sampled"), Grid(learner, env, None, None, None)
    (key,) = make_request(grid, as_seeds(seeds), protocol, Backend.of(devices), None).compile_keys
    block = program.Program(key.training, seeds)
    for name, function in (("training", program.advance), ("evaluation", program.Evaluate(key.evaluation))):
        yield name, block.compiled(function).as_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder for the compiled text")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as dump:
        devices = h100(dump)
        for case in asked.cases:
            for name, text in programs(devices, *CASES[case]):
                module = text.split()[1].rstrip(",")
                thunks = max(
                    Path(dump).glob(f"*.{module}.thunk_sequence_after_thunk_passes.txt"), key=os.path.getmtime
                ).read_text()
                print(
                    f"{case}, {name}: {left_to_host(thunks)} loops or branches on the host", *kernels(thunks), sep="\n"
                )
                if asked.keep:
                    (asked.keep / f"{case}-{name}.hlo").write_text(text)


if __name__ == "__main__":
    main()
