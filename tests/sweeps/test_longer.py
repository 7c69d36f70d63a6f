import h5py
import jax
import numpy as np
import pytest
from helpers import (
    BUILT_IN,
    CORRIDOR,
    TABULAR,
    Tape,
    assert_same_runs,
    block_stamps,
    slow,
    small,
    small_task,
    stored_agents,
)

import hrl_jax as hrl
from hrl_jax.sweeps import longer

QUICK = (*TABULAR, "dqn", "feudal", "proximal-option-critic")


def assert_same_training(one, other):
    assert one.episodes.load().identical(other.episodes.load())
    jax.tree.map(np.testing.assert_array_equal, stored_agents(one), stored_agents(other))


def scheduled(learner, share):
    """With schedules that take this share of the budget."""
    rate = next((name for name in ("learning_rate", "critic_rate", "epsilon") if name in learner.names()), None)
    changes = {rate: hrl.Linear(0.02, 0.01, fraction=share)} if rate else {}
    changes |= {"exploration_fraction": share} if "exploration_fraction" in learner.names() else {}
    changes |= {"option_rate": hrl.Linear(0.02, 0.01, fraction=share)} if "option_rate" in learner.names() else {}
    return learner.replace(**changes)


@pytest.mark.medium
@pytest.mark.parametrize(
    "name", [*(name if name in QUICK else slow(name) for name in (*BUILT_IN, "recurrent")), "tape"]
)
def test_two_calls_equal_an_unbroken_sweep_even_if_the_first_ends_within_a_batch(name, tmp_path):
    learner = {"tape": Tape(), "recurrent": small("proximal-option-critic", network="gru")}.get(name) or small(name)
    env = "gymnax:CartPole-v1" if name in ("dqn", "recurrent") else small_task(name)
    for unit, size in (("frames", 302), ("episodes", 9)):
        common = {"env": env, "seeds": 3, "evals": 0, "threads": 1}
        staged = {"framework": "psif-2s"} if learner.depth > 1 else {}
        first = hrl.sweep(scheduled(learner, 1), **common, **staged, **{unit: size}, out=tmp_path / unit)
        assert first.updates[unit].max("log").values.tolist() == [size] * 3
        assert np.isfinite(first.updates["loss"][:, 0]).all()
        second = hrl.sweep(scheduled(learner, 1), **common, **staged, **{unit: 2 * size}, out=tmp_path / unit)
        staged |= {"settings": {f"framework.stage_{unit}": size // 2}} if staged else {}
        assert_same_training(second, hrl.sweep(scheduled(learner, 0.5), **common, **staged, **{unit: 2 * size}))


def sweep(out=None, **options):
    usual = {"seeds": 4, "frames": 240, "evals": 2, "eval_episodes": 8, "snapshots": True, "logs": 4, "block_size": 2}
    return hrl.sweep(Tape(), CORRIDOR, **usual | options, out=out)


def test_evaluations_and_logs_go_on_too(tmp_path):
    before = sweep(tmp_path).evals.load()
    longer = sweep(tmp_path, frames=480, evals=4, logs=4)
    unbroken = sweep(frames=480, evals=4)
    assert longer.evals.load().identical(unbroken.evals.load())
    assert longer.evals.isel(eval=[0, 1]).identical(before)
    assert longer.updates["frames"][0].values.tolist() == [60, 120, 180, 240, 360, 480]
    last = sweep(tmp_path, frames=1200)
    assert last.evals["frames"][0].values.tolist() == [120, 240, 360, 480, 600, 1200]
    assert last.evals["steps"][:, -1].values.tolist() == sweep(frames=1200).evals["steps"][:, -1].values.tolist()
    area = last.evals["steps"].values @ [0.1, 0.1, 0.1, 0.1, 0.1, 0.5]
    np.testing.assert_allclose(last.scores("steps", measure="area").values[:, 0], area, rtol=1e-6)
    assert_same_runs(hrl.load(tmp_path), last)
    assert hrl.evaluate(tmp_path).scores().equals(last.scores())
    assert last.agent(eval=1).state["size"] == 240


@pytest.mark.slow
def test_a_seed_is_the_same_if_it_joins_late_or_is_stopped_on_the_way(tmp_path):
    def interrupt(table):
        raise KeyError

    sweep(tmp_path / "whole", frames=250, evals=30)
    sweep(tmp_path / "late", frames=250, evals=30, seeds=2)
    for _ in range(32):
        with pytest.raises(KeyError):
            sweep(tmp_path / "late", frames=500, callback=interrupt, threads=1)
    late, whole = (sweep(tmp_path / name, frames=500) for name in ("late", "whole"))
    assert_same_runs(late, whole)
    assert whole.evals["frames"][0, -3:].values.tolist() == [250, 250, 500]


def test_what_cannot_train_on_is_refused_and_left_as_it_is(tmp_path, monkeypatch):
    def refused(folder, message, **options):
        before = block_stamps(folder), (folder / "manifest.json").read_bytes()
        with pytest.raises(hrl.InputError, match=message):
            sweep(folder, **{"frames": 480} | options)
        assert (block_stamps(folder), (folder / "manifest.json").read_bytes()) == before

    sweep(tmp_path / "kept")
    refused(tmp_path / "kept", "leaves out seed 3; ask for that too", seeds=3)
    refused(tmp_path / "kept", "eval_episodes is '8' there", eval_episodes=9)
    refused(tmp_path / "kept", "episodes is 'None' there", frames=None, episodes=480)
    monkeypatch.setattr(longer, "_CHEAP_BYTES", 1000)
    with pytest.warns(UserWarning, match="final states would take .* KB, so they are not kept"):
        sweep(tmp_path / "costly")
    refused(tmp_path / "costly", "ended at 240 frames without keeping its final states")
    sweep(tmp_path / "asked", keep_state=True)
    assert_same_training(sweep(tmp_path / "asked", frames=480, keep_state=False), sweep(frames=480))


def test_weights_are_stored_once(tmp_path):
    sweep(tmp_path, seeds=1)
    with h5py.File(next(tmp_path.glob("blocks/*.nc"))) as file:
        assert file["checkpoint/state.action"] == file["agents/action"]
