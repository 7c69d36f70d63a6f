"""Whole updates, against weights that Stable-Baselines3 2.9.2 had before and after learning from one batch."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import spaces_of

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.learners import Context, Transition
from hrl_jax.learners.flat.on_policy import Inputs, Sample

RECORDED = json.loads(Path(__file__).with_name("stable-baselines3.json").read_text())
SHARED = {"hidden": (3,), "learning_rate": 0.05, "normalize": False}
LEARNERS = {
    "ppo": hrl.PPO(**SHARED, num_envs=2, unroll=15, epochs=6, minibatches=1),
    "continuous ppo": hrl.PPO(**SHARED, num_envs=2, unroll=4, epochs=6, minibatches=1, entropy_weight=0.05),
    "a2c": hrl.A2C(**SHARED, num_envs=2, unroll=15),
    "dqn": hrl.DQN(**SHARED, num_envs=1, gradient_steps=6, learning_starts=0, batch_size=2),
}


def network(layers):
    (first, first_bias), (last, last_bias) = ([np.float32(array) for array in layer] for layer in layers)
    return {
        "params": {"Dense_0": {"kernel": first.T, "bias": first_bias}, "Einsum_0": {"kernel": last, "bias": last_bias}}
    }


def params(weights):
    converted = {name: np.float32(value) if name == "log_std" else network(value) for name, value in weights.items()}
    return converted.get("q", converted)


@pytest.mark.parametrize("name", LEARNERS)
def test_an_update_gives_the_same_weights(name):
    learner, recorded = LEARNERS[name], RECORDED[name]
    spaces = spaces_of("gymnax:Pendulum-v1" if "continuous" in name else "gymnax:CartPole-v1")
    fields = {field: jax.numpy.array(values) for field, values in recorded["batch"].items()}
    batch = Transition(**fields, valid=np.ones(fields["reward"].shape, bool), extras=())
    state, before = learner.init(seed_key(0), spaces), params(recorded["before"])
    if name == "dqn":
        state = state._replace(online=state.online._replace(params=before), target=before)
    else:
        frames = Sample(Inputs(batch.observation), *[None] * 5)
        log_prob = learner._policy_and_value(before, frames, spaces)[0].log_prob(batch.action)
        state, batch = state._replace(params=before), batch._replace(extras=(batch.action, log_prob))
    state, _ = jax.jit(lambda state: learner.update(state, batch, seed_key(1), Context(spaces, True, None)))(state)
    learned = getattr(state, "online", state).params
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=2e-4), learned, params(recorded["after"])
    )
    assert max(jax.tree.leaves(jax.tree.map(lambda new, old: np.abs(new - old).max(), learned, before))) > 0.1
