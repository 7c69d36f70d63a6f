"""Folders that release 0.2.0 wrote. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import BUILT_IN, block_stamps, slow
from released import CASES, SHARED, contents

import hrl_jax as hrl

RELEASED = Path(__file__).with_name("release-0.2.0")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
QUICK = ("option-critic", "ppo-continuous", "q-learning", "unfinished")


def assert_holds(runs, expected):
    found = contents(runs)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


def test_every_learner_of_that_release_has_a_folder():
    assert (
        set(BUILT_IN) - {"pqn", "sac", "td3", "subtask-graph", "hiro", "graph-planner"}
        <= set(CASES)
        == {path.name for path in RELEASED.iterdir() if path.is_dir()}
    )


@pytest.mark.parametrize("case", [case if case in QUICK else slow(case) for case in CASES])
def test_a_folder_opens_whole_and_its_agents_act_as_they_did(case):
    assert_holds(hrl.load(RELEASED / case), EXPECTED[case])


def repeat(case, tmp_path, **changes):
    if not (out := tmp_path / case).exists():
        shutil.copytree(RELEASED / case, out)
    return hrl.sweep(**SHARED | CASES[case] | changes, out=out)


CHANGED = {
    **dict.fromkeys(
        ["a2c", "dqn", "ppo-continuous", "proximal-option-critic"], "normalize is 'False' there and 'auto' here"
    ),
    "option-critic": "stage_episodes is '500' there",
}


@pytest.mark.parametrize("case", [case for case in CASES if case != "unfinished"])
def test_the_same_call_goes_on_unless_its_seeds_would_now_compute_something_else(case, tmp_path, no_compiling):
    if case in CHANGED:
        with pytest.raises(hrl.InputError, match=f"holds another experiment: .*{CHANGED[case]}"):
            repeat(case, tmp_path)
    else:
        assert repeat(case, tmp_path).timing.frames == hrl.load(RELEASED / case).timing.frames
        assert json.loads((tmp_path / case / "manifest.json").read_text())["format_version"] == 2


def test_the_old_computation_can_be_asked_for(tmp_path, no_compiling):
    repeat("dqn", tmp_path, settings={"normalize": False})
    settings = CASES["ppo-continuous"]["settings"] | {"normalize": False}
    with pytest.raises(hrl.InputError, match=r"entropy_weight is '0\.05' there and '0\.0' here"):
        repeat("ppo-continuous", tmp_path, settings=settings | {"fit_actions": False})
    settings |= {"entropy_weight": 0.05, "epochs": 4}
    with pytest.raises(hrl.InputError, match="fit_actions is 'False' there"):
        repeat("ppo-continuous", tmp_path, settings=settings)
    stamps = block_stamps(tmp_path / "ppo-continuous")
    repeat("ppo-continuous", tmp_path, settings=settings | {"fit_actions": False})
    assert block_stamps(tmp_path / "ppo-continuous") == stamps


def test_an_unfinished_folder_ends_as_an_unbroken_sweep_did(tmp_path):
    assert_holds(runs := repeat("unfinished", tmp_path), EXPECTED["unbroken"])
    assert runs.summary(measure="regret")["seeds"].tolist() == [2, 2]


def test_a_finished_folder_cannot_train_on_but_its_agents_can_be_started_from(tmp_path):
    with pytest.raises(hrl.InputError, match="without keeping its final states"):
        repeat("q-learning", tmp_path, frames=480)
    old = hrl.load(RELEASED / "q-learning")
    new = hrl.sweep(**SHARED | CASES["q-learning"], init=old, frozen=True)
    assert new.scores().equals(old.scores())


def test_a_users_code_that_was_not_recorded_is_not_taken_on_trust(tmp_path, no_compiling):
    with pytest.raises(hrl.InputError, match=r"its code was not recorded by release 0\.2\.0"):
        repeat("actor-critic", tmp_path, learner=type("ActorCritic", (hrl.ActorCritic,), {}, abstract=True)())


def test_deep_stages_that_were_counted_in_whole_batches_do_not_mix_with_new_ones(tmp_path, no_compiling):
    path = shutil.copytree(RELEASED / "deep-option-critic", tmp_path / "deep-option-critic") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["protocol"] |= {"frames": None, "episodes": 1000}
    for record in manifest["jobs"].values():
        record["training"]["framework"] |= {"target": "sme", "staged": True, "stage_episodes": 500}
    path.write_text(json.dumps(manifest))
    with pytest.raises(hrl.InputError, match="let a batch run past the end of its stage"):
        repeat("deep-option-critic", tmp_path, framework="psif-2s", frames=None, episodes=1000)
