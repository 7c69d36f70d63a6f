import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from helpers import BUILT_IN, CONTINUOUS, GOAL_HIERARCHIES, TABULAR, compile_key, slow, small, small_task
from hypothesis import given
from hypothesis import strategies as st
from toys import Cue

import hrl_jax as hrl
from hrl_jax.backend import convolution
from hrl_jax.core.random import seed_key
from hrl_jax.networks import GRU, MLP, Conv, Module
from hrl_jax.parts import Encoder, Model

DEEP = sorted(set(BUILT_IN) - set(TABULAR))
ON_SEQUENCES = ["a2c", "ppo", "pqn", "proximal-option-critic"]
ENCODING = [name for name in DEEP if name not in GOAL_HIERARCHIES]


class Flat(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return nn.relu(nn.Dense(8)(jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)])))


def picture(cue):
    return {"pixels": jnp.zeros((5, 5, 2), jnp.uint8).at[4 * cue, 0, 1].set(200), "level": jnp.float32([7])}


PICTURES = Cue(
    picture, spaces.Dict({"pixels": spaces.Box(0, 255, (5, 5, 2), jnp.uint8), "level": spaces.Box(0, 9, (1,))})
)


def for_learner(cue, name):
    """With continuous actions, the one whose sign matches the cue pays, in proportion to its size."""
    if name not in CONTINUOUS:
        return cue
    return Cue(cue.observe, cue.observations, spaces.Box(-1, 1, (1,)), lambda cue, action: (2 * cue - 1) * action[0])


def only_ppo(names):
    return [name if name == "ppo" else slow(name) for name in names]


def vectors(size):
    return Encoder(spaces.Box(-np.inf, np.inf, (size,)), jax.ShapeDtypeStruct((size,), np.float32))


def test_the_gru_is_flaxs():
    model = Model(GRU(size=3, before=MLP(hidden=())), vectors(2), {"out": ()})
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), jax.eval_shape(model.init, seed_key(0)))
    gates, memory = params["params"]["gates"], params["params"]["recurrence"]["memory"]["kernel"]
    theirs = {}
    for gate, kernel, bias, recurrent in zip(
        "rzn", *(np.split(x, 3, -1) for x in (gates["kernel"], gates["bias"], memory)), strict=True
    ):
        theirs |= {f"i{gate}": {"kernel": kernel, "bias": bias}, f"h{gate}": {"kernel": recurrent}}
    theirs["hn"]["bias"] = np.zeros(3)
    carry, inputs = np.float32([0.1, -0.4, 0.7]), np.float32([1, -2])
    expected = jax.jit(nn.GRUCell(3).apply)({"params": theirs}, carry, inputs)[0]
    np.testing.assert_allclose(jax.jit(model.step)(params, inputs, carry)[0], expected, atol=1e-6)


@pytest.mark.parametrize("network", [GRU(size=3), Module(module=nn.LSTMCell(3))], ids=["gru", "lstm"])
def test_a_sequence_equals_its_frames_and_forgets_at_an_end(network):
    model, rng = Model(network, vectors(2), {"out": (2,)}), np.random.default_rng(0)
    params, inputs, ended = (
        jax.jit(model.init)(seed_key(0)),
        np.float32(rng.normal(size=(5, 2, 2))),
        np.eye(5, 2, -1) > 0,
    )
    first = jax.tree.map(lambda leaf: np.float32(rng.normal(size=(2, *leaf.shape))), model.initial_carry())
    outputs, step = jax.jit(model.step)(params, inputs, first, ended)[1]["out"], jax.jit(model.step)
    for env in range(2):
        carry = jax.tree.map(lambda leaf, env=env: leaf[env], first)
        for time in range(5):
            carry, heads = step(params, inputs[time, env], carry)
            np.testing.assert_allclose(outputs[time, env], heads["out"], atol=1e-6)
            carry = model.initial_carry() if ended[time, env] else carry


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([0, 1e3]))
def test_running_statistics_are_those_of_all_valid_frames_at_any_scale(seed, scale, offset):
    rng, encoder = np.random.default_rng(seed), vectors(3)
    batches, valid = np.float32(scale * (offset + rng.normal(size=(4, 5, 3)))), np.arange(5) < np.c_[[3, 0, 5, 1]]
    normalizer = encoder.normalizer()
    for batch, counted in zip(np.where(valid[..., None], batches, np.nan), valid, strict=True):
        normalizer = OBSERVE(normalizer, batch, counted)
    seen = np.float64(batches[valid])
    np.testing.assert_allclose(
        encoder.vector(batches[valid], normalizer), (seen - seen.mean(0)) / seen.std(0), atol=3e-3
    )


