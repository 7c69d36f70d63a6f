import json
import shlex
import sys

import pytest

import hrl_jax as hrl
from hrl_jax.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        monkeypatch.setattr(sys, "argv", ["hrl-jax", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return call


def test_demo(cli, tmp_path):
    lines = cli("demo --seeds 16").splitlines()
    assert [line.split()[0] for line in lines[1:6]] == ["framework", "baseline", "esif", "psif-2s", "psif-1s"]
    assert (tmp_path / "fourrooms.png").read_bytes().startswith(b"\x89PNG")


def test_run_then_read_the_folder(cli, tmp_path):
    cli(
        "run Option-Critic FOURROOMS --seeds 3:7 --episodes 1e2 --set num_options=4 "
        "--grid framework=esif,psif-1s --out a"
    )
    called = hrl.sweep(
        "option-critic", "fourrooms", grid={"framework": ["esif", "psif-1s"]}, seeds=range(3, 7), episodes=100
    )
    assert hrl.load("a").evals.identical(called.evals)
    assert cli("summary a --format csv") == hrl.analysis.to_csv(called.summary())
    assert "framework psif-1s, seed 5" in cli("watch a --seed 5 --where framework=psif-1s --frames 5")
    cli("report a")
    cli("export a tables/a.parquet --table episodes")
    assert all((tmp_path / name).stat().st_size for name in ("a/report.html", "a/watch.gif", "tables/a.parquet"))


def test_options_override_an_experiment_file(cli, tmp_path):
    (tmp_path / "e.toml").write_text('learner = "random"\nenv = "gridworld"\nepisodes = 5\nout = "a"\nevals = 0')
    assert "runs to do     6" in cli("run e.toml --seeds 3 --frames 10 --grid 'env.goal=(0,0),(0,1)' --dry-run")
    assert not (tmp_path / "a").exists()


def test_solve(cli, tmp_path):
    solved = json.loads(cli("solve gridworld --json"))
    assert [solved[name] for name in ("J_A", "J_B", "J_C", "J_D")] == [-8, -11, -12, -14]
    assert solved["values"]["J_B"][solved["cells"].index([8, 3])] == -10
    (tmp_path / "line.toml").write_text('grid = "S....G"')
    assert "J_A                   -5" in cli("solve line.toml --options 2")
    assert (tmp_path / "line-solution.png").exists()


def test_list(cli):
    assert {"option-critic", "tree-q", "fourrooms-deterministic", "psif-2s", "guided"} <= set(cli("list").split())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run option-critic fourrooms --episodes 5 --set discount=1.5", "the nearest valid value is 1"),
        ("run option-critic fourrooms --episodes 5 --set num_option=2", "did you mean 'num_options'"),
        ("run option-critic fourrooms --episodes 5 --set epsilon", "needs NAME=VALUE"),
        ("run option-critic fourrooms --episodes 5 --seeds 4,096", "write the count as 4096"),
        ("run option-critic fourrooms --episodes 5 --seeds 8,192", "write the count as 8192, or end the list"),
        ("run dqn fourrooms --episodes 5 --set hidden=1,024", "write a thousand as 1000"),
        ("run dqn fourrooms --episodes 5 --grid capacity=50,000", "write a thousand as 1000"),
        ("run option-critic fourrooms --episodes 5 --plot a.txt", "picture type"),
        ("run option-critic missing.toml --episodes 5", "cannot read missing.toml"),
        ("run option-critic", "give a learner and an environment"),
        ("solve gridwold", "did you mean 'gridworld'"),
        ("report .", "not a run folder"),
    ],
)
def test_mistakes_get_one_line(cli, command, message, no_compiling):
    error = cli(command, status=2)
    assert message in error
    assert error.count("\n") == 1
