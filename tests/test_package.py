import ast

import pytest
from helpers import ROOT, finish, python

import hrl_jax as hrl

ORDER = [
    "core",
    "backend",
    "hierarchy",
    "envs",
    "exact",
    "parts",
    "learners",
    "training",
    "storage",
    "analysis",
    "sweeps",
    "cli",
]


def test_a_package_imports_only_those_above_it():
    assert set(ORDER) == {path.parent.name for path in ROOT.glob("hrl_jax/*/__init__.py")}
    for path in ROOT.glob("hrl_jax/*/**/*.py"):
        own = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hrl_jax"):
                for package in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert ORDER.index(package) <= ORDER.index(own), f"{path} imports {package}"


def test_importing_prints_nothing_and_changes_no_setting():
    code = """
import sys, hrl_jax, hrl_jax.cli
assert "jax" not in sys.modules
import jax
settings = dict(jax.config.values)
[getattr(hrl_jax, name) for name in hrl_jax.__all__]
assert all(jax.config.values[name] == value for name, value in settings.items())
"""
    assert finish(python(code)) == ""


def test_subpackages_are_attributes():
    assert hrl.envs.make("fourrooms") == hrl.envs.FourRooms()
    assert not hasattr(hrl, "nothing")


@pytest.mark.slow
def test_a_sweep_keeps_its_programs_in_a_private_folder_and_restores_jaxs_settings(tmp_path):
    code = """
import os, sys
del os.environ["JAX_COMPILATION_CACHE_DIR"]
import jax, hrl_jax as hrl
hrl.sweep, hits = hrl.sweep, []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
settings = dict(jax.config.values)
print(hrl.sweep("q-learning", "gridworld", seeds=2, episodes=3, evals=0).timing.frames, any(hits))
assert jax.config.values == settings
"""
    first, second = (finish(python(code, XDG_CACHE_HOME=str(tmp_path), HOME=str(tmp_path))).split() for _ in range(2))
    assert (first[1], second) == ("False", [first[0], "True"])
    assert next(tmp_path.rglob("hrl-jax")).stat().st_mode & 0o077 == 0
