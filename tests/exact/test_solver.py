import jax
import numpy as np
import pytest
from helpers import CORRIDOR

import hrl_jax as hrl
from hrl_jax import exact
from hrl_jax.envs import FiniteModel
from hrl_jax.envs.finite import as_model
from hrl_jax.exact import Task, bellman

UP, DOWN, LEFT, RIGHT = range(4)
COLUMN = {
    (0, y): (goal, y - 8) for y, goal in enumerate([(0, 5), (0, 6), (0, 7), (0, 8), (1, 8), (2, 8), (3, 8), (4, 8)])
}
TABLE_3 = {(4, 0): ((0, 1), -11), (3, 0): ((0, 2), -10), (2, 0): ((0, 3), -9), (1, 0): ((0, 4), -8)} | COLUMN
TABLE_4 = {
    (4, 0): ((5, 4), -8), (5, 0): ((5, 5), -9), (5, 1): ((1, 0), -8), (5, 2): ((2, 0), -9), (5, 3): ((5, 8), -10),
    (5, 4): ((4, 8), -9), (5, 5): ((3, 8), -8), (5, 6): ((2, 8), -7), (5, 7): ((1, 8), -6), (5, 8): ((0, 8), -5),
    (4, 8): ((0, 7), -4), (3, 8): ((0, 6), -3), (2, 8): ((0, 5), -2), (1, 8): ((0, 4), -1),
}  # fmt: skip
TABLE_5 = TABLE_3 | {(4, 0): ((5, 4), -8), (3, 0): ((5, 3), -9)}


def test_gridworld_gives_the_returns_and_tables_of_the_paper():
    env = hrl.envs.GridWorld()
    tree, solution = exact.default_tree(env), exact.solve(env)
    assert solution[:6] == pytest.approx((-8, -11, -12, -14, 1, 3))
    for case, table in (("J_B", TABLE_3), ("J_A", TABLE_4), ("J_A", TABLE_5)):
        for (x, y), ((goal_x, goal_y), value) in table.items():
            state = env.layout.number[8 - y, x]
            assert solution.values[case].states[state] == pytest.approx(value)
            assert tree.choices(solution.policies[case])[state] == f"reach {env.layout.number[8 - goal_y, goal_x]}"


def test_optimal_steps():
    assert exact.optimal_steps(hrl.envs.FourRooms()) == pytest.approx(15.012, abs=5e-4)
    env = hrl.envs.make("fourrooms-deterministic")
    assert exact.optimal_steps(env) == pytest.approx(env.layout.distance[0].sum() / 103)


def test_a_three_level_tree_can_lose_by_me():
    """The root's task finishes its first step with a good action that a fresh call would not take."""
    chain = FiniteModel(
        successor=np.array([[1, 1], [2, 2], [2, 2]]),
        probability=np.full((3, 2, 2), 0.5),
        reward=np.array([[0, -1], [5, -5], [0, 0]]),
        terminal=np.array([False, False, True]),
        start=np.array([1, 0, 0]),
    )
    persist, other = Task([0], name="persist"), Task([1], name="other")
    tree = exact.task_tree(chain, Task([Task(lambda state: [other if state else persist], name="middle")]))
    solution, check = exact.solve(chain, tree), exact.compatibility(chain, tree)
    assert (solution.J_B, solution.J_C) == (-5, 5)
    assert not check.subtree
    assert not check
    assert "level 1 can call 'persist' and the root cannot" in check.reason


def test_an_initiation_set_can_break_the_ordering_with_two_levels():
    env = hrl.envs.Grid(grid="S..G", step_reward=-1, goal_reward=0)
    run, back = Task([RIGHT], available=lambda state: state == 0), Task([LEFT], termination=1, available=[0, 1, 1, 1])
    tree = exact.task_tree(env, Task([run, back]))
    solution, check = exact.solve(env, tree), exact.compatibility(env, tree)
    assert solution[:6] == (-np.inf, -np.inf, -3, -3, -np.inf, 0)
    assert (check.subtree, check.selectable) == (True, False)


