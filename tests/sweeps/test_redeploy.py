import numpy as np
import pytest
from helpers import CORRIDOR, Counter, block_stamps

import hrl_jax as hrl


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out, grid = tmp_path_factory.mktemp("runs"), {"framework": ["baseline", "esif", "psif-1s"]}
    hrl.sweep(
        "option-critic",
        CORRIDOR,
        grid=grid,
        seeds=6,
        episodes=200,
        evals=2,
        evaluation="sampled",
        block_size=4,
        out=out,
    )
    return hrl.load(out)


def test_with_no_change_it_repeats_the_last_evaluation(runs):
    again = hrl.evaluate(runs.select(seeds=[4, 1]))
    assert again.evals.isel(eval=0, drop=True).identical(runs.evals.sel(seed=[4, 1]).isel(eval=-1, drop=True))


def test_another_mode_and_environment(runs, tmp_path):
    stamps = block_stamps(runs.path)
    hrl.evaluate(runs.path, mode=0.5, env={"slip": 0}, evaluation="exact", out=tmp_path)
    moved = hrl.load(tmp_path)
    assert moved.modes == ["sme", "me", "0.5"]
    assert moved.scores()["baseline"].equals(moved.scores()["esif"])
    assert moved.scores(mode="me").min().min() == 5
    other = hrl.evaluate(runs, mode=0.5, env=CORRIDOR.replace(slip=0), evaluation="exact")
    np.testing.assert_array_equal(other.scores(), moved.scores())
    assert moved.agent(framework="esif").params.slip == 0
    assert block_stamps(runs.path) == stamps


def test_what_cannot_work_is_refused(runs, no_compiling):
    with pytest.raises(hrl.InputError, match=r"do not fit: high needs shape \(104, 4\)"):
        hrl.evaluate(runs, env="fourrooms")
    with pytest.raises(hrl.InputError, match="already holds results"):
        hrl.evaluate(runs, out=runs.path)
    with pytest.raises(hrl.InputError, match="3 settings match; choose a framework"):
        runs.agent(seed=3)
    with pytest.raises(hrl.InputError, match="there is no seed 6"):
        runs.agent(seed=6, framework="esif")
    with pytest.raises(hrl.InputError, match="snapshots"):
        runs.agent(eval=0, framework="esif")


def test_a_folder_holds_no_code_so_custom_parts_are_passed_in_and_checked(tmp_path):
    hrl.sweep("q-learning", Counter(), grid={"env.end": [2, 3]}, seeds=1, episodes=5, evals=0, out=tmp_path / "env")
    runs = hrl.load(tmp_path / "env")
    with pytest.raises(hrl.InputError, match=r"helpers\.Counter cannot be rebuilt; pass it as env="):
        runs.agent(env_end=3)
    with pytest.raises(hrl.InputError, match="states is '8' there and '9' here"):
        runs.agent(env_end=3, env=Counter(9))
    assert runs.agent(env_end=3, env=Counter()).rollout().valid.sum() == 3

    learner = hrl.TreeQ(tree=hrl.exact.landmark_tree(CORRIDOR, 2))
    hrl.sweep(learner, CORRIDOR, seeds=1, episodes=5, evals=0, out=tmp_path / "tree")
    with pytest.raises(hrl.InputError, match="pass it as learner="):
        hrl.load(tmp_path / "tree").agent()
    assert hrl.load(tmp_path / "tree").agent(learner=learner).state.visits.sum() > 0