OBSERVE = jax.jit(vectors(3).observe)


def test_by_default_a_number_of_ordinary_size_is_left_alone_until_it_grows():
    encoder, rng, valid = vectors(3), np.random.default_rng(0), np.ones(2000, bool)
    first = np.float32(rng.normal(size=(2000, 3)) * [1e-3, 2, 0.1])
    normalizer = OBSERVE(encoder.normalizer(everything=False), first, valid)
    np.testing.assert_allclose(encoder.vector(first, normalizer).std(0), [1, *first.std(0)[1:]], rtol=1e-4)
    later = first * np.float32([1000, 100, 0])
    assert OBSERVE(normalizer, later, valid).moments[0].needed.tolist() == [True, True, False]


@pytest.mark.parametrize("name", only_ppo(ENCODING))
@pytest.mark.medium
def test_a_huge_or_tiny_feature_is_learned_from_and_a_reloaded_agent_keeps_its_scaling(name, tmp_path):
    env = Cue(lambda cue: jnp.array([1e4, 1e-4 * cue, 300]), spaces.Box(-np.inf, np.inf, (3,)))
    learner = small(name, learning_rate=3e-3, **{"deployed_epsilon": 0} if name in ("dqn", "skill-chaining") else {})
    env = for_learner(env, name)
    learner = learner.replace(policy_rate=3e-3) if name == "deep-option-critic" else learner
    runs = hrl.sweep(learner, env, seeds=2, frames=8000, evals=1, out=tmp_path)
    assert runs.scores("return").min(axis=None) > 0.9
    agent = hrl.load(tmp_path).agent(env=env)
    assert jax.jit(jax.vmap(agent.rollout))(jnp.arange(100)).reward.sum() > 90


@pytest.mark.parametrize("name", only_ppo(ENCODING))
@pytest.mark.medium
def test_images_within_a_dictionary_get_a_convolution_by_default(name):
    # Unless its critics lead, TD3's actor can settle on one action for both cues.
    learner = small(name, **{"gradient_steps": 8, "policy_delay": 4} if name == "td3" else {"learning_rate": 3e-3})
    runs = hrl.sweep(
        learner.replace(policy_rate=3e-3) if name == "deep-option-critic" else learner,
        for_learner(PICTURES, name),
        seeds=1,
        frames=5000,
        evals=1,
    )
    assert runs.agent().learner.network == Conv(hidden=(16,), layer_norm=name == "pqn")
    assert runs.scores("return").min(axis=None) > 0.85


@pytest.mark.parametrize("network", [MLP(hidden=(4, 4), layer_norm=True), Flat()], ids=["layer norm", "flax"])
@pytest.mark.parametrize("name", DEEP)
@pytest.mark.slow
def test_every_deep_learner_trains_a_network_that_it_is_given(name, network):
    learner = small(name, network=network, optimizer="adamw", learning_rate=hrl.Linear(1e-2, 0, fraction=0.5))
    env = small_task(name) if name in GOAL_HIERARCHIES else for_learner(PICTURES, name)
    runs = hrl.sweep(learner, env, seeds=1, frames=640, evals=4, eval_episodes=2, snapshots=True)
    first, second = (
        [
            leaf
            for path, leaf in jax.tree.leaves_with_path(runs.agent(eval=number).state)
            if "LayerNorm" in str(path) or "module" in str(path)
        ]
        for number in (0, 1)
    )
    assert any((one != other).any() for one, other in zip(first, second, strict=True))
    assert np.isfinite(runs.updates.to_array()).all()


