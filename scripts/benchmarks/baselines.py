"""Tabular option-critic as it is usually written, for the benchmark: a NumPy loop, and plain vmap and scan.

Both follow the rules of `hrl.OptionCritic()` under the baseline framework, and record nothing.
"""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.envs import FiniteModel

LIMIT, DISCOUNT, EPSILON, TEMPERATURE = 1000, 0.99, 0.1, 0.01


def numpy_rate(model: FiniteModel, options: int, frames: int) -> float:
    model, rng = jax.tree.map(np.asarray, model), np.random.default_rng(0)
    states, actions = model.reward.shape
    value, stop = np.zeros((2, states, options))
    action_value, preference = np.zeros((2, states, options, actions))
    moves, starts = model.probability.cumsum(-1)[..., :-1], np.flatnonzero(model.start)
    state, option, choosing, steps = rng.choice(starts), 0, True, 0
    started = time.perf_counter()
    for _ in range(frames):
        if choosing:
            option = int(rng.integers(options) if rng.random() < EPSILON else value[state].argmax())
        policy = np.exp((preference[state, option] - preference[state, option].max()) / TEMPERATURE)
        policy /= policy.sum()
        action = policy.cumsum()[:-1].searchsorted(rng.random())
        reached = model.successor[state, moves[state, action].searchsorted(rng.random())]
        ended, beta = model.terminal[reached], 1 / (1 + np.exp(-stop[reached, option]))
        stay, leave = value[reached, option], value[reached].max()
        target = 1.0 if ended else DISCOUNT * (beta * leave + (1 - beta) * stay)
        value[state, option] += 0.5 * (target - value[state, option])
        action_value[state, option, action] += 0.5 * (target - action_value[state, option, action])
        policy[action] -= 1
        preference[state, option] -= 0.25 * (action_value[state, option, action] - value[state, option]) * policy
        stop[reached, option] += 0.25 * beta * (1 - beta) * (leave - stay)
        state, choosing, steps = reached, rng.random() < beta, steps + 1
        if ended or steps == LIMIT:
            state, choosing, steps = rng.choice(starts), True, 0
    return frames / (time.perf_counter() - started)


def vmap_rate(model: FiniteModel, options: int, frames: int, seeds: int) -> float:
    states, actions = model.reward.shape
    starts, model = jnp.asarray(np.flatnonzero(model.start)), jax.tree.map(jnp.asarray, model)

    def frame(carry: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], None]:
        value, stop, action_value, preference, state, option, choosing, steps = carry
        draws = jax.random.uniform(key, (6,))
        chosen = jnp.where(draws[0] < EPSILON, (draws[1] * options).astype(int), value[state].argmax())
        option = jnp.where(choosing, chosen, option)
        policy = jax.nn.softmax(preference[state, option] / TEMPERATURE)
        action = (draws[2] >= policy.cumsum()[:-1]).sum()
        reached = model.successor[state, (draws[3] >= model.probability[state, action].cumsum()[:-1]).sum()]
        ended, beta = model.terminal[reached], jax.nn.sigmoid(stop[reached, option])
        stay, leave = value[reached, option], value[reached].max()
        target = jnp.where(ended, 1, DISCOUNT * (beta * leave + (1 - beta) * stay))
        new_value = (value[state, option] + target) / 2
        new_action_value = (action_value[state, option, action] + target) / 2
        gradient = jax.nn.one_hot(action, actions) - policy
        over = ended | (steps + 1 == LIMIT)
        return (
            value.at[state, option].set(new_value),
            stop.at[reached, option].add(0.25 * beta * (1 - beta) * (leave - stay)),
            action_value.at[state, option, action].set(new_action_value),
            preference.at[state, option].add(0.25 * (new_action_value - new_value) * gradient),
            jnp.where(over, starts[(draws[4] * len(starts)).astype(int)], reached),
            option,
            over | (draws[5] < beta),
            jnp.where(over, 0, steps + 1),
        ), None

    def train(key: jax.Array) -> Any:
        by_option, by_action = jnp.zeros((states, options)), jnp.zeros((states, options, actions))
        first = (by_option, by_option, by_action, by_action, starts[0], 0, True, 0)
        return jax.lax.fori_loop(0, frames, lambda n, carry: frame(carry, jax.random.fold_in(key, n))[0], first)

    keys = jax.random.split(jax.random.key(0), seeds)
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    started = time.perf_counter()
    jax.block_until_ready(compiled(keys))
    return seeds * frames / (time.perf_counter() - started)
