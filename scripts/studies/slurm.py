"""Runs the job of docs/sweeps.md under a private Slurm on this machine, stops it midway, and checks its results.

It needs root and Debian's slurmctld, slurmd, slurm-client and munge. The daemons listen on the loopback address only.
"""

import argparse
import contextlib
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

import hrl_jax as hrl
from hrl_jax.analysis.data.agents import stored_states

EXPERIMENTS = {
    "option-critic": 'learner = "option-critic"\nenv = "fourrooms"\nseeds = 1536\nframes = 600_000\nrecords = false',
    "dqn": 'learner = "dqn"\nenv = "gymnax:CartPole-v1"\nseeds = 6\nframes = 1_200_000',
}
CONFIGURATION = """
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=localhost NodeAddr=127.0.0.1 CPUs={tasks}
PartitionName=all Nodes=localhost Default=YES
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output(*command: Any) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout.strip()


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 900) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.3)


@contextlib.contextmanager
def cluster(folder: Path, tasks: int) -> Iterator[None]:
    """One node with room for so many tasks."""
    host, ports, key = socket.gethostname().split(".")[0], [free_port() for _ in range(3)], folder / "munge.key"
    key.write_bytes(secrets.token_bytes(128))
    key.chmod(0o600)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder, tasks=tasks))
    os.environ |= {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    os.environ |= {"JAX_COORDINATOR_PORT": str(ports[2]), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{ports[2]}"}
    files = [
        f"--{name}={folder}/munge.{name.split('-')[0]}" for name in ("socket", "key-file", "pid-file", "seed-file")
    ]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for command in (["munged", "-Ff", *files], ["slurmctld", "-Dc"], ["slurmd", "-D", "-N", "localhost"]):
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_until((folder / "munge.socket").exists, "munge did not start", 20)
        stack.callback(output, "scancel", "--partition=all")
        wait_until(lambda: output("sinfo", "-ho", "%t") == "idle", f"Slurm did not start; see {log.name}", 60)
        yield


def tasks_at_work(out: Path) -> set[str]:
    """Those that hold a block now."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            locks = (Path(file.path) for file in process.open_files()) if process.name() == "hrl-jax" else ()
            if any(lock.parent == out / "locks" and lock.name != "manifest" for lock in locks):
                found.add(process.environ()["SLURM_PROCID"])
    return found


def contents(runs: hrl.Runs) -> list[Any]:
    tables = [runs.evals, runs.updates, *[runs.episodes] * runs.protocol.records]
    arrays = [variable.values for table in tables for variable in table.values()]
    return jax.tree.leaves((arrays, stored_states(runs, runs.settings[0].job, runs.seeds)))


def check(name: str, folder: Path, tasks: int) -> None:
    folder.mkdir()
    out, manual = folder / "out", (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text()
    (job,) = re.findall(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", manual, re.S)
    (folder / "job.sh").write_text(re.sub(r"#SBATCH --nodes.*", f"#SBATCH --nodes=1 --ntasks-per-node={tasks}", job))
    (folder / "experiment.toml").write_text(f'{EXPERIMENTS[name]}\nevals = 2\nout = "out"\n')
    number = output("sbatch", "--parsable", "--open-mode=append", f"--chdir={folder}", folder / "job.sh")

    def fact(name: str) -> str:
        return re.findall(rf"\b{name}=(\S+)", output("scontrol", "show", "job", number))[0]

    wait_until(lambda: len(tasks_at_work(out)) == tasks, "not every task got a block", 300)
    time.sleep(8)
    started = time.monotonic()
    output("scancel", "--signal=TERM", number)  # to the tasks, as --signal sends it before a time limit
    wait_until(lambda: fact("Restarts") == "1", "the job was not requeued", 120)
    stopping, saved = time.monotonic() - started, hrl.load(out).timing.frames
    wait_until(lambda: fact("JobState") in ("COMPLETED", "FAILED"), "the job did not end")
    arguments: dict[str, Any] = hrl.read_experiment(folder / "experiment.toml") | {"out": None}
    runs, unbroken = hrl.load(out), hrl.sweep(**arguments)
    equal = all(np.array_equal(*pair, equal_nan=True) for pair in zip(contents(runs), contents(unbroken), strict=True))
    print(
        f"{name}: all {tasks} tasks worked at once, on {len(runs.manifest.blocks)} blocks. Requeued {stopping:.0f} s "
        f"after SIGTERM with {saved / runs.timing.frames:.0%} saved; {fact('JobState')}; "
        f"equal to an unbroken sweep: {equal}",
        flush=True,
    )
    if not (equal and 0 < saved < runs.timing.frames and fact("JobState") == "COMPLETED"):
        sys.exit((folder / f"slurm-{number}.out").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=3)
    count = parser.parse_args().tasks
    with tempfile.TemporaryDirectory(prefix="slurm-") as temporary, cluster(Path(temporary), count):
        for experiment in EXPERIMENTS:
            check(experiment, Path(temporary) / experiment, count)
