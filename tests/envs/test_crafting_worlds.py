import functools

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hrl_jax as hrl
from hrl_jax.envs import Minecraft, crafting_world
from hrl_jax.envs.minecraft.crafting import as_task

FORGE = {
    "goal": "steel",
    "resources": {"iron": 2, "wood": 1},
    "workshops": [["wood -> forge"], ["iron -> steel WITH forge"]],
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 20), st.integers(0, 10**6))
def test_a_generated_task_has_its_depth_and_resources_to_spare(depth, seed):
    task = crafting_world(depth, seed).task
    makers, held, left = {recipe.output: recipe for recipe in task.recipes}, [], dict(task.resources)

    @functools.cache
    def depth_of(item):
        return 1 + max(map(depth_of, makers[item].needs)) if item in makers else 1

    def get(item):
        if item not in makers:
            left[item] -= 1
        else:
            while lacking := [x for x in makers[item].needs if held.count(x) < makers[item].needs.count(x)]:
                get(lacking[0])
            for used in makers[item].inputs:
                held.remove(used)
        held.append(item)

    get(last := task.barrier.tool if task.barrier else task.goal)
    assert depth_of(last) + 2 * bool(task.barrier) == depth
    assert min(left.values()) >= 2
    assert as_task(task.described()) == task


def test_generated_tasks_have_every_kind_of_need():
    tasks = [crafting_world(8, seed).task for seed in range(8)]
    recipes = [recipe for task in tasks for recipe in task.recipes]
    assert {task.barrier.consumed for task in tasks} == {True, False}
    assert any(recipe.tools for recipe in recipes)
    assert any(len(set(recipe.inputs)) < len(recipe.inputs) for recipe in recipes)
    assert hrl.envs.make(" Crafting:8:3").task == tasks[3] != tasks[2]


@pytest.mark.parametrize(
    ("name", "cause"), [("crafting:21", "depth"), ("crafting:", "depth"), ("crafting:5:x", "seed")]
)
def test_a_task_that_cannot_be_generated_is_refused(name, cause):
    with pytest.raises(hrl.InputError, match=cause):
        hrl.envs.make(name)


def test_a_recipe_needs_its_tool_and_keeps_it():
    env = Minecraft(task=FORGE)
    assert env.rules.items == ["iron", "wood", "forge", "steel"]
    for before, after in (([1, 0, 0, 0], [1, 0, 0, 0]), ([1, 0, 1, 0], [0, 0, 1, 1])):
        assert jax.jit(env._use)(3, jnp.uint8(before))[0].tolist() == after
    with pytest.raises(hrl.InputError, match="can never make 'steel'"):
        Minecraft(task=FORGE | {"workshops": [["wood -> forge"], ["wood -> steel with forge"]]})


@pytest.mark.medium
def test_another_target_ends_the_episode_in_the_same_world_and_deployment_has_its_own_limit():
    env = hrl.envs.make("get-diamond").replace(target="Wood", deployed_steps=7)
    assert (env.size, env.max_steps, env.observation_space().shape) == (12, 500, (112,))
    runs = hrl.sweep("random", env, seeds=2, episodes=20, evals=1)
    won = runs.episodes.where(runs.episodes["success"] == 1)
    assert won["steps"].count() > 30
    assert won["steps"].equals(won["time_wood"])
    assert 5 < runs.evals["steps"].min() <= runs.evals["steps"].max() <= 7
    with pytest.raises(hrl.InputError, match="did you mean 'crane'"):
        env.replace(target="crain")
