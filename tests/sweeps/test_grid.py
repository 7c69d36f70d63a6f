import pandas as pd
import pytest
from helpers import CORRIDOR, FRAMEWORKS, Counter, assert_same_runs

import hrl_jax as hrl

SMALL = {"seeds": 4, "episodes": 20, "evals": 2}


def test_results_have_the_promised_dimensions():
    runs = hrl.sweep(hrl.OptionCritic(), CORRIDOR, grid={"framework": FRAMEWORKS, "env.slip": [0.1, 0.2]}, **SMALL)
    assert runs.episodes["switches"].dims == ("framework", "env.slip", "seed", "episode")
    assert runs.evals["success"].dims == ("framework", "env.slip", "seed", "eval", "mode")
    assert runs.evals["mode"].values.tolist() == ["sme", "me"]
    assert (runs.evals["episodes"] == [10, 20]).all()
    assert (runs.evals["frames"] == runs.episodes["frames"][..., [9, 19]].values).all()
    assert list(runs.summary("steps")) == ["mean", "iqm", "low", "high", "seeds", "diverged"]
    final = runs.evals["steps"].sel({"env.slip": 0.1, "eval": 1}).mean("seed")
    for framework, mode in zip(FRAMEWORKS, ["sme", "me", "me", "me"], strict=True):
        assert runs.summary("steps").loc[(framework, 0.1), "mean"] == pytest.approx(
            final.sel(framework=framework, mode=mode)
        )
    # baseline and esif are trained once.
    assert runs.timing.frames == runs.episodes["steps"].drop_sel(framework="esif").sum()
    flat = hrl.sweep(hrl.QLearning(), CORRIDOR, **SMALL)
    assert flat.evals["steps"].dims == ("seed", "eval")
    assert "switches" not in flat.episodes


def test_a_point_of_a_mixed_grid_equals_a_sweep_of_its_own():
    learners = {"options": hrl.OptionCritic(), "flat": hrl.QLearning()}
    grid = {
        "num_options": [2, 4],
        "Epsilon": ["1/4", 0.5],
        "framework": ["esif", "psif-2s"],
        "framework.stage_episodes": [5, 9],
    }
    runs = hrl.sweep(learners, CORRIDOR, grid=grid, **SMALL)
    assert len(runs.summary()) == 2 * 2 * 3 + 2
    assert runs.summary().index[-1] == ("flat", "-", 0.5, "-", "-")
    point = {
        "learner": "options",
        "num_options": 2,
        "epsilon": 0.25,
        "framework": "psif-2s",
        "framework.stage_episodes": 9,
    }
    framework = hrl.Framework(staged=True, stage_episodes=9)
    alone = hrl.sweep(hrl.OptionCritic(num_options=2, epsilon=0.25), CORRIDOR, framework=framework, **SMALL)
    assert runs.episodes.sel(point, drop=True).identical(alone.episodes)
    assert runs.evals.sel(point, drop=True).identical(alone.evals)


def test_a_framework_of_ones_own():
    frameworks = {
        "halfway": hrl.Framework(behaviour=0.5, target="guided", deployment="guided"),
        "as psif-1s": {"target": "below:me", "deployment": "me"},
        "psif-1s": "psif-1s",
    }
    runs = hrl.sweep("option-critic", CORRIDOR, grid={"framework": frameworks}, **SMALL)
    scores = runs.scores()
    assert runs.modes == ["sme", "me", "guided"]
    assert scores["as psif-1s"].equals(scores["psif-1s"])
    assert scores["halfway"].equals(runs.scores(mode="guided")["halfway"])
    # Option-critic's root is greedy in the values that guide it, so guidance makes the choices that ME does.
    pd.testing.assert_frame_equal(runs.scores(mode="guided"), runs.scores(mode="me"), rtol=1e-5)


