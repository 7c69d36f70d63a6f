import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hrl_jax as hrl
from hrl_jax import hierarchy
from hrl_jax.core.random import seed_key, split


def interpret(stack, state, terminated, interrupted, policies):
    """Definitions C.4 and C.7 on a call stack of [task, frames]. Returns the action, exit and authority."""
    exit_to = next((level for level in range(len(stack)) if terminated[level]), len(stack))
    authority = next((level for level in range(len(stack)) if interrupted[level]), len(stack))
    del stack[authority:]
    while len(stack) < len(policies) - 1:
        stack.append([policies[len(stack)][(state, *(task for task, _ in stack))], 0])
    for entry in stack:
        entry[1] += 1
    return policies[-1][(state, *(task for task, _ in stack))], exit_to, authority


@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("mask", ["sme", "me", "mixed"])
def test_stepping_matches_an_interpreter(depth, mask):
    rng, levels = np.random.default_rng(depth), depth - 1
    policies = [rng.integers(3, size=(5,) + (3,) * level) for level in range(depth)]
    betas = [rng.choice([0, 0.1, 0.3, 1], (5, 3), p=[0.4, 0.3, 0.2, 0.1]).astype(np.float32) for _ in range(levels)]
    masks = hierarchy.as_mode([0.2, 0, 0.5][:levels] if mask == "mixed" else mask).masks(depth)
    timeouts, states = [7, 4, 3][:levels], rng.integers(5, size=(4, 200))
    keys = jax.random.split(seed_key(depth), states.shape)

    def frame(running, inputs):
        key, state = inputs
        ends = [
            jnp.maximum(jnp.asarray(beta)[state, task], frames >= limit)
            for beta, task, frames, limit in zip(betas, *running, timeouts, strict=True)
        ]
        step = hierarchy.step(
            key, running, masks, ends, lambda _, level, above: jnp.asarray(policies[level])[state, *above.choices]
        )
        return step.running, (step, jnp.stack([jax.random.uniform(k) for k in split(key, levels)]))

    first = hierarchy.start(*[jnp.int32(0)] * levels)
    steps, draws = jax.device_get(
        jax.jit(jax.vmap(lambda *inputs: jax.lax.scan(frame, first, inputs)[1]))(keys, states)
    )
    assert len(np.unique(steps.exit)) > 1
    for run in range(len(states)):
        stack = []
        for time, state in enumerate(states[run]):
            beta = [
                1 if frames >= timeouts[level] else betas[level][state, task]
                for level, (task, frames) in enumerate(stack)
            ]
            terminated = [draws[run, time, level] < chance for level, chance in enumerate(beta)]
            interrupted = [
                draws[run, time, level] < max(chance, masks.always[level]) for level, chance in enumerate(beta)
            ]
            before = [task for task, _ in stack]
            expected = interpret(stack, state, terminated, interrupted, policies)
            got = jax.tree.map(lambda leaf, at=(run, time): leaf[at], steps)
            assert (got.action, got.exit, got.authority) == expected
            assert list(map(list, zip(*got.running, strict=True))) == stack
            assert got.switched == (time > 0 and before != [task for task, _ in stack])
            assert mask != "sme" or got.exit == got.authority


def test_levels_fire_as_often_as_the_transition_mechanism_says():
    running = hierarchy.Running((0, 0, 0), (1, 1, 1))
    masks, betas = hierarchy.Mode((0, 0.5, 0)).masks(4), [0.2, 0.1, 0.7]
    steps = jax.vmap(lambda key: hierarchy.step(key, running, masks, betas, lambda *_: 0))(
        jax.random.split(seed_key(0), 100_000)
    )
    for levels, expected in ((steps.exit, [0.2, 0.08, 0.504, 0.216]), (steps.authority, [0.2, 0.4, 0.28, 0.12])):
        assert stats.chisquare(np.bincount(levels), np.array(expected) * 100_000).pvalue > 0.001


@given(st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_continuation_is_the_expectation_over_all_events(fires):
    values, expected = [3.0, -1.0, 7.0, 2.0, 11.0][: len(fires) + 1], 0
    for fired in itertools.product([True, False], repeat=len(fires)):
        expected += np.prod(np.where(fired, fires, 1 - np.array(fires))) * values[(*fired, True).index(True)]
    assert hierarchy.continuation(fires, values) == pytest.approx(expected)


def test_guided_levels_interrupt_only_for_a_higher_value():
    masks = hierarchy.GUIDED.masks(3)
    assert hierarchy.interrupts(masks, [0.25, 0.5], [5.0, 4.0, 3.0]) == [1, 1]
    assert hierarchy.interrupts(masks, [0.25, 0.5], [5.0, 5.0, 5.0]) == [0.25, 0.5]
    # Carrying on is worth (4 + 8) / 2, which beats the root's 5.
    assert hierarchy.interrupts(masks, [0.25, 0.5], [5.0, 4.0, 8.0]) == [0.25, 0.5]


@pytest.mark.parametrize(
    ("name", "episodes", "behaviour", "targets", "deployment"),
    [
        ("baseline", 10**6, [0, 0], [[0, 0]] * 3, "sme"),
        ("esif", 10**6, [0, 0], [[0, 0]] * 3, "me"),
        ("psif-1s", 0, [0, 0], [[1, 1], [0, 1], [0, 0]], "me"),
        ("psif-2s", 499, [0, 0], [[0, 0]] * 3, "me"),
        ("psif-2s", 500, [0, 1], [[0, 1]] * 3, "me"),
        ("psif-2s", 1000, [1, 1], [[1, 1]] * 3, "me"),
    ],
)
def test_frameworks_are_the_masks_of_the_paper(name, episodes, behaviour, targets, deployment):
    framework = hierarchy.FRAMEWORKS[name]
    stage = framework.replace(stage_episodes=500).schedule(3).at(episodes)
    assert stage.behaviour.always.tolist() == stage.frozen.tolist() == behaviour
    assert [target.always.tolist() for target in stage.targets] == targets
    assert framework.deployment.name == deployment


@given(st.builds(hrl.Mode, st.sampled_from([0, 0.25, 1, (0, 1), (0.5, 0.125, 1)]), st.booleans()))
def test_a_mode_is_read_back_from_its_name(mode):
    assert hierarchy.as_mode(mode.name.upper()) == mode
