"""`SubtaskGraph` against flat learners on crafting tasks, by the frames that each needs.

A seed has solved its task once 18 of 20 deployed episodes succeed within a tight time limit, and it stops there.
`tune` searches each learner's settings on two generated tasks, with seeds from 5000. The other parts run what it chose
on other tasks, with seeds from 0. Each run that ends is added to a table, so repeat a command to resume it.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from graph_rivals import ABLATIONS, CHANGES, CHOSEN, NETWORK, STARTS, changed
from matplotlib.figure import Figure
from scipy import stats
from seed_table import SeedTable

import hrl_jax as hrl
from hrl_jax.envs import Minecraft

GRAPH, MODES = "subtask-graph", ["sme", "me"]
ONE_BY_ONE: dict[str, Any] = {"records": False, "logs": 0, "block_size": 1, "progress": False}  # one compilation a task
COLUMNS = ["task", "learner", "seed", "budget", *MODES]


class Task(NamedTuple):
    env: Minecraft
    spacing: int  # frames between evaluations
    budget: int


def generated(depth: int, seed: int = 0) -> Task:
    env = hrl.envs.crafting_world(depth, seed).replace(deployed_steps=30 * depth)
    spacing = 500 if depth < 4 else 1000 if depth < 8 else 2000 if depth < 12 else 4000
    return Task(env, spacing, 200_000 if depth < 8 else 400_000)


GEM = Minecraft(task="get-gem", max_steps=1000, deployed_steps=100)
PRESETS = {
    "get-gem": Task(GEM, 1000, 200_000),
    "get-gold": Task(GEM.replace(task="get-gold"), 1000, 200_000),
    "get-diamond": Task(hrl.envs.make("get-diamond").replace(deployed_steps=200), 2000, 400_000),
}
DEPTHS = {f"depth {depth}": generated(depth) for depth in range(2, 17, 2)}
DEEPEST = ["depth 12", "depth 14", "depth 16"]  # where a control's run is cut short, as it takes long to fail
VARIANTS = {
    "new maps": Task(
        GEM.replace(fixed_map=False, encoding="egocentric", max_steps=300, deployed_steps=300), 5000, 400_000
    ),
    "size 14": Task(GEM.replace(size=14, deployed_steps=150), 2000, 400_000),
    "one of each resource": Task(GEM.replace(resource_count=1), 1000, 200_000),
    "distractors": Task(GEM.replace(distractors=4), 1000, 200_000),
    "destructive": Task(GEM.replace(destructive=True), 1000, 200_000),
    "slip 0.2": Task(GEM.replace(slip=0.2), 1000, 200_000),
}
TASKS = PRESETS | DEPTHS | VARIANTS
TUNING, TUNING_SEEDS = [generated(5, 5000), generated(7, 5000)], range(5000, 5003)


class _Enough(Exception):
    pass


def frames_needed(learner: Any, task: Task, seed: int, most: float = np.inf, **options: Any) -> list[float]:
    """Under SME and under ME; inf if the budget, or the `most` frames, end first."""
    solved = dict.fromkeys(MODES, np.inf)

    def look(table: pd.DataFrame) -> None:
        frames = table["frames"].iloc[0]
        for mode in table["mode"][table["success"] > 0.89]:
            for each in [mode] if learner.depth > 1 else MODES:
                solved[each] = min(solved[each], frames)
        if max(solved.values()) < np.inf or frames >= most:
            raise _Enough

    protocol: Any = {"frames": task.budget, "evals": task.budget // task.spacing, "eval_episodes": 20}
    with contextlib.suppress(_Enough):
        hrl.sweep(learner, task.env, seeds=[seed], callback=look, **ONE_BY_ONE, **protocol, **options)
    return list(solved.values())


def tune(name: str) -> None:
    """Keeps each change that lowers the geometric mean. A run is cut at twice the best one's frames on its task."""
    budgets = np.array([task.budget for task in TUNING])
    best, best_frames = dict[str, Any](), budgets[:, None]
    for change in [{}, *CHANGES[name]]:
        learner, cuts = changed(STARTS[name], best | change), 2 * np.minimum(best_frames.max(1), budgets)
        frames = np.array(
            [
                [min(frames_needed(learner, task, seed, cut)[0], cut) for seed in TUNING_SEEDS]
                for task, cut in zip(TUNING, cuts, strict=True)
            ]
        )
        print(name, change, *frames / 1000, f"{stats.gmean(frames, None):,.0f}", file=sys.stderr)
        if not change or stats.gmean(frames, None) < stats.gmean(best_frames, None):
            best, best_frames = best | change, frames
    print(f"{name}: {stats.gmean(best_frames, None):,.0f} frames with {best}")


