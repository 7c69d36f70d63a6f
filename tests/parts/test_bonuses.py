import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from helpers import (
    BUILT_IN,
    CORRIDOR,
    GOAL_HIERARCHIES,
    Counter,
    assert_same_runs,
    deep_ones_slow,
    small,
    small_task,
    stored_agents,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import hrl_jax as hrl
from hrl_jax.bonuses import RND, Bonus, Count
from hrl_jax.core.random import seed_key
from hrl_jax.learners import LEARNERS, Transition
from hrl_jax.parts import Encoder

VECTORS = Encoder(spaces.Box(-9, 9, (3,)), jax.ShapeDtypeStruct((3,), np.float32))
CELLS = Encoder(spaces.Discrete(4), jax.ShapeDtypeStruct((), np.int32))
UPDATE = jax.jit(
    lambda bonus, state, batch, cells: bonus.update(state, batch, CELLS if cells else VECTORS), static_argnums=3
)


def reaching(observations, ended=False, valid=True):
    shape = observations.shape[:2]
    return Transition(
        None,
        None,
        None,
        observations,
        np.zeros(shape, bool),
        np.broadcast_to(ended, shape),
        np.broadcast_to(valid, shape),
        (),
    )


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize("cells", [False, True])
@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_counts_are_those_of_a_dictionary(episodic, cells, seed):
    rng, bonus = np.random.default_rng(seed), Count(episodic=episodic, resolution=0.5)
    state, seen = bonus.init(seed_key(0), CELLS if cells else VECTORS, 2), collections.defaultdict(collections.Counter)
    for _ in range(3):
        kinds, ended, valid = rng.integers(0, 4, (8, 2)), rng.random((8, 2)) < 0.15, rng.random((8, 2)) < 0.9
        points = np.float32([[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, -1]])[kinds] + rng.uniform(-0.2, 0.2, (8, 2, 3))
        state, bonuses = UPDATE(bonus, state, reaching(kinds if cells else points, ended, valid), cells)
        expected = np.ones((8, 2))
        for time, env in np.argwhere(valid):
            seen[env * episodic][kinds[time, env]] += 1
            expected[time, env] = seen[env * episodic][kinds[time, env]]
            if episodic and ended[time, env]:
                seen[env].clear()
        expected = expected if episodic else np.vectorize(seen[0].__getitem__)(kinds)
        np.testing.assert_allclose(bonuses[valid], expected[valid] ** -0.5, rtol=1e-6)


@pytest.mark.parametrize("features", [lambda observation: observation[1:], (1, 2), "1:2"])
def test_only_the_chosen_features_are_counted(features):
    bonus, points = Count(features=features), np.float32([[[0, 1, 2], [5, 1, 2], [5, 2, 1]]])
    bonuses = bonus.update(bonus.init(seed_key(0), VECTORS, 3), reaching(points), VECTORS)[1]
    np.testing.assert_allclose(bonuses[0] ** -2, [2, 2, 1], rtol=1e-5)


def test_hashes_spread_over_their_buckets():
    bonus, points = Count(resolution=1, buckets=4096), np.float32(list(np.ndindex(16, 16, 16)))[None]
    counts = bonus.update(bonus.init(seed_key(0), VECTORS, 4096), reaching(points), VECTORS)[0].counts
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.03)


def test_distillation_pays_for_what_it_has_not_seen_and_ignores_invalid_frames():
    bonus, rng = RND(), np.random.default_rng(0)
    state, familiar = bonus.init(seed_key(0), VECTORS, 8), np.float32(rng.normal(size=(1, 8, 3)))
    for _ in range(200):
        state, _ = UPDATE(bonus, state, reaching(familiar), False)
    (same, old), (_, new) = (UPDATE(bonus, state, reaching(each, valid=False), False) for each in (familiar, -familiar))
    assert new.mean() > 20 * old.mean()
    jax.tree.map(np.testing.assert_array_equal, same, state)


class Constant(Bonus):
    def update(self, state, batch, encoder):
        return state, jnp.ones_like(batch.reward)


def test_a_bonus_of_ones_own_is_learned_from_and_never_reported():
    learner = hrl.QLearning(discount=0.5, bonus=Constant())
    runs = hrl.sweep(learner, Counter(1), grid={"bonus.weight": [0, 2]}, seeds=1, frames=500, evals=1)
    assert (runs.episodes["return"] == 5).all()
    assert (runs.evals["return"] == 5).all()
    np.testing.assert_allclose(
        [runs.agent(bonus_weight=each).state.action_value.item() for each in (0, 2)], [2, 6], 1e-4
    )
    assert runs.updates["bonus"].mean("log").values.ravel().tolist() == [0, 2]


@pytest.mark.parametrize(
    "name", deep_ones_slow(name for name in BUILT_IN if name not in ("random", *GOAL_HIERARCHIES, "subtask-graph"))
)
@pytest.mark.medium
def test_every_learner_that_learns_from_rewards_takes_one(name):
    learner = small(name, bonus="Count(episodic=True)")
    runs = hrl.sweep(learner, small_task(name), grid={"bonus.weight": [0, 1]}, seeds=1, frames=320, evals=0)
    without, with_it = stored_agents(runs)
    assert any((without[leaf] != with_it[leaf]).any() for leaf in without)
    assert runs.episodes["return"].max() <= 1


@pytest.mark.parametrize("bonus", ["count", pytest.param("rnd", marks=pytest.mark.medium)])
def test_its_state_is_saved_and_its_settings_restored(bonus, tmp_path):
    def sweep(**options):
        return hrl.sweep("q-learning", CORRIDOR, settings={"bonus": bonus}, seeds=2, evals=0, **options)

    sweep(frames=300, out=tmp_path)
    longer, unbroken = sweep(frames=600, out=tmp_path), sweep(frames=600)
    jax.tree.map(np.testing.assert_array_equal, stored_agents(longer), stored_agents(unbroken))
    assert_same_runs(hrl.load(tmp_path), longer)
    assert hrl.load(tmp_path).agent().learner.bonus == hrl.QLearning(bonus=bonus).bonus


@pytest.mark.parametrize(
    ("bonus", "message"),
    [
        (0.1, "bonus must be a Count"),
        ("cuont", "did you mean"),
        ("Count(weight=-1)", "weight"),
        (Count(features=[3]), "the place 3, in an observation of 1 numbers"),
        (type("Wrong", (Constant,), {"update": lambda *_: ((), 1.0)})(), r"the shape \(1, 1\) of the rewards"),
    ],
)
def test_a_bad_bonus_is_refused_before_compiling(bonus, message, no_compiling):
    with pytest.raises(hrl.InputError, match=message):
        hrl.sweep(LEARNERS["q-learning"](bonus=bonus), CORRIDOR, frames=10)
