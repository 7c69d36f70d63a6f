import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import slow
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import hrl_jax as hrl
from hrl_jax.backend.tape.playing import on_tape
from hrl_jax.backend.tuning import Backend
from hrl_jax.core.random import seed_key


@pytest.fixture(autouse=True)
def tuned(caplog):
    caplog.set_level(logging.INFO, "hrl_jax")
    with Backend(tuple(jax.devices()[:1]), tuned=True).tracing():
        yield


def matrices(*rows):
    return np.random.default_rng(0).normal(size=(*rows, 4, 4)).astype(np.float32)


def agree(function, inputs, mapped=jax.vmap):
    played, plain = (jax.jit(mapped(each))(inputs) for each in (on_tape(jax.jit(function)), function))
    for ours, theirs in zip(jax.tree.leaves(played), jax.tree.leaves(plain), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)


def arithmetic(x):
    positive = jnp.abs(x) + 1
    return [
        *(x - x.T, -x * x.T - 2, 0 * x + x * 1, -x / x.T, 0 / positive, x**3, positive**-2, positive**x, x % 0.3),
        *(lax.rsqrt(positive), jnp.arctan2(-x, x.T), jnp.sign(x), jnp.floor(x), lax.clamp(-0.5, x, 0.5), -jnp.sin(x)),
        *((x > 0) & ~(x.T >= 0.5) | (x != x.T), (x < 0).astype(jnp.int32) * 3, jnp.maximum(x, 0).astype(bool)),
        *(x.prod(0), x.max(), (x > 0).all(1), x[:0].sum(0), x.cumsum(1), x.argmax(0), jnp.log(x).argmin(1), x[0, 0]),
    ]


def algebra(x):
    definite, solve = x @ x.T + jnp.eye(4), lax.linalg.triangular_solve
    sides = [dict(zip(("left_side", "lower", "transpose_a"), each, strict=True)) for each in np.ndindex(2, 2, 2)]
    return [
        *(
            jnp.einsum("ij,ik->ikj", x, x[:, :3]),
            jnp.einsum("ij,ji->", x, definite),
            jnp.diag(x),
            jnp.cross(*x[:2, :3]),
        ),
        *(jnp.linalg.cholesky(definite), jax.scipy.linalg.solve(definite, x, assume_a="pos")),
        solve(definite, x, unit_diagonal=True),
        *(solve(definite, x, **jax.tree.map(bool, each)) for each in sides),
    ]


def indexing(x):
    row, rows = x[0].argmax(), 2 * x.argmin(0) - 1  # some of which lie outside
    return [
        *(
            x[row],
            x[rows],
            x.at[rows].get(mode="fill", fill_value=7),
            x[np.array([3, 0]), 1:],
            x[jnp.argsort(-jnp.arange(4))],
        ),
        *(x.at[rows].add(x), x.at[rows].max(x, mode="clip"), x.at[row, 1].set(5), x.at[np.array([1, 1, 9])].mul(2)),
        *(lax.dynamic_slice(x, (row, 3), (2, 2)), lax.dynamic_update_slice(x, x[:2, :1], (row, rows[0]))),
        *(
            jnp.take_along_axis(x, x.argmax(1)[:, None], 1),
            lax.pad(x, 2.0, [(1, 0, 1), (0, 2, 0)]),
            jnp.tile(x, (2, 1)),
        ),
        x[-jnp.arange(4) // 3 % 4],
    ]


def control(x):
    def halve(carry):
        return carry[0] + 1, carry[1] / 2

    return [
        lax.scan(lambda total, row: (total / 2 + row * x[0], total.sum()), x[1], x, reverse=True),
        lax.while_loop(lambda carry: (carry[0] < 3) & (carry[1].max() > 0.4), halve, (0, x)),
        lax.switch(x[0].argmax(), [jnp.cos, jnp.exp, jnp.negative], x),
    ]


@pytest.mark.parametrize("function", [arithmetic, algebra, indexing, control])
def test_a_tape_computes_what_xla_does(function, caplog):
    agree(function, matrices(40))
    assert not caplog.records


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 99), st.integers(0, 99)), min_size=20, max_size=60))
def test_random_expressions_keep_their_signs_and_their_rows(steps):
    def function(x):
        operations = [jnp.add, jnp.subtract, lambda a, b: -a * jnp.tanh(b), jnp.minimum, jnp.multiply]
        operations.append(lambda a, b: a / (2 + b * b))
        values = [*x[0], *jnp.float32([0, 1, -1, -0.5])]
        for operation, first, second in steps:
            values.append(operations[operation](values[first % len(values)], values[second % len(values)]))
        return values[::3]

    agree(function, matrices(3))


