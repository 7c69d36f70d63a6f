"""The kernels in each loop of the programs, as XLA compiles them for an H100. No GPU is needed, and nothing runs.

It needs `ptxas` on the PATH, and jax-cuda13-pjrt and jax-cuda13-plugin of JAX's version.
"""

import argparse
import os
import re
import shutil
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
_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")
_INSTRUCTION = re.compile(r"^  (?:ROOT )?%\S+ = .*? ([a-z][a-z-]*)\((?:%|\)|\d|-|\{|true|false|inf|nan|/).*$", re.M)


def h100() -> Any:
    """Must come before JAX is imported."""
    cuda = Path(shutil.which("ptxas") or "ptxas").resolve().parents[1]
    os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={cuda}"
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    from jax.experimental import topologies

    facts = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        f'gpu_device_info {{ {facts} }} platform_name: "CUDA" device_description_str: "NVIDIA H100" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 10 }"
    )
    return topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices


def loops(text: str) -> Iterator[str]:
    """A line for each loop and branch, indented under the one that holds it. Its count leaves those out."""
    computations = dict(re.findall(r"^(ENTRY|%\S+) .*\{\n((?:  .*\n)*)", text, re.M))

    def describe(name: str, title: str, depth: int) -> Iterator[str]:
        instructions = [found for found in _INSTRUCTION.finditer(computations[name]) if found[1] not in _FREE]
        nested = [found for found in instructions if found[1] in ("while", "conditional", "call")]
        yield f"{'  ' * depth}{title}: {len(instructions) - len(nested)}"
        for found in nested:
            turns = re.search(r'known_trip_count":\{"n":"(\d+)', found[0])
            title = f"{turns[1]} turns" if turns else {"while": "until done", "conditional": "branch"}.get(found[1], "")
            for inner in re.findall(r"(?:body=|to_apply=|branch_computations=\{)([^}]*?)(?:\}|, \w|$)", found[0]):
                for each in inner.split(", "):
                    yield from describe(each, title, depth + 1)

    return describe("ENTRY", "each call", 1)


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
    yield "training", block.compiled(program.advance).as_text()
    yield "evaluation", block.compiled(program.Evaluate(key.evaluation)).as_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder for the compiled text")
    asked, devices = parser.parse_args(), h100()
    for case in asked.cases:
        for name, text in programs(devices, *CASES[case]):
            print(f"{case}, {name}", *loops(text), sep="\n", flush=True)
            if asked.keep:
                (asked.keep / f"{case}-{name}.hlo").write_text(text)


if __name__ == "__main__":
    main()