class Table(NamedTuple):
    """Every run so far, and how many seeds to report."""

    path: Path
    seeds: int

    def runs(self, task_name: str, task: Task, label: str, learner: Any, **options: Any) -> pd.DataFrame:
        """A row for each seed, after running those that it lacks, with any `options` for `frames_needed`."""

        def run(seed: int) -> list[float]:
            return [options.get("most", task.budget), *frames_needed(learner, task, seed, **options)]

        return SeedTable(self.path, COLUMNS).of([task_name, label], range(self.seeds), run)

    def of(self, task: str, name: str) -> pd.DataFrame:
        if name in ABLATIONS:
            return self.runs(task, TASKS[task], name, ABLATIONS[name], most=60_000)
        cut = {"most": 200_000} if task in DEEPEST and name != GRAPH else {}
        return self.runs(task, TASKS[task], name, changed(STARTS[name], CHOSEN[name]), **cut)


def logs(runs: pd.DataFrame, mode: str = "sme") -> np.ndarray:
    """A seed that never solved its task counts as the budget."""
    return np.log(np.minimum(runs[mode], runs["budget"]).to_numpy(float))


def interval(values: np.ndarray) -> np.ndarray:
    """The geometric mean and its 95% interval, from logarithms."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return np.exp(values.mean() + np.array([0, -half, half]))


def frames_text(runs: pd.DataFrame) -> str:
    solved = int(np.isfinite(runs["sme"]).sum())
    text = "{:.3g} [{:.3g}, {:.3g}]".format(*interval(logs(runs)) / 1000)
    if solved == len(runs):
        return text
    return f"over {text.split()[0]}; {solved} of {len(runs)} solve it"


def ratio_text(first: np.ndarray, second: np.ndarray) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(*interval(first - second))


def compare(table: Table, tasks: list[str], controls: list[str]) -> pd.DataFrame:
    rows = {}
    for task in tasks:
        runs = {name: table.of(task, name) for name in (GRAPH, *controls)}
        rows[task] = {name: frames_text(each) for name, each in runs.items()}
        if controls:
            best = min((logs(runs[name]) for name in controls), key=np.mean)
            rows[task]["ratio to the best"] = ratio_text(logs(runs[GRAPH]), best)
        rows[task]["ME to SME"] = ratio_text(logs(runs[GRAPH], "me"), logs(runs[GRAPH]))
    return pd.DataFrame(rows).T.rename_axis("task")


def plot(table: Table, controls: list[str], path: Path) -> None:
    figure = Figure((6, 3.8), dpi=130, layout="constrained")
    ax, depths = figure.subplots(), np.array([int(name.split()[1]) for name in DEPTHS])
    for name, marker, colour in zip(
        (GRAPH, *controls), "os^D", ("#0072B2", "#D55E00", "#009E73", "#CC79A7"), strict=False
    ):
        runs = [table.of(task, name) for task in DEPTHS]
        mean, low, high = np.array([interval(logs(each)) for each in runs]).T
        label = "SubtaskGraph" if name == GRAPH else f"{name.upper()}, with a bonus on the same counters"
        ax.plot(depths, mean, marker=marker, color=colour, label=label)
        ax.fill_between(depths, low, high, color=colour, alpha=0.15, linewidth=0)
        cut = np.array([np.isinf(each["sme"]).any() for each in runs])
        ax.plot(depths[cut], mean[cut], marker, color=colour, markerfacecolor="white")
    ax.plot([], [], "s", color="0.3", markerfacecolor="white", label="a lower bound: some seeds ran out of frames")
    ax.set(xlabel="Depth of the crafting task", ylabel="Frames to solve it", yscale="log", xticks=depths)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False, loc="lower right", fontsize="small")
    figure.savefig(path)


def ablate(table: Table, tasks: list[str], names: list[str]) -> pd.DataFrame:
    def text(task: str, name: str) -> str:
        runs = table.of(task, name)
        failed = int(np.isinf(runs["sme"]).sum())
        return ratio_text(logs(runs), logs(table.of(task, GRAPH))) + f"; {failed} fail" * bool(failed)

    return pd.DataFrame({task: {name: text(task, name) for name in names} for task in tasks}).rename_axis("without")


def reuse(table: Table) -> pd.DataFrame:
    """A new goal in get-diamond's world, after 50,000 frames with another."""
    world, rows = PRESETS["get-diamond"].env, {}
    for old, new in (("diamond", "crane"), ("diamond", "pick"), ("crane", "diamond")):
        first = hrl.sweep(GRAPH, world.replace(target=old), seeds=table.seeds, frames=50_000, evals=0, **ONE_BY_ONE)
        task, options = Task(world.replace(target=new), 200, 100_000), {"init": first, "reuse": "options"}
        fresh = table.runs(f"get {new}", task, GRAPH, hrl.SubtaskGraph())
        after = table.runs(f"get {new}", task, f"after {old}", hrl.SubtaskGraph(), **options)
        rows[f"{old}, then {new}"] = {
            "from nothing": frames_text(fresh),
            "reused": frames_text(after),
            "ratio": ratio_text(logs(after), logs(fresh)),
        }
    return pd.DataFrame(rows).T.rename_axis("goals")


