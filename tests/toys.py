"""Environments as users write them, small enough to have exact answers."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


class Chain(environment.Environment):
    """Every action moves one cell towards the far end, which pays."""

    length = 4

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=50)

    def pay(self, arrived):
        return jnp.float32(arrived)

    def reset_env(self, key, params):
        return jnp.int32(0), State(jnp.int32(0), jnp.int32(0))

    def step_env(self, key, state, action, params):
        arrived = (x := state.x + 1) == self.length - 1
        return x, State(state.time + 1, x), self.pay(arrived), arrived, {"success": arrived}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params=None):
        return spaces.Discrete(self.length)


class Cue(environment.Environment):
    """Episodes of one frame. A coin is shown through `observe`, and by default the action that equals it pays 1."""

    def __init__(self, observe, observations, actions=None, pay=lambda cue, action: action == cue):
        self.observe, self.observations, self.actions, self.pay = observe, observations, actions, pay

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=5)

    def reset_env(self, key, params):
        cue = jnp.int32(jax.random.bernoulli(key))
        return self.observe(cue), State(jnp.int32(0), cue)

    def step_env(self, key, state, action, params):
        reward = jnp.float32(self.pay(state.x, action))
        return self.observe(state.x), State(state.time + 1, state.x), reward, jnp.bool_(True), {}

    def action_space(self, params=None):
        return self.actions or spaces.Discrete(2)

    def observation_space(self, params=None):
        return self.observations


def toy(step, *, start=lambda key: 0, actions=None, limit=10, tick=lambda x: 1, info=lambda x: {}, **attributes):
    """From `step(key, x, action) -> (x, reward, terminated)`. It observes x, which should be 0 or 1."""

    class Toy(environment.Environment):
        @property
        def default_params(self):
            return environment.EnvParams(max_steps_in_episode=limit)

        def reset_env(self, key, params):
            return (x := jnp.int32(start(key))), State(jnp.int32(0), x)

        def step_env(self, key, state, action, params):
            x, reward, ended = step(key, state.x, action)
            return (
                jnp.int32(x),
                State(state.time + tick(x), jnp.int32(x)),
                jnp.float32(reward),
                jnp.bool_(ended),
                info(x),
            )

        def action_space(self, params=None):
            return actions or spaces.Discrete(2)

        def observation_space(self, params=None):
            return spaces.Discrete(2)

    vars(env := Toy()).update(attributes)
    return env


def means(runs, metric=None, **options):
    return runs.summary(metric, **options)["mean"].tolist()
