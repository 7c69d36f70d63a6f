import gc
import re
import weakref

import jax
import numpy as np
import pytest
from helpers import CORRIDOR, Counter, Tape, assert_same_runs, compile_key, slow
from scipy import stats

import hrl_jax as hrl
from hrl_jax.backend import kernel
from hrl_jax.backend.tuning import Backend
from hrl_jax.envs.registry import as_spec
from hrl_jax.storage.jobs import Job
from hrl_jax.sweeps import block
from hrl_jax.training import program
from hrl_jax.training.evaluation import Evaluation


@pytest.mark.parametrize("learner", [Tape(num_envs=1, unroll=1), Tape()], ids=["single", "batched"])
def test_transitions_hold_the_true_last_observation_and_budgets_are_exact(learner):
    runs = hrl.sweep(learner, Counter(), grid={"env.end": [3, 5, 9]}, seeds=2, frames=101, evals=1)
    assert (runs.evals["frames"] == 101).all()
    for end in (3, 5, 9):
        tape = runs.agent(env_end=end).state
        assert tape["size"] == 101
        ended = (tape["terminated"] | tape["truncated"]) > 0
        assert set(tape["next_observation"][ended].tolist()) == {min(end, 5)}
        assert (tape["terminated"].any(), tape["truncated"].any()) == (end <= 5, end > 5)
        assert (runs.evals["return"].sel({"env.end": end}) == min(end, 5)).all()
    runs = hrl.sweep(learner, Counter(), seeds=2, episodes=700, evals=0)
    assert runs.episodes["return"].values.tolist() == [[5] * 700] * 2


def test_each_episode_of_a_slot_has_a_fresh_start():
    env = hrl.envs.Grid(grid="....\n.##.\n...G", max_steps=1)
    tape = hrl.sweep(Tape(num_envs=1, unroll=1), env, seeds=1, episodes=1000, evals=0).agent().state
    counts = np.bincount(tape["observation"][:1000], minlength=10)
    assert counts[9] == 0
    assert stats.chisquare(counts[:9]).pvalue > 0.001


def test_evaluating_and_pausing_do_not_change_training(monkeypatch):
    plain = hrl.sweep(Tape(), CORRIDOR, seeds=3, frames=1000, evals=0)
    monkeypatch.setattr(block, "_CALL_SECONDS", 1e-9)
    paused = hrl.sweep(Tape(), CORRIDOR, seeds=3, frames=1000, evals=7)
    assert plain.episodes.load().identical(paused.episodes.load())


@pytest.mark.parametrize(("options", "side"), [(3, 4), slow(40, 4), slow(8, 60)])
@pytest.mark.medium
def test_one_kernel_gives_what_separate_operations_give(options, side, monkeypatch):
    env = hrl.envs.Grid(grid="\n".join(["." * side] * (side - 1) + ["." * (side - 1) + "G"]), slip=0.2, max_steps=60)

    def sweep():
        program.program.cache_clear()
        return hrl.sweep(hrl.OptionCritic(num_options=options), env, seeds=40, frames=600, evals=1, block_size=40)

    fused = sweep()
    monkeypatch.setattr(kernel, "as_one_kernel", lambda loop, *arguments: loop(*arguments))
    assert_same_runs(fused, sweep())
    program.program.cache_clear()


def test_old_programs_are_let_go():
    job = Job(hrl.QLearning(), as_spec(CORRIDOR))
    kind = program.CompileKey.of(job.spaces, Evaluation(("sme",), 1), job.config, Backend.of(jax.local_devices()), 50)
    first = weakref.ref(program.program(kind, 32).compiled(program.begin))
    assert first() is not None
    for blocks in range(2, 18):
        program.program(kind, 32 * blocks)
    gc.collect()
    assert first() is None


def test_a_frame_of_a_wide_tree_copies_no_table():
    text = program.Program(compile_key(hrl.TreeQ(tree=(6, 2)), "gridworld"), 1).compiled(program.advance).as_text()
    loops = [body for body in text.split("\n}\n") if "/pow" in body and " fusion(" in body]
    assert loops
    assert not any(re.search(r"26,4,26,26\]\S* copy\(", body) for body in loops)


def test_a_frame_copies_no_table():
    job = Job(hrl.OptionCritic(), as_spec("fourrooms"))
    kind = program.CompileKey.of(job.spaces, Evaluation(("sme",), 1), job.config, Backend.of(jax.local_devices()), 50)
    text = program.Program(kind, 64).compiled(program.advance).as_text()
    assert "xla_cpu_small_call" in text
    loops = [body for body in text.split("\n}\n") if "exponential" in body and " fusion(" in body]
    assert loops
    assert not any(re.search(r"\[\d+,(104|257),[\d,]+\]\S* copy\(", body) for body in loops)


