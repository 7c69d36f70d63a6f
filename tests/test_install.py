"""Fresh installs outside the checkout, with no lock file. They need a package index."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

UV = Path(sys.executable).with_name("uv")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV.exists(), reason="needs uv, which `make setup` installs")]


@pytest.mark.parametrize(("source", "version"), [("wheel", "3.11"), ("git", "3.12")])
def test_an_installed_copy_runs_the_demo_and_the_readme(source, version, tmp_path):
    def run(*command):
        env = os.environ | {"PYTHONPATH": ""}
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if subprocess.run([UV, "python", "find", version], capture_output=True).returncode or not shutil.which("git"):
        pytest.skip(f"needs git and Python {version}")
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(UV, "venv", "--python", version, "env")
    run(UV, "pip", "install", "--python", "env", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    package = next(tmp_path.glob("env/lib/*/site-packages/hrl_jax"))
    assert all(
        (package / name).exists()
        for name in ("py.typed", "envs/presets/robots/ur5.xml", "analysis/reports/report.html")
    )
    assert "psif-1s" in run("env/bin/hrl-jax", "demo", "--seeds", "32")
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL):
        assert "psif-1s" in run("env/bin/python", "-c", code)
