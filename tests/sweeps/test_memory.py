import psutil
import pytest

import hrl_jax as hrl
from hrl_jax.sweeps.memory import available_bytes

VERSION_2 = {
    "proc/self/cgroup": "0::/job/step",
    "sys/fs/cgroup/job/step/memory.max": "max",
    "sys/fs/cgroup/job/step/memory.stat": "",
    "sys/fs/cgroup/job/memory.max": "9000",
    "sys/fs/cgroup/job/memory.current": "5000",
    "sys/fs/cgroup/job/memory.stat": "anon 4000\nactive_file 300\ninactive_file 700\n",
}
# A container sees the path of its group on the host, and has that group at the top of the mount.
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1000\n",
}


@pytest.mark.parametrize("tree", [VERSION_1, VERSION_2])
def test_a_control_groups_limit_is_seen(tree, tmp_path):
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == 5000


def test_slurms_limit_is_seen(monkeypatch, no_compiling):
    held = psutil.Process().memory_info().rss // 2**20
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(held // 2 + 100))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert available_bytes() == pytest.approx(200 * 2**20, rel=0.1)
    with pytest.raises(hrl.InputError, match="MB is available"):
        hrl.sweep("q-learning", "gridworld", seeds=1, episodes=2 * 10**7)


def test_the_tasks_of_a_node_share_its_memory(monkeypatch):
    alone = available_bytes()
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "8(x3),4")
    assert alone / 16 < available_bytes() < alone / 4
