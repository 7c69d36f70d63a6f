"""Tiny environments and learners with known answers, and ways to compare runs."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import hrl_jax as hrl
from hrl_jax.envs.registry import as_spec
from hrl_jax.learners import LEARNERS, Context, Decision, Spaces, Transition

ROOT = Path(__file__).parents[1]
FRAMEWORKS = ["baseline", "esif", "psif-2s", "psif-1s"]
BUILT_IN = sorted(name for name, cls in LEARNERS.items() if cls.__module__.startswith("hrl_jax."))
TABULAR = [name for name in BUILT_IN if not LEARNERS[name]().batched]
CONTINUOUS = ("sac", "td3")
GOAL_HIERARCHIES = ("hac", "hiro", "graph-planner")
FOR_GOALS = (*GOAL_HIERARCHIES, *CONTINUOUS)
CORRIDOR = hrl.envs.Grid(grid="S...\n.##.\n...G", slip=0.2, max_steps=40)


@struct.dataclass
class CounterParams(environment.EnvParams):
    max_steps_in_episode: int = 5
    end: int = 1000  # the frame that truly ends an episode
    reward: float = 1.0
    poison: float = 0.0  # the chance in each frame of a reward of NaN


class Counter(environment.Environment):
    """Observes the frame count, or always 0 if it has one state."""

    def __init__(self, states=8):
        self.states = states

    @property
    def default_params(self):
        return CounterParams()

    def reset_env(self, key, params):
        return jnp.int32(0), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        reward = jnp.where(jax.random.uniform(key) < params.poison, jnp.nan, params.reward)
        return state.time % self.states, state, reward, state.time >= params.end, {}

    def action_space(self, params=None):
        return spaces.Discrete(1)

    def observation_space(self, params=None):
        return spaces.Discrete(self.states)


class ContinuousCounter(Counter):
    def action_space(self, params=None):
        return spaces.Box(-1, 1, (1,))


class Line(hrl.envs.GoalEnv):
    """`Counter` for a goal-based learner: it stands still, and starts at its goal or far from it."""

    states = actions = hrl.envs.box([-1], 1)
    goals = hrl.envs.GoalSpace(lambda state: state, -1, 1, 0.1)

    max_steps: int = 5
    distance: float = 0.5
    poison: float = 0.0

    @property
    def default_params(self):
        return CounterParams(self.max_steps, reward=self.distance, poison=self.poison)

    def without_params(self):
        return self.replace(distance=0, poison=0)

    def begin(self, key, params):
        return jnp.zeros(1), params.reward * jnp.ones(1)

    def move(self, key, state, action, params):
        return jnp.where(jax.random.uniform(key) < params.poison, jnp.nan, state.body)


class Tape(hrl.Learner):
    """Acts at random in several environments at once, and keeps the first valid transitions."""

    num_envs: int = 3
    unroll: int = 4
    length: ClassVar[int] = 1024

    def init(self, key, spaces):
        fields = ("observation", "action", "next_observation", "terminated", "truncated")
        return {"size": 0, "key": key, "weight": jnp.ones((), jnp.bfloat16)} | {
            name: jnp.zeros(self.length, jnp.int32) for name in fields
        }

    def act(self, state, memory, observation, key, context):
        return Decision(context.spaces.action.sample(key))

    def update(self, state, batch, key, context):
        valid = batch.valid.ravel()
        slots = jnp.where(valid, state["size"] + jnp.cumsum(valid) - 1, self.length)
        kept = {
            name: state[name].at[slots].set(getattr(batch, name).ravel().astype(jnp.int32), mode="drop")
            for name in state
            if name in batch._fields
        }
        return state | kept | {"size": state["size"] + valid.sum(dtype=jnp.int32), "key": key}, 0.0


def slow(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def small(name, **settings):
    """A learner that starts to learn at once, and whose replay wraps around in a short test."""
    quick = {"hidden": (16,), "num_envs": 4, "unroll": 4, "capacity": 200, "learning_starts": 32, "target_period": 64}
    quick |= {"horizon": 3, "timeout": 10, "trail": 3}
    quick |= {"batch_size": 16, "gradient_steps": 1, "attempts": 3} if name in FOR_GOALS else {}
    quick |= {"action_noise": 0.5} if name == "td3" else {}  # or so short a replay would hold one action
    quick |= {"initial_temperature": 0.05} if name == "sac" else {}
    quick |= {"max_effects": 4, "option_steps": 1, "walk": 10} if name == "subtask-graph" else {}
    quick |= (
        {"period": 3, "candidates": 2, "spacing": 3, "max_landmarks": 128, "plan_period": 64}
        if name in FOR_GOALS
        else {}
    )
    quick |= {"minibatches": 2} if name == "pqn" else {}
    quick |= {"hidden": LEARNERS[name]().hidden} if "network" in settings else {}
    return LEARNERS[name](**{key: value for key, value in quick.items() if key in LEARNERS[name].names()} | settings)


def small_task(name):
    """An environment with short episodes that the learner takes."""
    if name == "subtask-graph":
        return hrl.envs.Minecraft(task="build-plank", size=6, resource_count=2, max_steps=40)
    return hrl.envs.Pendulum(max_steps=40) if name in FOR_GOALS else CORRIDOR


def deep_ones_slow(names):
    """PPO stands for the deep learners in `make test`, where each would take many seconds to compile."""
    return [name if name in (*TABULAR, "ppo") else slow(name) for name in names]


def compile_key(learner, env, episodes=1):
    from hrl_jax.backend.tuning import Backend
    from hrl_jax.storage.jobs import Job
    from hrl_jax.training.evaluation import Evaluation
    from hrl_jax.training.program import CompileKey

    job = Job(learner.resolved(spaces_of(env)), as_spec(env))
    return CompileKey.of(
        job.spaces, Evaluation(("sme", "me"), episodes), job.config, Backend.of(jax.local_devices()), 50
    )


def spaces_of(env):
    return Spaces.of(as_spec(env))


def update_once(learner, state, env, framework="baseline", episodes=0, **frame):
    """One update from one transition."""
    stage = hrl.hierarchy.as_framework(framework).replace(stage_episodes=500).schedule(learner.depth).at(episodes)
    context = Context(spaces_of(env), True, stage.behaviour, stage.targets, stage.frozen)
    frame = {"terminated": False, "truncated": False, "valid": True, "extras": ()} | frame
    batch = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None, None], Transition(**frame))
    return learner.update(jax.tree.map(jnp.asarray, state), batch, jax.random.key(0), context)[0]


def stored_agents(runs):
    """Every leaf of every run's final state, by job and name, in the order of the seeds."""
    from hrl_jax.analysis.data.agents import stored_states

    return [stored_states(runs, setting.job, runs.seeds) for setting in runs.settings]


