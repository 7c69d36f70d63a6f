"""A user's environment that breaks its contract is refused, by the quick tests or in the frame where it does."""

import jax
import jax.numpy as jnp
import pytest
from helpers import Counter
from toys import toy

import hrl_jax as hrl

OUTSIDE = "an observation outside the observation space, Discrete"


def still(key, x, action):
    return x, 0, False


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (toy(lambda key, x, action: (action + 1, 0, False)), OUTSIDE),
        (toy(lambda key, x, action: (action, 0, False), start=lambda key: 7), OUTSIDE),
        (toy(still, tick=lambda x: 0, limit=10**9), "must add 1 to state.time"),
        (toy(still, info=lambda x: {"metrics": {"return": x}}), "'return', a name that results use"),
        (toy(lambda key, x, action: (x, jax.random.poisson(key, 1), False)), "poisson needs a key of JAX's own"),
        (toy(still, limit=10**10), "max_steps_in_episode must .* fits in 32 bits"),
    ],
)
def test_a_sweep_makes_the_quick_tests(env, message, no_compiling):
    with pytest.raises(hrl.InputError, match=message):
        hrl.sweep("q-learning", env, frames=100)


def rarely(key):
    return 2 * (jax.random.uniform(key) < 2e-5)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (toy(lambda key, x, action: (rarely(key), 0, False)), {"frames": 10**6, "evals": 0}),
        (toy(lambda key, x, action: (0, 0, True), start=rarely), {"frames": 1, "evals": 1, "eval_episodes": 10**6}),
    ],
    ids=["a step in training", "a reset in an evaluation"],
)
def test_a_rare_observation_outside_its_space_is_caught(env, options):
    with pytest.raises(hrl.InputError, match=f"Toy: seed 0 met {OUTSIDE}"):
        hrl.sweep("q-learning", env, seeds=1, **options)


def test_an_infinite_time_limit_does_not_make_an_evaluation_endless():
    with pytest.raises(hrl.InputError, match="16,777,216 frames"):
        hrl.sweep("random", toy(still, limit=float("inf")), seeds=1, frames=1, evals=1, eval_episodes=1)


@pytest.mark.parametrize("options", [{"episodes": 1, "evals": 0}, {"frames": 1, "evals": 1}])
def test_an_episode_whose_clock_stops_late_does_not_run_for_ever(options):
    class Stalling(Counter):
        def step_env(self, key, state, action, params):
            observation, state, *rest = super().step_env(key, state, action, params)
            return observation, state.replace(time=jnp.minimum(state.time, 100)), *rest

    with pytest.raises(hrl.InputError, match="seed 0 met an episode that outlasts"):
        hrl.sweep("random", Stalling(), settings={"env.max_steps_in_episode": 200}, seeds=1, **options)
