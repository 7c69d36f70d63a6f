"""The command that checks and times a device."""

import json
import sys
from typing import Annotated

import typer

import hrl_jax as hrl
from hrl_jax.cli.arguments import option


def benchmark(as_json: Annotated[bool, option("Print JSON in place of tables.", "--json")] = False) -> None:
    """Check the default device against a CPU, and time it. Takes a few minutes."""
    import pandas as pd

    from hrl_jax.sweeps import benchmark

    found = benchmark.benchmark(lambda stage: print(f"{stage} ...", file=sys.stderr))
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        checks = pd.DataFrame(found["checks"]).rename(columns={"share": "share of seeds"})
        checks["passed"] = checks["passed"].map({True: "yes", False: "NO"})
        timings = pd.DataFrame(found["timings"]).round({"frames_per_s": 0})
        timings.columns = [*timings.columns[:4], "frames/s", "training s", "whole sweep s"]
        print(", ".join(f"{name} {value}" for name, value in found["setup"].items()))
        for table in (checks.set_index(["learner", "check"]), timings.set_index(["learner", "env", "seeds"])):
            print(f"\n{hrl.analysis.to_text(table)}")
    if not all(row["passed"] for row in found["checks"]):
        print("error: a check failed; see whether it passes with HRL_JAX_TUNING=off", file=sys.stderr)
        raise typer.Exit(1)