def assert_same_runs(one, other):
    assert one.episodes.load().identical(other.episodes.load())
    assert one.evals.load().identical(other.evals.load())
    assert one.updates.load().identical(other.updates.load())
    jax.tree.map(np.testing.assert_array_equal, stored_agents(one), stored_agents(other))


def assert_alike_runs(one, other):
    """The same but for rounding."""
    for part in ["evals", *["episodes"] * one.protocol.records, *["updates"] * bool(one.protocol.logs)]:
        for name, values in getattr(other, part).items():
            np.testing.assert_allclose(getattr(one, part)[name], values, rtol=1e-3, atol=1e-4, err_msg=name)
    for ours, theirs in zip(*(jax.tree.leaves(stored_agents(runs)) for runs in (one, other)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@contextlib.contextmanager
def as_accelerator(monkeypatch, **facts):
    """Sweeps take an accelerator's branch, on whatever device there is. A CPU does not report its memory."""
    from hrl_jax.backend.tuning import Backend
    from hrl_jax.training.program import program

    program.cache_clear()
    with monkeypatch.context() as patch:
        for name, value in ({"on_cpu": False} | facts).items():
            patch.setattr(Backend, name, value)
        try:
            yield
        finally:
            program.cache_clear()


def block_stamps(folder):
    """Changes for a block whenever it is written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path(folder).glob("blocks/*.nc")}


def overwrite(runs, variable, values):
    """Replaces a variable in every block with `values(job, seeds, stored)`, to give results with known answers."""
    for path in runs.path.glob("blocks/*.nc"):
        with h5py.File(path, "r+") as file:
            jobs, seeds, stored = file["job"].asstr()[:], file["seed"][:], file[variable][:]
            for job in set(jobs):
                stored[jobs == job] = values(job, seeds[jobs == job], stored[jobs == job])
            file[variable][...] = stored
    return runs.select()


def python(code, *arguments, **variables):
    """Starts a new interpreter that can import these helpers."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | variables
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return output + errors
