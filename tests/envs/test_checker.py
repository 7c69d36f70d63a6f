import jax.numpy as jnp
import pytest
from helpers import Counter

import hrl_jax as hrl


@pytest.mark.parametrize("name", ["fourrooms-transfer", "gridworld", "get-gem", "gymnax:CartPole-v1"])
def test_sound_environments_pass(name):
    assert hrl.envs.check(name) is None


FAULTS = {
    "observation is int32.. after a reset and float32.. after a step": lambda step, params: (step[0] * 1.0, *step[1:]),
    r"the reward has shape \(1,\)": lambda step, params: (*step[:2], step[2][None], *step[3:]),
    "not finite": lambda step, params: (*step[:2], step[2] / 0, *step[3:]),
    "outside the observation space": lambda step, params: (step[0] + 7, *step[1:]),
    "must add 1 to state.time": lambda step, params: (step[0], step[1].replace(time=jnp.int32(0)), *step[2:]),
    "the time limit sets terminated": lambda step, params: (*step[:3], step[1].time >= params.max_steps_in_episode, {}),
    "cannot be jitted": lambda step, params: step if step[3] else step,  # noqa: RUF034
    "returns 4 values": lambda step, params: step[:4],
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    class Faulty(Counter):
        def step_env(self, key, state, action, params):
            return FAULTS[message](super().step_env(key, state, action, params), params)

    with pytest.raises(hrl.InputError, match=message):
        hrl.envs.check(Faulty())
