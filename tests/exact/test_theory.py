"""Seeded properties on random models and trees."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_trees import ACTIONS, DISCOUNT, STATES, dense_value, random_model, random_task

from hrl_jax import exact
from hrl_jax.exact.constructors import flat_tree

generators = st.integers(0, 10**6).map(np.random.default_rng)
depths = pytest.mark.parametrize("depth", [2, 3, 4])
SLACK = 1e-7  # values this close count as a tie


def problem(rng, depth, **options):
    model, root = random_model(rng), random_task(rng, depth, **options)
    return model, root, exact.task_tree(model, root)


@depths
@given(generators, st.sampled_from([0, 0.4, 1]))
def test_ghbe_matches_a_dense_solution_for_every_objective(depth, rng, mask):
    model, root, tree = problem(rng, depth, rewards=True)
    path, positions = [root], ()
    for level in range(depth):
        values = exact.evaluate(model, tree, mode=mask, objective=level, discount=DISCOUNT)
        np.testing.assert_allclose(values.nodes[0][:, *positions].ravel(), dense_value(model, path, mask), atol=SLACK)
        positions += (int(rng.integers(2)),)
        path.append(path[-1].children[positions[-1]])


@pytest.mark.parametrize(("depth", "seed"), [(2, 0), (3, 1), (3, 2), (4, 3)])
@pytest.mark.medium
def test_timeouts_match_the_dense_solution_and_simulation(depth, seed):
    model, root, tree = problem(np.random.default_rng(seed), depth, timeouts=True)
    for mask in (0, 0.3, 1):
        values = exact.evaluate(model, tree, mode=mask, discount=DISCOUNT)
        np.testing.assert_allclose(values.states, dense_value(model, [root], mask), atol=SLACK)
        played = exact.simulate(model, tree, tree.policies, mask, episodes=20_000, frames=80, seed=seed)
        returns = np.asarray(played.reward) @ DISCOUNT ** np.arange(80)
        assert abs(returns.mean() - values.expected) < 4 * returns.std() / np.sqrt(len(returns))


@depths
@given(generators, st.sampled_from(["sme", "me", "guided", 0.5]), st.booleans())
def test_the_operators_contract(depth, rng, mode, optimised):
    model, _, tree = problem(rng, depth)
    equation = exact.equation(model, tree, mode=mode, discount=DISCOUNT)
    equation = dataclasses.replace(equation, optimised=tree.select(()) if optimised else None)
    one = rng.normal(size=tree.shape) * 10
    other = one + rng.uniform(0.5, 1, tree.shape)
    backup = jax.jit(type(equation).backup)
    assert np.abs(backup(equation, one) - backup(equation, other)).max() <= DISCOUNT * np.abs(one - other).max() + 1e-4


@depths
@given(generators, st.sampled_from([0, 0.5, 1]))
def test_a_greedier_node_improves_its_ancestor_everywhere(depth, rng, mask):
    """Theorem 4.2."""
    model, _, tree = problem(rng, depth, rewards=True)
    level = int(rng.integers(depth))
    options = {"mode": mask, "objective": int(rng.integers(level + 1)), "discount": DISCOUNT}
    before = exact.evaluate(model, tree, **options)
    at = (rng.integers(1, STATES), *rng.integers(2, size=level))
    children = (*before.nodes, before.actions)[level + 1 - options["objective"]][at]
    policies = [policy.copy() for policy in tree.policies]
    policies[level][at] = np.eye(2)[children.argmax()].reshape(children.shape)
    after = exact.evaluate(model, tree, policies, **options)
    assert all((new >= old - SLACK).all() for new, old in zip(after.nodes, before.nodes, strict=True))


@depths
@given(generators)
def test_interrupting_where_choosing_again_is_better_improves_everywhere(depth, rng):
    """Theorem 4.3, and the guided mode that takes it to its limit."""
    model, _, tree = problem(rng, depth)
    before = exact.evaluate(model, tree, discount=DISCOUNT)
    interrupts = [*tree.terminations[:-1], np.where(before.nodes[-2] > before.nodes[-1], 1, tree.terminations[-1])]
    after = exact.evaluate(model, tree, interrupts=interrupts, discount=DISCOUNT)
    guided, markov = (exact.evaluate(model, tree, mode=mode, discount=DISCOUNT) for mode in ("guided", "me"))
    for better, worse in ((after, before), (guided, after), (guided, markov)):
        assert (better.actions >= worse.actions - SLACK).all()


@depths
@given(generators)
def test_me_is_the_best_execution_of_an_optimal_root_and_the_returns_are_ordered(depth, rng):
    """Theorems 4.4 and 4.1, on trees that meet their condition."""
    model, root = random_model(rng), random_task(rng, depth)
    level = root.children
    while depth > 2 and isinstance(level[0], exact.Task):
        level = [child for task in level for child in task.children]
        root.children = list(dict.fromkeys([*root.children, *level]))
    tree = exact.task_tree(model, root)
    assert exact.compatibility(model, tree)
    # With β̂ below β a primitive action would repeat, and the root could no longer call one for a single frame.
    interrupts = [np.maximum(beta, rng.random(beta.shape)) for beta in tree.terminations]
    policies, values = exact.optimise(model, tree, interrupts=interrupts, discount=DISCOUNT)
    assert (exact.evaluate(model, tree, policies, "me", discount=DISCOUNT).states >= values.states - SLACK).all()
    solution = exact.solve(model, tree, discount=DISCOUNT)
    assert (np.diff(solution[:4]) <= SLACK).all()
    assert solution.execution_gap + solution.policy_gap == pytest.approx(solution.J_A - solution.J_C, abs=SLACK)


@pytest.mark.parametrize(("depth", "node", "objective"), [(2, (), 0), (3, (1,), 0), (3, (0, 1), 1), (4, (1, 0, 1), 3)])
def test_ghboe_and_policy_iteration_find_the_best_of_all_policies(depth, node, objective):
    model, root, tree = problem(np.random.default_rng(depth), depth, rewards=True)
    options = {"mode": 0.3, "node": node, "objective": objective, "discount": DISCOUNT}
    (policies, values), (iterated, same) = (
        solve(model, tree, **options) for solve in (exact.optimise, exact.iterate_policy)
    )
    path = list(itertools.accumulate(node, lambda task, position: task.children[position], initial=root))
    best = np.full(STATES, -np.inf)
    for choices in itertools.product(range(2), repeat=STATES - 1):
        path[-1].policy = np.eye(2)[[0, *choices]]
        best = np.maximum(best, dense_value(model, path[: objective + 1], 0.3))
    for found in (values, same):
        np.testing.assert_allclose(found.nodes[0][:, *node[:objective]].ravel(), best, atol=SLACK)
    jax.tree.map(np.testing.assert_array_equal, policies, iterated)


@pytest.mark.medium
def test_the_solver_runs_under_jit_and_vmap():
    model, _, tree = problem(np.random.default_rng(0), 2)
    discounts, rewards = np.float32([0.5, 0.9]), np.random.default_rng(1).normal(size=(2, STATES, ACTIONS))

    def returns(discount, reward):
        return exact.solve(model._replace(reward=reward), tree, discount=discount)[:6]

    expected = [returns(*arguments) for arguments in zip(discounts, rewards, strict=True)]
    np.testing.assert_allclose(np.transpose(jax.jit(jax.vmap(returns))(discounts, rewards)), expected, atol=1e-4)


@given(generators, st.sampled_from([0, 0.4, 1]))
def test_any_options_can_realise_the_optimal_policy(rng, mask):
    """P2's Lemma 1: give each the optimal policy, whatever its termination and however the root chooses."""
    model = random_model(rng)
    (policy,), flat = exact.optimal_policies(model, flat_tree(STATES, ACTIONS), discount=DISCOUNT)

    def value(policies):
        tree = exact.option_tree(model, list(rng.random((3, STATES))), policies)
        calls = rng.dirichlet(np.ones(3), STATES).reshape(tree.policies[0].shape)
        return exact.evaluate(model, tree, (calls, *tree.policies[1:]), mask, discount=DISCOUNT).states

    np.testing.assert_allclose(value([np.asarray(policy)] * 3), flat.states, atol=SLACK)
    assert (value(list(rng.dirichlet(np.ones(ACTIONS), (3, STATES)))) < flat.states - SLACK).any()
