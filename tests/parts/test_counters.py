import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from helpers import spaces_of

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.learners import Transition
from hrl_jax.parts import Encoder
from hrl_jax.parts.counters import CounterFinder, entries, without


def found_in_random_play(env, frames=200, episodes=32):
    given = spaces_of(env)

    def episode(key):
        def frame(carry, key):
            observation, state, _, done, _ = given.env.step_env(key, carry[1], given.action.sample(key), given.params)
            return (observation, state, carry[2] | done), (carry[0], observation, done, ~carry[2])

        return jax.lax.scan(frame, (*given.env.reset_env(key, given.params), False), jax.random.split(key, frames))[1]

    def observe(finder, frame):
        return finder.observe(*(entries(given.encoder, each) for each in frame[:2]), *frame[2:]), None

    played = jax.jit(jax.vmap(episode, out_axes=1))(jax.random.split(seed_key(0), episodes))
    return np.flatnonzero(jax.lax.scan(observe, CounterFinder.start(given.encoder, episodes), played)[0].found)


@pytest.mark.parametrize("encoding", ["grid", "egocentric"])
def test_the_inventory_is_found_and_nothing_else(encoding):
    env = hrl.envs.Minecraft(task="build-bed", encoding=encoding, fixed_map=False)
    assert found_in_random_play(env).tolist() == list(env.entry_names())


@pytest.mark.parametrize("name", ["fourrooms", "gymnax:CartPole-v1", "gymnax:MountainCar-v0", "gymnax:Catch-bsuite"])
def test_what_only_moves_is_no_counter(name):
    assert not found_in_random_play(name).size


def test_a_slow_fall_as_the_view_shifts_is_no_evidence_against_a_counter():
    """Entry 0 is drunk and runs down. Entry 1 rises as calmly once, and then flickers with the view."""
    frames = np.zeros((61, 1, 12), np.float32)
    frames[10:30, 0, 0], frames[20:29, 0, 1], frames[29::2, 0, 1:] = 1, 1, 1
    finder = CounterFinder.start(Encoder(None, jax.ShapeDtypeStruct((12,), np.float32)), 1)
    flags = np.zeros(1, bool), np.ones(1, bool)
    finder = jax.lax.scan(lambda old, pair: (old.observe(*pair, *flags), None), finder, (frames[:-1], frames[1:]))[0]
    assert np.flatnonzero(finder.found).tolist() == [0]


def test_entries_are_hidden_across_the_arrays_of_an_observation():
    observation = {"a": jnp.ones((3, 2, 2), jnp.uint8), "b": jnp.full(3, 0.5)}
    encoder = Encoder(None, jax.tree.map(lambda leaf: leaf[0], observation))
    blind = without(encoder, observation, jnp.array([False, True, False, False, True]))
    assert (entries(encoder, blind).tolist(), blind["a"].dtype) == ([[1, 0, 1, 1, 0]] * 3, jnp.uint8)


@pytest.mark.parametrize(
    ("settings", "paid"), [({}, [1, 0, 0, 1]), ({"repeats": 0.5}, [1, 0.5, 0, 1]), ({"fading": 1}, [1, 0, 0, 0.5])]
)
def test_rises_pay_for_new_heights_in_an_episode(settings, paid):
    encoder, bonus = (
        Encoder(spaces.Box(0, 9, (2,)), jax.ShapeDtypeStruct((2,), np.float32)),
        hrl.bonuses.Rises(**settings),
    )
    counts = np.repeat([0, 1, 2, 1, 2, 0, 1], 10)[:, None, None] * np.float32([0, 1])
    ended, after = np.arange(69)[:, None] == 49, counts[1:].copy()
    after[49] = counts[49]
    batch = Transition(counts[:-1], None, None, after, ended, ended, np.ones_like(ended), ())
    bonuses = bonus.update(bonus.init(seed_key(0), encoder, 1), batch, encoder)[1][:, 0]
    assert (bonuses[np.array([9, 19, 39, 59])].tolist(), bonuses.sum()) == (paid, sum(paid))