def test_a_risk_of_never_ending_is_minus_infinity_and_is_avoided_if_it_can_be():
    # In state 0, action 0 usually ends at once but may fall into state 1 for ever. Action 1 ends slowly.
    model = FiniteModel(
        successor=np.array([[0, 1, 2], [1, 1, 1], [2, 2, 2]]),
        probability=np.array([[[0, 1e-9, 1 - 1e-9], [0.9, 0, 0.1]]] * 3),
        reward=np.full((3, 2), -1.0),
        terminal=np.array([False, False, True]),
        start=np.array([1, 0, 0]),
    )
    tree = exact.task_tree(model, Task([0, 1]))
    assert exact.evaluate(model, tree).states.tolist() == [-np.inf, -np.inf, 0]
    for solve in (exact.optimise, exact.iterate_policy):
        np.testing.assert_allclose(solve(model, tree)[1].states, [-10, -np.inf, 0])
    np.testing.assert_allclose(exact.evaluate(model, tree, discount=0.5).states[1], -2)


def test_a_task_that_ends_very_rarely_is_solved_all_the_same():
    env = hrl.envs.Grid(grid="S....G", slip=0.3, step_reward=-1, goal_reward=0)
    values = exact.evaluate(env, exact.task_tree(env, Task([LEFT])))
    # A walk that goes right with probability 0.1 and left with 0.7, reflected at its start.
    assert values.expected == pytest.approx(-sum(10 * 7**k for n in range(5) for k in range(n + 1)), rel=1e-6)


def test_rewards_that_grow_for_ever_are_an_error():
    env = hrl.envs.Grid(grid="S....G", step_reward=1)
    with pytest.raises(hrl.InputError, match="use a discount below 1"):
        exact.evaluate(env, exact.task_tree(env, Task([LEFT])))


@pytest.mark.slow
def test_actions_beside_subtasks_and_free_options():
    optimum = -exact.optimal_steps(CORRIDOR)
    ragged = exact.task_tree(CORRIDOR, Task([Task([Task([DOWN]), LEFT]), UP, DOWN, LEFT, RIGHT]))
    for tree in (ragged, exact.option_tree(CORRIDOR, [0.1, 0.5])):
        assert exact.solve(CORRIDOR, tree, count_steps=True)[:3] == pytest.approx([optimum] * 3)


def test_a_timeout_of_one_frame_makes_sme_equal_me():
    env = hrl.envs.GridWorld()
    assert exact.solve(env, exact.subgoal_tree(env, 5, timeouts=1))[:4] == pytest.approx([-8] * 4)


def test_memory_grows_in_proportion_to_the_map():
    def memory(side):
        env = hrl.envs.Grid(grid="\n".join(["." * side] * (side - 1) + ["." * (side - 1) + "G"]), slip=0.2)
        use = (
            bellman.value_iteration.lower(exact.equation(env, exact.landmark_tree(env)), leaps=False)
            .compile()
            .memory_analysis()
        )
        return use.temp_size_in_bytes + use.argument_size_in_bytes

    assert memory(100) < 12 * memory(32)


def cyclic():
    first = Task([], name="a")
    first.children = [Task(lambda state: [first], name="b")]
    return Task([first])


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (cyclic(), "cycle: a → b → a"),
        (Task([]), "no children"),
        (Task([4]), "an action from 0 to 3"),
        (Task([0, 1], policy=[0.5, 0.4]), "sum to 0.9, not 1"),
        (Task([0, 1], policy=2), "positions from 0 to 1"),
        (Task([Task([0], termination=1.5)]), "must be a probability"),
        (Task([Task([0], termination=[0, 1])]), r"shape \(10,\)"),
        (Task([Task([0], reward=np.nan)]), "must be finite"),
        (Task([Task([0], available=False)]), "none of its children is available"),
        (Task([Task([0, 1]), Task([0], reward=-1)]), "give it a reward or a fixed policy"),
        (Task([Task([0], timeout=10**8)]), "the limit is 50,000,000"),
        (Task([0], reward=1), "the environment's"),
    ],
)
def test_a_bad_tree_is_refused_with_the_cause(root, message):
    with pytest.raises(hrl.InputError, match=message):
        exact.task_tree(CORRIDOR, root)


def test_a_bad_model_or_policy_is_refused():
    model, tree = as_model(CORRIDOR), exact.option_tree(CORRIDOR, [0.5])
    with pytest.raises(hrl.InputError, match=r"\(state, action\) \(0, 0\) sum to 0.5, not 1"):
        exact.optimal_steps(model._replace(probability=model.probability / 2))
    with pytest.raises(hrl.InputError, match="sum to 2, not 1"):
        exact.evaluate(model, tree, jax.tree.map(lambda policy: 2 * policy, tree.policies))
    with pytest.raises(hrl.InputError, match="not a finite environment"):
        exact.optimal_steps(hrl.envs.make("gymnax:CartPole-v1"))