def true_graph(env: Minecraft) -> dict[str, tuple[dict[str, int], dict[str, int]]]:
    """What each effect uses up, and what else it needs, as `Runs.graph` has them."""
    rules, barrier = env.rules, env.rules.barrier
    graph: dict[str, Any] = {name: ({}, {}) for name, _ in rules.resources}
    for inputs, output, tools in rules.recipes:
        graph[output] = {item: inputs.count(item) for item in inputs}, dict.fromkeys(tools, 1)
    if barrier:
        graph[rules.goal] = {}, {barrier.tool: 1}
        graph |= {f"spend {barrier.tool}": ({barrier.tool: 1}, {})} if barrier.consumed else {}
    return graph


def graphs(seeds: range, tasks: list[str]) -> pd.DataFrame:
    rows = {}
    for name in tasks:
        env, frames = TASKS[name].env, TASKS[name].budget // 5
        runs, truth, right = (
            hrl.sweep(GRAPH, env, seeds=seeds, frames=frames, evals=0, **ONE_BY_ONE),
            true_graph(env),
            0,
        )
        for seed in seeds:
            found = {effect: (row["uses"], row["needs"]) for effect, row in runs.graph(seed).iterrows()}
            right += found == truth
            if wrong := {
                effect: found.get(effect) for effect in found | truth if found.get(effect) != truth.get(effect)
            }:
                print(f"{name}, seed {seed}: {wrong}", file=sys.stderr)
        rows[name] = {"frames": f"{frames:,}", "exactly right": f"{right} of {len(seeds)}"}
    return pd.DataFrame(rows).T.rename_axis("task")


def speed(tasks: list[str]) -> pd.DataFrame:
    """Thousands of frames a second, beside DQN with the same network and gradient steps. The best of three runs."""
    learners = {GRAPH: hrl.SubtaskGraph(), "dqn": hrl.DQN(network=NETWORK, gradient_steps=2)}

    def rate(learner: Any, env: Minecraft) -> float:
        timings = (hrl.sweep(learner, env, seeds=1, frames=100_000, evals=0, **ONE_BY_ONE).timing for _ in range(3))
        return max(each.frames / each.train_s for each in timings) / 1000

    rates = pd.DataFrame(
        {name: {task: rate(each, TASKS[task].env) for task in tasks} for name, each in learners.items()}
    )
    return rates.assign(ratio=rates["dqn"] / rates[GRAPH]).round(2).rename_axis("task")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tune", "compare", "depths", "variants", "ablate", "reuse", "graphs", "speed"])
    parser.add_argument("--learners", nargs="*", help="the controls, those to tune, or the ablations")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--table", type=Path, default=Path("runs/subtask-graph.csv"), help="of every run so far")
    parser.add_argument("--picture", type=Path, default=Path("frames-by-depth.png"))
    arguments = parser.parse_args()
    table, tasks = Table(arguments.table, arguments.seeds), arguments.tasks

    def learners(*usual: str) -> list[str]:
        return list(usual) if arguments.learners is None else arguments.learners

    match arguments.part:
        case "tune":
            for name in learners(*STARTS):
                tune(name)
            return
        case "compare":
            result = compare(table, tasks or [*PRESETS, "depth 10"], learners("dqn", "pqn", "ppo"))
        case "depths":
            result = compare(table, list(DEPTHS), learners("dqn"))
            plot(table, learners("dqn"), arguments.picture)
        case "variants":
            result = compare(table, tasks or list(VARIANTS), learners("dqn"))
        case "ablate":
            result = ablate(table, tasks or ["get-diamond"], learners(*ABLATIONS))
        case "reuse":
            result = reuse(table)
        case "speed":
            result = speed(tasks or ["get-gem", "get-diamond"])
        case _:
            result = graphs(range(arguments.seeds), tasks or [*PRESETS, "depth 10"])
    print(hrl.analysis.to_markdown(result))


if __name__ == "__main__":
    main()
