"""The learners that `GraphPlanner` is compared with in mazes: where tuning starts, what it tries, and what it chose."""

from typing import Any

import hrl_jax as hrl

# HIRO and the flat learners start with the planner's layers, batches and replay ratio, and HAC with its defaults.
_LIKE_THE_PLANNER: dict[str, Any] = {"hidden": (128, 128), "num_envs": 8, "unroll": 8, "gradient_steps": 16}
_LIKE_THE_PLANNER |= {"batch_size": 128, "learning_starts": 2000, "target_rate": 0.02, "learning_rate": 1e-3}
STARTS: dict[str, Any] = {
    "graph-planner": hrl.GraphPlanner(),
    "hiro": hrl.HIRO(),
    "hac": hrl.HAC(),
    "td3": hrl.TD3(**_LIKE_THE_PLANNER, discount=0.99, action_noise=0.4, n_step=3),
    "sac": hrl.SAC(**_LIKE_THE_PLANNER, discount=0.99, initial_temperature=0.05, n_step=3),
}
CHANGES: dict[str, list[dict[str, Any]]] = {
    "hiro": [
        {"action_cost": 0.02},
        {"action_noise": 0.4},
        {"manager_discount": 0.9},
        {"subgoal_noise": 0.6},
        {"discount": 0.9},
    ],
    "hac": [
        {"action_cost": 0.2},
        {"action_noise": 0.3},
        {"subgoal_noise": 0.2},
        {"attempts": 40},
        {"gradient_steps": 48},
    ],
    "td3": [{"action_cost": 0.2}, {"action_noise": 0.2}, {"discount": 0.98}, {"n_step": 1}, {"n_step": 8}],
    "sac": [{"target_entropy": -0.3}, {"discount": 0.98}, {"discount": 0.995}, {"learning_rate": 5e-4}, {"n_step": 8}],
}
CHOSEN: dict[tuple[str, str], dict[str, Any]] = {
    ("hiro", "point"): {"action_noise": 0.4, "manager_discount": 0.9},
    ("hac", "point"): {"action_noise": 0.3},
    ("hiro", "ant"): {"action_cost": 0.02, "discount": 0.9},
    ("td3", "ant"): {"action_cost": 0.2},
}
