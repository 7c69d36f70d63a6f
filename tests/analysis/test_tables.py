"""No table drops or mispairs a run, and none depends on the order of a grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import CORRIDOR, overwrite
from toys import means, toy

import hrl_jax as hrl
from hrl_jax.analysis import statistics

SMALL = {"seeds": 6, "episodes": 30, "evals": 3}


def test_the_order_of_a_grid_changes_no_figure_and_no_baseline():
    def tables(order):
        grid = dict([("framework", ["baseline", "psif-1s"][::order]), ("epsilon", [0.1, 0.3][::order])][::order])
        runs = hrl.sweep(["option-critic", "q-learning"][::order], CORRIDOR, grid=grid, **SMALL)
        found = [runs.compare(), runs.compare(baseline="baseline"), runs.select(learner="option-critic").compare()]
        found += [runs.improvement(over="epsilon"), runs.aggregate(over="epsilon"), runs.best()]
        return [each.reorder_levels(sorted(each.index.names)).sort_index() for each in found]

    for one, other in zip(first := tables(1), tables(-1), strict=True):
        pd.testing.assert_frame_equal(one, other)
    assert set(first[0]["versus"]) == {"learner=q-learning"}
    assert first[1].loc[0.1, "versus"].to_dict() == {
        ("-", "q-learning"): "framework=baseline, learner=option-critic",
        ("psif-1s", "option-critic"): "framework=baseline",
    }


def test_folders_are_compared_like_with_like_or_the_table_says_otherwise(tmp_path):
    def sweep(slips, **options):
        return hrl.sweep("q-learning", CORRIDOR, grid={"env.slip": slips}, **SMALL | options)

    ours = sweep([0.2, 0.5])
    table = ours.compare(baseline=sweep([0.2], out=tmp_path / "base"))
    assert table["versus"].tolist() == ["base", "no counterpart"]
    np.testing.assert_array_equal(table["ratio"], [1, np.nan])
    assert "unlike" not in table
    assert ours.select(env_slip=0.5).compare(baseline=sweep([0.2], episodes=20))["unlike"].item() == (
        "the budget is '20 episodes' there and '30 episodes' here; env slip is '0.2' there and '0.5' here"
    )
    one_shared = ours.select(env_slip=0.2).compare(baseline=sweep([0.2], seeds=range(5, 12)))
    assert one_shared[["seeds", "baseline_seeds", "paired"]].values.tolist() == [[6, 7, False]]


def test_survival_is_ranked_by_its_own_direction():
    def fall(key, x, action):
        return x, 1, action == 0

    grid = {"critic_rate": [0, 0.5]}
    runs = hrl.sweep("q-learning", toy(fall), grid=grid, **SMALL)
    assert [runs.best(metric)["critic_rate"].item() for metric in (None, "steps")] == [0.5, 0.5]
    assert runs.summary().equals(runs.summary("return"))
    assert (
        runs.frames_to("steps", 9)["solved"].tolist()
        == (runs.evals["steps"] >= 9).any("eval").mean("seed").values.tolist()
    )
    declared = hrl.sweep(
        "q-learning", toy(fall, main_metric="steps", metric_directions={"steps": "min"}), grid=grid, **SMALL
    )
    assert declared.best()["critic_rate"].item() == 0


def test_a_run_that_diverges_in_an_evaluation_is_counted():
    env = toy(lambda key, x, action: (x, jnp.where(jax.random.uniform(key) < 5e-4, jnp.nan, 1), False))
    with pytest.warns(UserWarning, match="runs diverged"):
        runs = hrl.sweep("random", env, seeds=16, frames=10, evals=1)
    failed = int(runs.evals["return"].isnull().sum())
    assert 0 < failed == len(runs.diverged) < 16
    for metric in ("return", "steps"):
        assert runs.summary(metric)[["mean", "seeds", "diverged"]].values.tolist() == [[10, 16 - failed, failed]]


def test_a_mean_over_some_episodes_stands_beside_their_share():
    def info(x):
        return {"metrics": {"time_key": jnp.where(x == 1, 7.0, jnp.nan)}}

    env = toy(lambda key, x, action: (jax.random.uniform(key) < 0.25, 0, True), info=info)
    runs = hrl.sweep("random", env, seeds=64, episodes=4, evals=1, eval_episodes=4)
    for mode in (None, "training"):
        row = runs.summary("time_key", mode=mode).iloc[0]
        assert (row["mean"], row["seeds"] + row["censored"]) == (7, 64)
        assert row["episode_share"] == pytest.approx(0.25, abs=0.07)
    assert "episode_share" in runs.aggregate("time_key")
    assert "% of episodes" in runs.plot("time_key").axes[0].get_legend().get_texts()[0].get_text()
    assert "episode_share" not in runs.summary()


def test_training_figures_agree_with_deployment_or_say_that_they_cannot_tell():
    class Several(hrl.Random):
        num_envs: int = 8

    env = toy(lambda key, x, action: (x, 0, x == 1), start=lambda key: jax.random.uniform(key) < 0.5, limit=19)
    runs = hrl.sweep(Several(), env, seeds=256, frames=8 * 30, evals=0)
    assert runs.episodes["steps"].mean("episode").mean() < 8
    assert means(runs, "steps") == [pytest.approx(10, abs=0.4)]
    assert (runs.episodes["frames"].max("episode") <= 240).all()
    short = hrl.sweep(Several(), env, seeds=256, frames=8 * 10, evals=0).summary("steps").iloc[0]
    assert np.isnan(short["mean"])
    assert short["seeds"] + short["censored"] == 256


def test_a_seed_that_never_arrived_has_regret():
    runs = hrl.sweep("q-learning", CORRIDOR, seeds=6, frames=20, evals=3)
    lost = runs.episodes["steps"].count("episode").values == 0
    assert lost.any()
    np.testing.assert_allclose(runs.scores(measure="regret")[lost], 20 - hrl.exact.optimal_steps(CORRIDOR))


def test_seeds_that_end_early_do_not_shorten_the_median_time():
    """Kaplan and Meier would drop the four that ended at 1, and find 3."""
    times, reached = np.array([1.0, 1, 1, 1, 2, 3, 4, 5, 9]), np.arange(9) // 4 == 1
    assert statistics.median_arrival(times, reached)[:2] == (np.inf, 1)
    assert statistics.median_arrival(times, times > 1).value == 9


def test_a_figure_is_the_same_whether_a_grid_is_extended_or_asked_for_at_once():
    def sweep(slips):
        return hrl.sweep("q-learning", "fourrooms", grid={"env.slip": slips}, seeds=4, episodes=20, evals=1)

    assert means(sweep([0])) == means(sweep([0, 0.3]))[:1]


def test_selections_repeat_nothing_and_find_rounded_labels():
    runs = hrl.sweep("q-learning", CORRIDOR, grid={"epsilon": np.linspace(0, 0.3, 4)}, **SMALL)
    chosen = runs.select(epsilon=[0.1, 0.1], seeds=[0, 1] * 20)
    assert (chosen.summary()["seeds"].tolist(), chosen.evals["steps"].shape) == ([2], (1, 2, 3))
    tied = overwrite(runs, "eval_steps", lambda *_: 5)
    assert tied.best()["epsilon"].equals(tied.select(epsilon=runs.grid["epsilon"][::-1]).best()["epsilon"])