def test_numeric_settings_seeds_budgets_and_resumes_share_one_compilation(tmp_path, monkeypatch):
    compiled, compile = [], program.Program._compile
    monkeypatch.setattr(program.Program, "_compile", lambda self, f: compiled.append(f) or compile(self, f))

    class Traced(hrl.OptionCritic):
        pass

    grid = {"critic_rate": [0.1, 0.5], "env.slip": [0, 0.3], "framework": ["baseline", "psif-2s", "psif-1s"]}
    for seeds in (2, 40):
        hrl.sweep(Traced(), CORRIDOR, grid=grid, seeds=seeds, frames=50, block_size=24, out=tmp_path)
    hrl.sweep(Traced(epsilon=0.3), CORRIDOR.replace(max_steps=9), seeds=8, episodes=7)
    assert compiled.count(program.advance) == 1


def test_a_diverged_run_has_no_later_evaluations():
    env = Counter()
    with pytest.warns(UserWarning, match="1 runs diverged, the first with learner=QLearning, seed=0, frame=1"):
        runs = hrl.sweep("q-learning", (env, env.default_params.replace(poison=1.0)), seeds=1, frames=9, evals=2)
    assert runs.evals["steps"].isnull().all()


def test_counters_near_their_limit_stay_exact(monkeypatch):
    begin = block.Block.begin

    def begin_late(self, jobs):
        begin(self, jobs)
        late = np.full(self.size, 1_999_999_000, np.int32)
        self.adopt(spent=self.runs.spent._replace(frames=late), updates=late)

    monkeypatch.setattr(block.Block, "begin", begin_late)
    runs = hrl.sweep("q-learning", CORRIDOR, seeds=2, frames=2 * 10**9, evals=1, records=False)
    assert (runs.evals["frames"] == 2 * 10**9).all()
    with pytest.raises(hrl.InputError, match="limit of 2,000,000,000 frames"):
        hrl.sweep("q-learning", CORRIDOR, seeds=2, episodes=10_000, evals=1)
    with pytest.raises(hrl.InputError, match="nearest valid value is 2000000000"):
        hrl.sweep("q-learning", CORRIDOR, frames=2**31)


def test_any_gymnax_environment_runs_and_is_rebuilt_from_its_folder(tmp_path):
    hrl.sweep(
        "random", "gymnax:cartpole-v1", grid={"env.gravity": [9.8, 100]}, seeds=16, episodes=50, evals=1, out=tmp_path
    )
    runs = hrl.load(tmp_path)
    earth, heavy = runs.summary("return")["mean"]
    assert earth == pytest.approx(22.2, abs=1)
    assert heavy < earth - 3
    assert runs.agent(env_gravity=100).params.gravity == 100
    with pytest.raises(hrl.InputError, match="does not report"):
        runs.summary("success")


def test_an_agent_traces_its_rollout_once(monkeypatch):
    agent = hrl.sweep("q-learning", hrl.envs.Grid(grid="G....S"), seeds=1, episodes=1, evals=0).agent()
    first = agent.rollout(0, 50)
    monkeypatch.setattr(hrl.QLearning, "act", lambda *_: pytest.fail("it was traced again"))
    assert (agent.rollout(0, 50).action == first.action).all()
    assert agent.rollout(1, 50).action.shape == (50,)


def test_evaluation_follows_the_goal_when_it_moves():
    env = hrl.envs.Grid(grid="G....S....m", move_goal_after=100, max_steps=200)
    runs = hrl.sweep("q-learning", env, seeds=4, episodes=2000, evals=20, evaluation="exact", snapshots=True)
    assert (runs.evals["steps"][:, [0, -1]] == 5).all()
    assert (runs.episodes["steps"][:, 100] > 10).all()
    assert [int(runs.agent(eval=number).rollout().next_observation[4]) for number in (0, -1)] == [0, 10]


@pytest.mark.slow
def test_results_do_not_depend_on_the_x64_setting():
    def sweep():
        program.program.cache_clear()
        return hrl.sweep(["option-critic", "tree-q"], CORRIDOR, seeds=2, episodes=20, evals=1, threads=1)

    single = sweep()
    jax.config.update("jax_enable_x64", True)
    try:
        np.testing.assert_array_equal(sweep().episodes["steps"], single.episodes["steps"])
    finally:
        jax.config.update("jax_enable_x64", False)
        program.program.cache_clear()
