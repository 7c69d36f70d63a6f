"""The host memory that this process may still take, under a container's or a scheduler's limit too."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# By a line's controller in /proc/self/cgroup: its mount, its files of limit and use, and its statistics' prefix.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _cgroup_room(root: Path) -> Iterator[int]:
    """Under each of Linux's control groups that this process is in. Cached files give way, so they count as free."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, use, prefix = _CGROUPS[controller]
        own = Path(path.lstrip("/"))
        for group in (root / mount / level for level in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # a group that a container hides, or a limit of "max"
                statistics = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                cached = sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                yield int((group / limit).read_text()) - int((group / use).read_text()) + cached


def _tasks_on_node() -> int:
    """That `srun` started together, and that share its memory. Slurm writes them as in "8(x3),4"."""
    return max(int(entry.partition("(")[0]) for entry in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1").split(","))


def _slurm_limit() -> int:
    """This task's share in bytes, or 0 for none. Slurm may enforce it by watching the job, with no control group."""
    variables, tasks = os.environ, _tasks_on_node()
    cpus = int(variables.get("SLURM_CPUS_PER_TASK") or 0) * tasks or int(variables.get("SLURM_CPUS_ON_NODE") or 1)
    megabytes = int(variables.get("SLURM_MEM_PER_NODE") or cpus * int(variables.get("SLURM_MEM_PER_CPU") or 0))
    return 2**20 * megabytes // tasks


def available_bytes(root: Path = Path("/")) -> int:
    """The least room that the machine, a control group, Slurm or `ulimit -v` leaves. `root` holds proc and sys."""
    process = psutil.Process()
    rooms = [room // _tasks_on_node() for room in (psutil.virtual_memory().available, *_cgroup_room(root))]
    if limit := _slurm_limit():
        rooms.append(limit - process.memory_info().rss)
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - process.memory_info().vms)
    return max(min(rooms), 0)
