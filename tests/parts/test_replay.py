import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Counter, small
from hypothesis import given
from hypothesis import strategies as st

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.parts import Frame, Replay
from hrl_jax.storage.migrations import migrated_checkpoint


@jax.jit
def filled(valid, ends):
    """Three environments keep 5 frames each. A frame's observation is 100 × its environment plus its number."""
    numbers = 100 * jnp.arange(3) + jnp.cumsum(valid, 0) - 1
    frames = Frame(numbers, numbers, numbers, numbers, ends == 1, ends == 2)
    replay = Replay.empty(jax.tree.map(lambda leaf: leaf[0, 0], frames), 15, 3)
    for batch in (slice(4), slice(4, 8)):
        replay = replay.add(*jax.tree.map(lambda leaf, batch=batch: leaf[batch], (frames, valid)))
    return replay.sample(seed_key(0), 30_000).observation, replay.sequences(seed_key(1), 200, 4)


@given(st.integers(0, 10**6))
def test_samples_are_uniform_and_sequences_stay_within_an_episode(seed):
    rng = np.random.default_rng(seed)
    valid, ends = rng.random((8, 3)) < rng.choice([0.1, 0.6, 1], 3), rng.choice(3, (8, 3), p=[0.7, 0.15, 0.15])
    valid[0, 1] = True
    drawn, (frames, within) = jax.device_get(filled(valid, ends))
    played = [ends[valid[:, env], env] for env in range(3)]
    held = [100 * env + number for env in range(3) for number in range(len(played[env]))[-5:]]
    found, counts = np.unique(drawn, return_counts=True)
    assert found.tolist() == held
    np.testing.assert_allclose(counts, 30_000 / len(held), rtol=0.1)
    for numbers, inside, terminated, truncated in zip(*(x.T for x in (frames[0], within, *frames[4:])), strict=True):
        env, first = divmod(numbers[0], 100)
        last = next(n for n in range(first, 99) if played[env][n] or n == len(played[env]) - 1 or n == first + 3)
        assert numbers[inside].tolist() == [100 * env + n for n in range(first, last + 1)]
        assert terminated[last - first] == (played[env][last] == 1)
        assert terminated[last - first] or truncated[last - first] or last == first + 3


@pytest.mark.parametrize(("capacity", "added"), [(12, 7), (12, 29), (14, 40)])
def test_a_format_1_ring_is_parted_by_environment(capacity, added):
    ring = np.zeros(capacity, int)
    np.put(ring, np.arange(added), np.arange(added), mode="wrap")
    old = {"0.seed": 0, "1.state.replay.added": np.array([added]), "1.state.replay.rows.terminated": ring[None]}
    new = migrated_checkpoint(old, 3)
    replay = Replay(new["state.replay.rows.terminated"][0], new["state.replay.added"][0])
    for env in range(3):
        assert replay.added[env] == len(own := range(env, added, 3))
        assert [replay.at(env, number) for number in range(len(own))[-4:]] == list(own[-4:])


@pytest.mark.slow
def test_n_step_targets_stop_at_an_end_and_bootstrap_at_a_time_limit():
    learner = small("dqn", n_step=3, discount=0.9, learning_rate=0.002)
    runs = hrl.sweep(learner, Counter(), grid={"env.end": [4, 1000]}, seeds=1, frames=40_000, evals=0)

    def values(end):
        agent = runs.agent(env_end=end)
        return learner.values(agent.state.online.params, np.arange(6), agent.spaces)[:, 0]

    np.testing.assert_allclose(values(4)[:4], [3.439, 2.71, 1.9, 1], rtol=0.03)
    cut = values(1000)
    np.testing.assert_allclose(cut[:5], 1 + 0.9 * cut[1:], rtol=0.05)