def test_exact_evaluation_is_the_default_only_where_it_is_cheap():
    def sampled(learner, env, **options):
        runs = hrl.sweep(learner, env, seeds=1, episodes=1, evals=1, **options)
        return runs.record(runs.settings[0])["eval_episodes"]

    assert sampled("q-learning", "fourrooms-deterministic") is None
    assert sampled("q-learning", "fourrooms") == 100
    assert sampled("q-learning", "fourrooms", eval_episodes=1000) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learner": "option-critc"}, "did you mean 'option-critic'"),
        ({"learner": hrl.OptionCritic}, r"write OptionCritic\(\)"),
        ({"env": "fourroms"}, "did you mean 'fourrooms'"),
        ({"grid": {"epsilom": [0.1]}}, "did you mean 'epsilon'"),
        ({"grid": {"slip": [0.1]}}, "did you mean 'env.slip'"),
        ({"grid": {"framework": ["psif1"]}}, "did you mean 'psif-1s'"),
        ({"grid": {"framework": "esif"}}, "needs a list"),
        ({"grid": {"discount": [0.9, 1.5]}}, "nearest valid value is 1"),
        ({"grid": {"epsilon": [0.1, "0.10"]}}, "twice"),
        ({"grid": {"epsilon": []}}, "no values"),
        ({"grid": {"env.goal": [(1, 1)]}}, "not a free cell"),
        ({"grid": {"framework.stage_episodes": [5]}}, "only to a staged framework"),
        (
            {"grid": dict.fromkeys(["epsilon", "discount", "critic_rate"], tuple(n / 99 for n in range(99)))},
            "the limit is 100,000",
        ),
        ({"learner": "q-learning", "framework": "esif"}, "q-learning has none"),
        ({"modes": ["0:1"]}, "takes 1"),
        ({"env": Counter(), "evaluation": "exact"}, "needs a finite model"),
        ({"episodes": None}, "give one budget"),
        ({"frames": 10}, "give one budget"),
        ({"seeds": 0}, "nearest valid value is 1"),
        ({"seeds": [1, 1]}, "seed 1 is listed twice"),
        ({"seeds": [-1]}, "nearest valid value is 0"),
        ({"seed": 3}, "did you mean 'seeds'"),
        ({"memory": "10kb"}, "needs .* KB of memory and 10.0 KB is available"),
        ({"memory": "4 gigs"}, "unit of memory"),
        ({"episodes": 2 * 10**9, "memory": "8GB"}, "turn records or snapshots off"),
        ({"seeds": 10**6, "episodes": 10**7}, "the results need at least 160.0 TB"),
    ],
)
def test_bad_requests_get_one_line_before_compiling_or_writing(arguments, message, tmp_path, no_compiling):
    with pytest.raises(hrl.InputError, match=message) as caught:
        hrl.sweep(**{"learner": "option-critic", "env": CORRIDOR, "episodes": 10, "out": tmp_path / "new"} | arguments)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "new").exists()


EXPERIMENT = """learner = ["q-learning", { name = "option-critic", label = "mine", num_options = 2 }]
env = "maps/corridor.toml"
seeds = 4
episodes = 20
evals = 2

[grid]
framework = ["baseline", "psif-1s"]
env.slip = [0.1, 0.2]
"""


@pytest.mark.parametrize(
    "text",
    [
        EXPERIMENT,
        "\ufeff" + EXPERIMENT.replace("\n", "\r\n"),
        EXPERIMENT.upper().replace("MINE", "mine").replace("MAPS/CORRIDOR", "maps/corridor").replace("TOML", "toml"),
    ],
    ids=["clean", "windows", "capitals"],
)
def test_an_experiment_file_is_the_same_as_the_call(text, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/corridor.toml").write_text(f'max_steps = 40\ngrid = """\n{CORRIDOR.grid}"""')
    (tmp_path / "experiment.toml").write_bytes(text.encode())
    learners = {"q-learning": hrl.QLearning(), "mine": hrl.OptionCritic(num_options=2)}
    called = hrl.sweep(learners, CORRIDOR, grid={"framework": ["baseline", "psif-1s"], "env.slip": [0.1, 0.2]}, **SMALL)
    assert_same_runs(hrl.sweep(**hrl.read_experiment(tmp_path / "experiment.toml")), called)


def test_a_misspelt_experiment_key_suggests_the_right_one(tmp_path):
    (tmp_path / "experiment.toml").write_text(EXPERIMENT.replace("episodes", "episods"))
    with pytest.raises(
        hrl.InputError, match=r"experiment.toml: unknown experiment key 'episods'; did you mean 'episodes'"
    ):
        hrl.read_experiment(tmp_path / "experiment.toml")
