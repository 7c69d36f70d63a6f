import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BUILT_IN, CORRIDOR, Counter, Tape, small, small_task

import hrl_jax as hrl
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.grid import Grid


def schedule(learner, env, **budget):
    (point,) = Grid(learner, env, "psif-2s", None).points(ExperimentProtocol(**budget))
    return point.job.config.schedule


@pytest.mark.parametrize("name", [name for name in BUILT_IN if small(name).depth > 1])
def test_the_second_stage_has_half_of_any_budget(name):
    learner, env = small(name), small_task(name)
    by_episodes, by_frames = schedule(learner, env, episodes=1000), schedule(learner, env, frames=6400)
    assert [by_episodes.at(episodes, 10**9).frozen.item() for episodes in (499, 500)] == [False, True]
    assert [by_frames.at(10**9, frames).frozen.item() for frames in (3199, 3200)] == [False, True]
    assert schedule(learner, env, frames=learner.num_envs * learner.unroll).at(0, 0).frozen.all()


def test_a_batch_that_could_hold_every_episode_ends_with_its_stage():
    class Counting(Tape):
        depth = 3

        def init(self, key, spaces):
            return jnp.zeros(3, jnp.int32)

        def update(self, state, batch, key, context):
            ended = (batch.valid & batch.truncated).sum()
            return state + ended * (jnp.arange(3) == context.frozen.sum()), 0.0

    runs = hrl.sweep(Counting(unroll=100), Counter(), framework="psif-2s", seeds=1, episodes=30, evals=0)
    assert runs.agent().state.tolist() == [10, 10, 10]
    assert (runs.episodes["steps"] == 5).all()


def test_three_levels_have_a_third_each():
    assert schedule(hrl.OptionCritic(levels=3), CORRIDOR, episodes=300).episodes.tolist() == [100, 200]


@pytest.mark.parametrize("budget", [{"episodes": 30}, {"frames": 600}])
def test_options_freeze_halfway(budget):
    grid = {"framework": ["esif", "psif-2s"]}
    runs = hrl.sweep("option-critic", CORRIDOR, grid=grid, seeds=4, evals=2, snapshots=True, **budget)
    esif, staged = ([runs.agent(eval=n, framework=name).state for n in (0, 1)] for name in grid["framework"])
    jax.tree.map(np.testing.assert_array_equal, esif[0], staged[0])
    np.testing.assert_array_equal(staged[0].preference, staged[1].preference)
    assert (esif[0].preference != esif[1].preference).any()
    assert (staged[0].high != staged[1].high).any()


@pytest.mark.parametrize(
    ("learner", "length", "budget"),
    [
        ("option-critic", {"stage_episodes": 300}, {"episodes": 300}),
        (hrl.OptionCritic(levels=3), {"stage_episodes": 150}, {"episodes": 300}),
        ("option-critic", {"stage_episodes": 500}, {"frames": 1000}),
        ("option-critic", {"stage_frames": 400}, {"episodes": 10}),
    ],
)
def test_a_stage_that_can_never_come_is_refused(learner, length, budget, no_compiling):
    with pytest.raises(hrl.InputError, match=f"with {next(iter(length))} = .* would not begin within"):
        hrl.sweep(learner, CORRIDOR, framework=hrl.Framework(staged=True, **length), **budget)


def test_a_stage_that_happened_not_to_come_is_reported():
    framework = hrl.Framework(staged=True, stage_episodes=150)
    with pytest.warns(UserWarning, match="4 seeds of .* ended before its last stage"):
        hrl.sweep("option-critic", CORRIDOR, framework=framework, seeds=4, frames=600, evals=2)
