import tomllib

import pytest
from helpers import finish, python
from hypothesis import given
from hypothesis import strategies as st

import hrl_jax as hrl
from hrl_jax.core import files

PAST = {
    "nests its brackets too deeply": "grid=" + "[" * 600 + "]" * 600,
    "key or number that is too long": "seeds=" + "9" * 5000,
    "dotted key of too many parts": "a." * 20_000 + "a=1",
    "too many parts; the limit is 32": "[" + '"a" . ' * 40 + "a]",
    "is too long; the limit is 4,000,000": "#" * 4_000_001,
    "too many keys": "[[a]]\n" * 200_000,
    "not valid TOML": 'a = """' + '\\"""' * 500_000,
}


@pytest.mark.parametrize("message", PAST)
def test_a_file_past_a_limit_is_refused(message, tmp_path):
    (path := tmp_path / "file.toml").write_text(PAST[message])
    with pytest.raises(hrl.InputError, match=message):
        files.read_toml(path)


@given(st.lists(st.sampled_from(["[" * 40, "." * 40, "#", "\\\\", "'", '\\"', "x" * 1001]), max_size=6))
def test_strings_and_comments_count_towards_no_limit_but_the_size(pieces):
    text = "".join(pieces)
    literal = text.replace("'", "")
    document = f"a = \"{text}\" # {text}\nb = \"\"\"{text}\n\"\"\"\"\nc = ['{literal}', '''\n{literal}'''']"
    assert len(tomllib.loads(document)) == 3
    assert not list(files._excesses(document))
    assert list(files._excesses(f"{document}\nd = {'[' * 33}"))


@pytest.mark.slow
def test_the_worst_file_within_the_limits_is_read_in_under_a_gigabyte(tmp_path):
    tables = "".join(f"[t{number}{'.a' * 31}]\nb{'.c' * 31}=1\n" for number in range(files.MAX_ENTRIES // 64))
    (path := tmp_path / "file.toml").write_text(tables)
    code = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
from hrl_jax.core.files import read_toml
print(len(read_toml(pathlib.Path(sys.argv[1]))))
"""
    assert int(finish(python(code, path))) == files.MAX_ENTRIES // 64


def test_the_command_line_refuses_such_a_file_under_a_cap_of_a_gigabyte(tmp_path):
    (path := tmp_path / "file.toml").write_text(PAST["dotted key of too many parts"])
    code = "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); import hrl_jax.__main__"
    assert "the limit is 32" in finish(python(code, "run", path), status=2)


def test_no_file_of_the_users_is_taken_for_a_draft(tmp_path):
    mine = [tmp_path / name for name in ("manifest.draft", "manifest.json.draft", "evals.csv.draft")]
    for path in mine:
        path.write_text("mine")
    hrl.sweep("q-learning", "gridworld", seeds=1, episodes=1, evals=1, out=tmp_path).export(tmp_path / "evals.csv")
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_a_warning_of_mujocos_writes_nothing_to_the_working_folder(tmp_path, monkeypatch, caplog):
    from hrl_jax.envs.robots.physics import mujoco, ur5_model

    monkeypatch.chdir(tmp_path)
    data = mujoco.MjData(model := ur5_model())
    data.qpos[0] = float("nan")
    mujoco.mj_step(model, data)
    assert "unstable" in caplog.text
    assert not list(tmp_path.iterdir())


def test_a_task_file_is_found_from_the_experiment_file(tmp_path):
    (tmp_path / "mine.toml").write_text('goal = "wood"\nresources = { wood = 2 }')
    (tmp_path / "e.toml").write_text('learner = "random"\nenv = { name = "minecraft", task = "mine.toml" }')
    assert hrl.read_experiment(tmp_path / "e.toml")["env"].env.task.name == "mine"
