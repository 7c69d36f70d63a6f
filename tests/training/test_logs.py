import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import CORRIDOR, Counter

import hrl_jax as hrl
from hrl_jax.backend.tuning import SWITCH
from hrl_jax.learners import Decision


class Counting(hrl.Learner):
    """Its n-th update reports n, counting from 0."""

    num_envs: int = 1
    epsilon: float = 0.0
    report: object = None

    def init(self, key, spaces):
        return jnp.float32(0)

    def act(self, state, memory, observation, key, context):
        return Decision(jnp.int32(0))

    def update(self, state, batch, key, context):
        return state + 1, self.report(state) if self.report else {"loss": state, "epsilon": self.epsilon}


@pytest.mark.parametrize(
    ("num_envs", "budget", "ends"),
    [(1, {"frames": 50}, [13, 26, 39, 50]), (1, {"episodes": 8}, [10, 20, 30, 40]), (30, {"frames": 50}, [1, 2])],
)
def test_a_log_is_the_mean_of_its_updates_however_the_run_is_paused(num_envs, budget, ends):
    runs = hrl.sweep(Counting(num_envs=num_envs), Counter(), seeds=2, **budget, evals=7, eval_episodes=1, logs=4)
    assert runs.updates["loss"].dims == ("seed", "log")
    assert runs.updates["updates"][1].values.tolist() == ends
    assert runs.updates["frames"][1].values.tolist() == np.minimum(np.array(ends) * num_envs, 50).tolist()
    np.testing.assert_allclose(runs.updates["loss"][1], (np.add(ends, [0, *ends[:-1]]) - 1) / 2)


def test_a_long_log_keeps_its_precision():
    runs = hrl.sweep(Counting(epsilon=0.1), Counter(), seeds=1, frames=3_000_000, evals=0, records=False, logs=1)
    assert runs.updates["epsilon"].item() == pytest.approx(0.1, rel=1e-4)


def test_the_callback_the_plot_the_report_and_the_export_have_them(tmp_path):
    tables = []
    runs = hrl.sweep(
        Counting(),
        Counter(),
        grid={"epsilon": [0.25, 0.5]},
        seeds=2,
        frames=40,
        evals=2,
        logs=4,
        callback=tables.append,
    )
    training = pd.concat(tables).query("mode == 'training' and seed == 1 and epsilon == 0.5")
    assert training[["loss", "update_epsilon"]].values.tolist() == [[9.5, 0.5], [29.5, 0.5]]
    assert runs.updates["update_epsilon"].sel(epsilon=0.25).mean() == 0.25
    figure = runs.plot_updates()
    assert [panel.get_ylabel() for panel in figure.axes] == ["loss", "epsilon"]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_data(), [[10, 20, 30, 40], [4.5, 14.5, 24.5, 34.5]])
    assert "<h2>Updates</h2>" in hrl.analysis.report(runs, tmp_path / "page.html").read_text(encoding="utf-8")
    exported = pd.read_csv(runs.export(tmp_path / "updates.csv", "updates"))
    assert exported.groupby("epsilon")["loss"].mean().tolist() == [19.5, 19.5]


def test_a_bare_scalar_is_the_loss_and_only_the_loss_can_diverge():
    reports = {"bare": lambda n: n, "other": lambda n: {"loss": n, "ratio": 0 / n}, "loss": lambda n: 1 / (n - 5)}
    with pytest.warns(UserWarning, match="1 runs diverged, the first with report=loss, seed=0, frame=6"):
        runs = hrl.sweep(Counting(), Counter(), grid={"report": reports}, seeds=1, frames=10, evals=0, logs=1)
    assert runs.updates["loss"].values.ravel().tolist() == [4.5, 4.5, np.inf]


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (lambda n: {"loss": jnp.ones(3)}, "one number for loss"),
        (lambda n: {"frames": n}, "called 'frames'"),
        (lambda n: (n, n), "one number for loss"),
    ],
)
def test_a_metric_that_cannot_be_logged_is_refused(report, message, no_compiling):
    with pytest.raises(hrl.InputError, match=message):
        hrl.sweep(Counting(report=report), Counter(), frames=10)


def test_logs_and_cpu_tuning_change_no_run(monkeypatch):
    def sweep(**options):
        return hrl.sweep("q-learning", CORRIDOR, seeds=3, episodes=30, evals=1, evaluation="sampled", **options)

    tuned, unlogged = sweep(), sweep(logs=0)
    monkeypatch.setenv(SWITCH, "OFF")
    monkeypatch.setattr("hrl_jax.backend.kernel.as_one_kernel", None)
    for other in (unlogged, sweep()):
        assert other.episodes.load().identical(tuned.episodes.load())
        assert other.evals.load().identical(tuned.evals.load())
    with pytest.raises(hrl.InputError, match="no logs"):
        unlogged.plot_updates()
