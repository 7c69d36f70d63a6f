import numpy as np
import pandas as pd
import pytest
from helpers import CORRIDOR, overwrite
from scipy import stats

import hrl_jax as hrl
from hrl_jax.networks import GRU, MLP
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.grid import Grid

SPACE = {"epsilon": stats.loguniform(0.01, 0.5), "critic_rate": [0.1, 0.3, 0.9]}


def points(learner, grid, fixed=None):
    return Grid(learner, CORRIDOR, None, grid, fixed).points(ExperimentProtocol(frames=100))


def test_random_points_follow_their_distributions_and_a_larger_search_extends_a_smaller():
    drawn = pd.DataFrame(hrl.sample(SPACE | {"num_options": stats.randint(2, 5)}, 3000))
    assert stats.kstest(drawn["epsilon"], SPACE["epsilon"].cdf).pvalue > 0.01
    np.testing.assert_allclose(pd.crosstab(drawn["critic_rate"], drawn["num_options"]), 3000 / 9, rtol=0.15)
    assert drawn[list(SPACE)].head(5).to_dict("records") == hrl.sample(SPACE, 5) != hrl.sample(SPACE, 5, seed=1)
    assert sorted(point["a"] for point in hrl.sample({"a": range(6)}, 6)) == list(range(6))
    for space, n, message in [
        ({"a": [1, 2]}, 3, "only 2 different points"),
        ({"a": 0.1}, 1, "needs a list or a scipy"),
    ]:
        with pytest.raises(hrl.InputError, match=message):
            hrl.sample(space, n)


def test_a_random_search_keeps_its_values_as_columns(tmp_path):
    def sweep(grid, **options):
        return hrl.sweep(
            "option-critic",
            CORRIDOR,
            grid=grid,
            framework=["baseline", "psif-1s"],
            seeds=4,
            episodes=9,
            evals=1,
            **options,
        )

    sweep(hrl.sample(SPACE, 3), out=tmp_path / "runs")
    sweep(listed := hrl.sample(SPACE, 30), out=tmp_path / "runs")
    runs = hrl.load(tmp_path / "runs")
    assert dict(runs.episodes.sizes) == {"framework": 2, "point": 30, "seed": 4, "episode": 9}
    assert runs.summary().loc["baseline"].index.to_frame(index=False).to_dict("records") == listed
    alone = sweep({key: [value] for key, value in listed[7].items()})
    np.testing.assert_array_equal(runs.episodes["steps"].sel(listed[7]), alone.episodes["steps"].squeeze())
    exported = pd.read_csv(runs.export(tmp_path / "evals.csv"))
    assert exported[list(SPACE)].drop_duplicates().to_dict("records") == listed

    epsilons = {setting.job: setting.labels["epsilon"] for setting in runs.settings}
    runs = overwrite(runs, "eval_steps", lambda job, *_: 10 + epsilons[job])
    assert runs.best("steps").loc["baseline", list(SPACE)].to_dict() == min(listed, key=lambda point: point["epsilon"])
    x, y = runs.plot_sensitivity("epsilon", "steps").axes[0].lines[0].get_data()
    assert len(x) == 30
    np.testing.assert_allclose(y, 10 + np.array(x, float), rtol=1e-6)
    assert len(runs.select(framework="baseline").plot().axes) == 1


def test_points_may_differ_in_their_keys_and_need_only_be_whole():
    listed = [
        {"num_envs": 6, "Minibatches": 3, "network": GRU()},
        {"network": "mlp", "network.hidden": "8"},
        {"clip": 0.1},
    ]
    made = points("ppo", listed)
    assert [list(point.labels.values()) for point in made] == [
        [6, 3, "GRU()", "default", 0.2],
        [8, 4, "MLP()", "(8,)", 0.2],
        [8, 4, "none", "default", 0.1],
    ]
    assert [point.job.learner.network for point in made] == [GRU(), MLP(hidden=(8,)), None]
    with pytest.raises(hrl.InputError, match=r"lists the point .* twice"):
        points("ppo", [{"clip": 0.2}, {"clip": "0.2"}])
    with pytest.raises(hrl.InputError, match="a dictionary of settings for each point"):
        points("ppo", [0.1, 0.2])


def test_a_dotted_key_means_nothing_to_a_part_without_it():
    made = points("ppo", {"network.size": [4, 8], "network": ["mlp", "gru"]})
    assert [(point.job.learner.network, point.ignored) for point in made[2:]] == [
        (MLP(), ["network.size"]),
        (GRU(size=8), []),
    ]
    (point,) = points("ppo", None, {"network.size": 5, "network": "gru", "num_envs": 6, "minibatches": 3})
    assert point.job.learner.network == GRU(size=5)
    with pytest.raises(hrl.InputError, match="first set network to a part"):
        points("ppo", {"network.size": [4]})