def test_a_row_is_the_same_alone_and_under_any_vmaps():
    function, inputs = on_tape(jax.jit(lambda x: jnp.sin(x @ x) / x)), matrices(5, 9)
    together = jax.vmap(jax.vmap(function))(inputs)
    np.testing.assert_array_equal(jax.vmap(function)(inputs[2]), together[2])
    np.testing.assert_array_equal(function(inputs[4, 8]), together[4, 8])


def test_a_function_with_no_arithmetic_needs_no_tape():
    agree(lambda x: (x.T, jnp.ones(2)), matrices(2))


def test_derivatives_are_those_of_the_function():
    agree(lambda x: jnp.tanh(x @ x).sum(), matrices(), jax.grad)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (jnp.sort, "a sort"),
        (lambda x: x.astype(jnp.int32), "integers"),
        (jax.vmap(lambda row: lax.while_loop(lambda row: row.max() > 0.1, lambda row: row / 2, row)), "has while"),
        (lambda x: x.argmax() & 6, "and of integers"),
        (lambda x: x.argmax() + 2**30, "a large integer"),
        (lambda x: x * jax.random.normal(seed_key(0)), "of type"),
        (lambda x: lax.while_loop(lambda x: x.max() > 0.1, lambda x: x / 2, x), "150,000 instructions"),
    ],
)
def test_what_a_tape_cannot_hold_is_left_to_xla(function, cause, caplog):
    agree(function, matrices(2))
    assert cause in caplog.text


@pytest.mark.parametrize(
    "env",
    [
        slow(hrl.envs.AntReacher()),
        slow(hrl.envs.AntReacher(physics="spring")),
        slow(hrl.envs.UR5()),
        *(slow(hrl.envs.Brax(task="hopper", backend=each)) for each in ("positional", "mjx")),
        slow(hrl.envs.Brax(task="inverted_pendulum")),
    ],
    ids=repr,
)
def test_physics_on_a_tape_follows_physics_in_xla(env, caplog):
    def first_frames(key):
        def frame(state, action):
            observation, state, *_ = env.step_env(key, state, action, env.default_params)
            return state, jax.tree.leaves(observation)[-1]

        actions = jax.random.uniform(key, (2, *env.action_space().shape), minval=-1)
        return lax.scan(frame, env.reset_env(key, env.default_params)[1], actions)[1]

    keys = jax.random.split(seed_key(0), 16)
    played = jax.jit(jax.vmap(first_frames)).lower(keys)
    with Backend(tuple(jax.devices()[:1]), tuned=False).tracing():
        plain = jax.jit(jax.vmap(first_frames)).lower(keys)
    assert ["xla_cpu_small_call" in each.as_text() for each in (played, plain)] == [True, False]
    assert not caplog.records
    errors = np.abs(played.compile()(keys) - plain.compile()(keys)).max((1, 2))
    # Rounding can move a contact by a step: a change of 2e-7 in the actions moves one of the spring ants by 0.002.
    assert np.median(errors) < 2e-4
    assert errors.max() < 0.01


def test_the_ant_on_a_tape_follows_mujoco_in_c(caplog):
    from hrl_jax.envs.robots.physics import ant_model, mujoco

    env, model = hrl.envs.AntReacher(), ant_model(0.03)
    state, data = env.reset_env(seed_key(0), env.default_params)[1], mujoco.MjData(model)
    data.qpos[:], step = state.body.position, jax.jit(env.step_env)
    for action in np.random.default_rng(0).uniform(-1, 1, (3, 8)).astype(np.float32):
        data.ctrl[:] = env.gear * action
        mujoco.mj_step(model, data, 10)
        state = step(seed_key(1), state, action, env.default_params)[1]
        np.testing.assert_allclose(state.body.position, data.qpos, atol=1e-3)
    assert data.ncon > 0
    assert not caplog.records