@pytest.mark.medium
@pytest.mark.parametrize("name", only_ppo(ON_SEQUENCES))
def test_a_recurrent_network_solves_the_memory_chain(name):
    learner = small(name, network=GRU(size=16), num_envs=32, unroll=8, learning_rate=3e-3)
    learner = learner.replace(**{"deployed_epsilon": 0} if name == "pqn" else {"greedy": True})
    runs = hrl.sweep(learner, "gymnax:MemoryChain-bsuite", seeds=4, frames=40_000, evals=1, threads=1)
    assert runs.scores("return").median(axis=None) == 1


@pytest.mark.slow
def test_no_network_without_memory_does():
    runs = hrl.sweep("ppo", "gymnax:MemoryChain-bsuite", seeds=2, frames=200_000, evals=1, eval_episodes=1000)
    assert runs.scores("return").abs().max(axis=None) < 0.1


@pytest.mark.parametrize("name", sorted(set(DEEP) - set(ON_SEQUENCES)))
def test_a_learner_that_cannot_train_on_sequences_says_so(name):
    with pytest.raises(hrl.InputError, match=f"^{name} cannot train a recurrent network"):
        small(name, network="gru")


class Inline(nn.Module):
    function: object

    @nn.compact
    def __call__(self, observation):
        return self.function(observation)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Conv(4, (2,)), "the network Conv cannot take one observation of float32.4."),
        (Inline(lambda x: x.reshape(len(x), -1)), r"must return a vector .* has shape \(4, 1\)"),
        (Inline(lambda x: (x, x)), "must return a vector"),
        (Inline(lambda x: x.sum()), "must return a vector"),
        (Inline(lambda x: nn.BatchNorm(True)(x)), "keeps batch_stats"),
        (Inline(lambda x: nn.Dropout(0.5, deterministic=False)(x)), "InvalidRngError"),
        (Conv(), "Conv needs an image"),
        (Flat, "must be an instance: write Flat"),
        (jnp.tanh, "network must be an MLP, Conv or GRU"),
    ],
)
def test_a_network_that_does_not_fit_gets_one_line_before_compiling(network, message, no_compiling):
    with pytest.raises(hrl.InputError, match=message) as refusal:
        hrl.sweep(hrl.A2C(network=network), "gymnax:CartPole-v1", frames=100)
    assert "\n" not in str(refusal.value)


def test_settings_that_do_not_fit_a_network_are_refused():
    with pytest.raises(hrl.InputError, match="hidden is short for network"):
        hrl.PPO(hidden=(8,), network=GRU())
    with pytest.raises(hrl.InputError, match="divide a recurrent network's num_envs = 6; the nearest valid value is 3"):
        hrl.PPO(network=GRU(), num_envs=6)
    with pytest.raises(hrl.InputError, match=r"leave nothing of an image of shape \(5, 5, 2\)"):
        _ = compile_key(hrl.A2C(network=Conv(channels=(2, 2, 2))), PICTURES).run


def test_a_large_image_gets_the_layers_of_dqn():
    encoder = Encoder(None, jax.ShapeDtypeStruct((84, 84, 4), np.uint8))
    params = jax.eval_shape(Model(Conv(hidden=(512,)), encoder, {"q": (6,)}).init, seed_key(0))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 6


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv(3, (3, 2), (2, 1), "VALID"),
        nn.Conv(3, (3, 3), 2, kernel_dilation=(2, 1)),
        nn.Conv(2, (4,), padding="CAUSAL"),
        nn.Conv(4, (2, 2), padding=[(2, 0), (0, 1)], feature_group_count=2),
    ],
)
def test_a_convolution_as_a_product_is_xlas(layer):
    images = np.float32(np.random.default_rng(0).normal(size=(2, 7, 6, 4)))
    params, expected = jax.jit(layer.init)(seed_key(0), images), jax.jit(layer.apply)
    with convolution.as_products():
        traced = jax.jit(lambda: layer.apply(params, images)).lower()
    assert ("convolution" in traced.as_text()) == (layer.feature_group_count > 1)
    np.testing.assert_allclose(traced.compile()(), expected(params, images), atol=1e-5)
