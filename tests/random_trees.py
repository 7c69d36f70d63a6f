"""Random models and task trees, and a dense solver written straight from P1's definitions."""

import numpy as np

from hrl_jax.envs import FiniteModel
from hrl_jax.exact import Task

STATES, ACTIONS, DISCOUNT = 5, 2, 0.9


def random_model(rng):
    return FiniteModel(
        successor=rng.integers(STATES, size=(STATES, 3)),
        probability=rng.dirichlet(np.ones(3) / 2, (STATES, ACTIONS)),
        reward=rng.normal(size=(STATES, ACTIONS)),
        terminal=np.arange(STATES) == 0,
        start=np.array([0, *rng.dirichlet(np.ones(STATES - 1))]),
    )


def random_task(rng, height, root=True, timeouts=False, rewards=False):
    """Every task has two children, and all but the root a fixed policy."""
    children = (
        range(ACTIONS) if height == 1 else [random_task(rng, height - 1, False, timeouts, rewards) for _ in range(2)]
    )
    if root:
        return Task(children)
    fields = {"termination": rng.choice([0, 0.2, 0.6, 1], STATES), "policy": rng.dirichlet([0.3, 0.3], STATES)}
    if rewards:
        exits = rng.normal(size=(STATES, 8))
        fields |= {
            "reward": rng.normal(size=(STATES, ACTIONS)),
            "exit_reward": lambda state, level: exits[state, level],
        }
    return Task(children, timeout=int(rng.integers(1, 3)) + (rng.random() < 0.5) if timeouts else None, **fields)


def dense_value(model, path, mask, discount=DISCOUNT):
    """V(s, task | task) for the last task of `path`, which starts at the root, under β̂ = max(β, mask).

    The chain's states are (state, call stack), found by walking the `Task` objects; then one linear solve.
    """
    own, top = path[-1], len(path) - 1

    def decide(state, stack):
        """Each (probability, stack, action) that follows when the innermost task decides."""
        task = stack[-1][0]
        policy = np.full(2, 0.5) if task.policy is None else task.policy[state]
        for child, chance in zip(task.children, policy, strict=True):
            if isinstance(child, Task):
                yield from ((chance * p, *rest) for p, *rest in decide(state, (*stack, (child, 0))))
            else:
                yield chance, stack, child

    todo = [(state, tuple((task, 0) for task in path)) for state in range(STATES)]
    number, edges, rewards = {key: n for n, key in enumerate(todo)}, [], {}
    for key in todo:
        state, rewards[key] = key[0], 0
        for chance, stack, action in decide(*key):
            rewards[key] += chance * (own.reward if top else model.reward)[state, action]
            stack = tuple((task, frames + (task.timeout is not None)) for task, frames in stack)
            for reached, weight in zip(model.successor[state], chance * model.probability[state, action], strict=True):
                for level, (task, frames) in enumerate(stack):
                    beta = 1 - discount * (not model.terminal[reached]) if level == 0 else task.termination[reached]
                    beta = 1 if frames == task.timeout else beta
                    if level > top:
                        beta = max(beta, mask)
                        edges.append((key, (reached, stack[:level]), weight * beta))
                    elif top:
                        rewards[key] += weight * beta * own.exit_reward(reached, level)
                    weight *= 1 - beta
                    if weight == 0:
                        break
                else:
                    edges.append((key, (reached, stack), weight))
        for _, target, _ in edges:
            if target not in number:
                number[target] = len(todo)
                todo.append(target)
    matrix = np.eye(len(todo))
    for source, target, weight in edges:
        matrix[number[source], number[target]] -= weight
    return np.linalg.solve(matrix, [rewards[key] for key in todo])[:STATES] * ~model.terminal
