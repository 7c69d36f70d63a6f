import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BUILT_IN, CORRIDOR, Counter, Tape, slow, small, small_task, stored_agents

import hrl_jax as hrl

HIERARCHIES = [name for name in BUILT_IN if small(name).depth > 1]
# The stored names of what belongs to the options, and to the root.
OPTIONS = (
    "preference",
    "stop",
    "by_action.1",
    "options.params.params",
    "options.params.actor",
    "options.params.stop",
    "levels.1",
    "critic.online.params.options",
    "sets",
    "options.params.Dense",
    "worker.pair",
)
ROOT = ("high", "by_action.0", "root.", "levels.0", "critic.online.params.root", "critic.online.params.params")
ROOT += ("knowledge.graph.worth", "manager.pair", "landmarks.places")


def others_slow(names):
    return [name if name == "option-critic" else slow(name) for name in names]


def learner_of(name):
    return small(name, tree=hrl.exact.task_tree(CORRIDOR, free_tree())) if name == "tree-q" else small(name)


def free_tree():
    return hrl.exact.Task([hrl.exact.Task(range(4), termination=0.5, reward=-1.0 * np.arange(10)) for _ in range(2)])


def changed(one, other, prefixes):
    (one,), (other,) = stored_agents(one), stored_agents(other)
    names = [name for name in one if name.startswith(prefixes)]
    assert names
    return any((one[name] != other[name]).any() for name in names)


@pytest.mark.parametrize("name", others_slow(sorted(set(BUILT_IN) - {"random"})))
def test_each_seed_starts_from_its_own_agent_and_a_frozen_one_stays_as_it_is(name):
    def sweep(**options):
        return hrl.sweep(learner_of(name), small_task(name), **{"frames": 400, "evals": 0} | options)

    source = sweep(seeds=3)
    kept, going_on = (sweep(seeds=[2, 1], init=source, frozen=frozen) for frozen in (True, False))
    (agents,), (expected,) = stored_agents(kept), stored_agents(source.select(seeds=[2, 1]))
    for leaf in (leaf for leaf in expected if leaf not in ("frames", "critic.frames", "task.frames")):
        np.testing.assert_array_equal(agents[leaf], expected[leaf], leaf)
    assert changed(going_on, kept, ("",))
    assert changed(going_on, sweep(seeds=[2, 1]), ("",))


@pytest.mark.parametrize("name", others_slow(HIERARCHIES))
def test_options_can_be_taken_alone_and_each_level_can_be_frozen(name):
    def sweep(**options):
        return hrl.sweep(learner_of(name), small_task(name), seeds=2, frames=1500, evals=0, **options)

    source, untrained = sweep(), sweep(phases="none")
    taken = sweep(init=source, reuse="options", phases="none")
    assert (changed(taken, source, OPTIONS), changed(taken, untrained, ROOT)) == (False, False)
    over_frozen = sweep(init=source, reuse="options", frozen=True)
    assert (changed(over_frozen, source, OPTIONS), changed(over_frozen, untrained, ROOT)) == (False, True)
    if name == "deep-option-critic":
        with pytest.raises(hrl.InputError, match="deep-option-critic cannot freeze its root"):
            sweep(phases="options")
    else:
        skills = sweep(phases="options")
        assert (changed(skills, untrained, OPTIONS), changed(skills, untrained, ROOT)) == (True, False)


def test_a_grid_starts_from_the_setting_with_the_same_labels(tmp_path):
    def sweep(epsilons, **options):
        return hrl.sweep(
            "q-learning", CORRIDOR, **{"grid": {"epsilon": epsilons}, "seeds": 2, "frames": 400, "evals": 0} | options
        )

    source = sweep([0.1, 0.9], out=tmp_path / "source")
    copied = sweep([0.9], init=tmp_path / "source", frozen=True, out=tmp_path / "copy")
    jax.tree.map(np.testing.assert_array_equal, stored_agents(copied), stored_agents(source.select(epsilon=0.9)))
    for options, message in [
        ({"init": source, "seeds": 3}, "init has no seed 2"),
        ({"init": source, "grid": {"epsilon": [0.5]}}, "init has no runs with epsilon = 0.5"),
        ({"init": source, "grid": None}, "init has several values of epsilon"),
        ({"init": source, "reuse": "options"}, "q-learning has no options"),
        ({"init": source.agent(epsilon=0.1)}, "init must be the Runs of a sweep, or its folder, and not a Agent"),
        ({"frozen": True}, "give init too"),
        ({"out": tmp_path / "copy"}, "holds another experiment: phases"),
        (
            {"init": source.select(epsilon=0.1), "frozen": True, "out": tmp_path / "copy"},
            "another experiment: .*init job",
        ),
    ]:
        with pytest.raises(hrl.InputError, match=message):
            sweep([0.9], **options)


def test_unlike_shapes_get_one_line_before_compiling(request):
    source = hrl.sweep("option-critic", CORRIDOR, seeds=1, frames=10, evals=0)
    request.getfixturevalue("no_compiling")
    for learner, env, message in [
        (
            hrl.OptionCritic(num_options=2),
            CORRIDOR,
            r"of high, the stored agents have shape \(10, 4\) and the new ones shape \(10, 2\)",
        ),
        (hrl.OptionCritic(), "fourrooms", r"shape \(104, 4\)"),
        (hrl.QLearning(), CORRIDOR, "init does not fit q-learning"),
    ]:
        with pytest.raises(hrl.InputError, match=message):
            hrl.sweep(learner, env, seeds=1, frames=10, init=source)


class Earning(Tape):
    """Sums, for each level, the rewards that it may learn from, and counts the frames under Markov execution."""

    depth, freezes_root = 2, True

    def init(self, key, spaces):
        return jnp.zeros(3)

    def update(self, state, batch, key, context):
        learning, earned = jnp.append(context.root_learns, ~context.frozen), (batch.reward * batch.valid).sum()
        return state + jnp.append(learning * earned, context.masks.always * batch.valid.sum()), 0.0


def test_a_phase_says_which_levels_learn_from_which_reward_for_how_long():
    phases = [
        hrl.Phase(
            learn="options", reward=lambda observation, action, following: 10 * (following - observation), fraction=0.1
        ),
        hrl.Phase(learn="none", frames=24),
        hrl.Phase(reward="none"),
        hrl.Phase(learn="root"),
        hrl.Phase(learn=[0], markov=True),
    ]
    runs = hrl.sweep(Earning(), Counter(), phases=phases, seeds=1, frames=120, evals=0)
    assert runs.agent().state.tolist() == [48, 120, 24]
    assert (runs.episodes["return"] == 5).all()


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        ("option-critic", {"phases": "root", "framework": "psif-2s"}, "psif-2s has phases of its own"),
        ("option-critic", {"phases": [{"frames": 200}, "root"]}, "the last phase would not begin"),
        ("option-critic", {"phases": ["all", {"frames": 20}]}, "the last phase lasts to the end"),
        ("option-critic", {"phases": [{"episodes": 2}, "all", "root"]}, "counted in one unit"),
        ("option-critic", {"phases": "Phase(learn=[2])"}, "only levels 0 to 1"),
        ("option-critic", {"phases": hrl.Phase(reward=lambda *_: jnp.ones(2))}, "must return one number"),
        ("hac", {"phases": {"reward": "none"}}, "hac learns from its goals"),
    ],
)
def test_phases_that_cannot_be_followed_are_refused(learner, options, message, no_compiling):
    with pytest.raises(hrl.InputError, match=message):
        hrl.sweep(learner, small_task(learner), frames=100, **options)
