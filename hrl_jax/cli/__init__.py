"""The `hrl-jax` command. Each command imports what it needs, so that `--help` is immediate."""

import gc
import json
import math
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import hrl_jax as hrl
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import read_toml

app = typer.Typer(
    help="Hierarchical reinforcement learning on JAX, thousands of seeds at a time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(explanation: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=explanation, metavar=metavar)


# Numbers are passed on as text, which the library reads in forms such as 1e6 and 1/3.
def _number(explanation: str) -> Any:
    return _option(explanation, metavar="N")


Folder = Annotated[Path, typer.Argument(help="A run folder.", metavar="DIR")]
Metric = Annotated[str | None, _option("steps, return, success, ... The default suits the environment.")]
Pairs = list[str] | None


def _pairs(texts: Pairs, option: str) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        key, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise InputError(f"{option} needs NAME=VALUE, not {text!r}")
        if key in pairs:
            raise InputError(f"{option} has {key} twice; keep one")
        pairs[key] = value
    return pairs


def _items(text: str) -> list[str]:
    """Splits at commas that are not within brackets."""
    return [item.strip() for item in re.split(r",(?![^(\[]*[)\]])", text) if item.strip()]


def _seeds(text: str) -> Any:
    text = text.strip()
    if re.fullmatch(r"\d{1,3},\d{3}|\d\d?(,\d{3}){2}|\d{1,3}(,0\d\d)+", text):
        raise InputError(
            f"--seeds {text} could be a count or a list; "
            f"write the count as {text.replace(',', '')}, or end the list with a comma"
        )
    if span := re.fullmatch(r"(\d+):(\d+)", text):
        return range(*map(int, span.groups()))
    return _items(text) if "," in text else text


def _grid(texts: Pairs) -> dict[str, list[str]]:
    grid = {key: _items(text) for key, text in _pairs(texts, "--grid").items()}
    for key, items in grid.items():
        if any(re.fullmatch(r"0\d\d", item) for item in items[1:]):
            raise InputError(f"--grid {key} splits its values at every comma; write a thousand as 1000")
    return grid


def _refuse_unreadable(*names: str | None) -> None:
    """Before JAX is imported, which takes seconds and a gigabyte of address space."""
    for path in map(Path, filter(None, names)):
        if path.suffix.lower() == ".toml" and path.is_file():
            read_toml(path)


def _writable(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _picture_path(path: Path) -> Path:
    match_name(path.suffix, (".png", ".pdf", ".svg"), "picture type")
    return _writable(path)


def _show(runs: Any, plot: Path | None) -> None:
    metric, protocol, timing = runs.main_metric, runs.protocol, runs.timing
    if protocol.evals or protocol.records:
        source = "once deployed" if protocol.evals else "in the last 100 training episodes"
        print(f"{metric.capitalize()} per episode {source}, with the mean's 95% interval")
        print(hrl.analysis.to_text(runs.summary(metric)))
        if plot:
            runs.plot(metric).savefig(plot)
            print(f"Saved {plot}")
    print(
        f"Trained for {timing.frames:,} frames in {timing.train_s:.1f} s "
        f"({timing.frames / timing.train_s:,.0f} a second); "
        f"compiled for {timing.compile_s:.1f} s and evaluated for {timing.eval_s:.1f} s"
    )


@app.command()
def demo(
    seeds: Annotated[str, _number("Seeds of each framework.")] = "2048",
    plot: Annotated[Path, _option("Where to save the plot.")] = Path("fourrooms.png"),
    out: Annotated[Path | None, _option("A folder to keep the results in.", metavar="DIR")] = None,
) -> None:
    """Compare the four frameworks for option-critic on Fourrooms."""
    plot, grid = _picture_path(plot), {"framework": list(hrl.hierarchy.FRAMEWORKS)}
    _show(
        hrl.sweep("option-critic", "fourrooms", grid=grid, seeds=_seeds(seeds), episodes=1000, out=out, progress=True),
        plot,
    )


@app.command()
def run(
    learner: Annotated[str, typer.Argument(help="Learners, with commas between; or an EXPERIMENT.toml.")],
    env: Annotated[
        str | None, typer.Argument(help="Presets, MAP.toml files, gymnax:ID or brax:NAME, with commas between.")
    ] = None,
    seeds: Annotated[str | None, _number("A count (64 by default), a range 100:200, or a list 3,5,8.")] = None,
    episodes: Annotated[str | None, _number("The budget of each seed, in episodes.")] = None,
    frames: Annotated[str | None, _number("The budget of each seed, in frames.")] = None,
    settings: Annotated[
        Pairs, _option("Such as num_options=8 or env.slip=0. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None,
    grid: Annotated[Pairs, _option("Such as framework=esif,psif-1s. Repeatable.", metavar="NAME=A,B")] = None,
    framework: Annotated[str | None, _option("The one framework to use; baseline by default.")] = None,
    evals: Annotated[str | None, _number("Evaluations of each run; 10 by default.")] = None,
    eval_episodes: Annotated[str | None, _number("Episodes of a sampled evaluation; 100 by default.")] = None,
    evaluation: Annotated[str | None, _option("auto, exact or sampled.")] = None,
    modes: Annotated[str | None, _option("More modes to evaluate under, such as guided,0.5.")] = None,
    records: Annotated[
        bool | None, _option("Keep each training episode; on by default.", "--records/--no-records")
    ] = None,
    snapshots: Annotated[bool | None, _option("Keep the agents at every evaluation.", "--snapshots")] = None,
    out: Annotated[Path | None, _option("The run folder. The same command resumes it.", metavar="DIR")] = None,
    plot: Annotated[Path | None, _option("Where to save the learning curves.")] = None,
    block_size: Annotated[str | None, _number("Runs in a block.")] = None,
    memory: Annotated[str | None, _option("The most to use on each device, such as 4GB.")] = None,
    devices: Annotated[str | None, _number("Local devices to use; all by default.")] = None,
    threads: Annotated[str | None, _number("Blocks at once on a CPU; one for each core by default.")] = None,
    checkpoint_s: Annotated[str | None, _number("Seconds between saves of an unfinished block; 30 by default.")] = None,
    distributed: Annotated[
        bool, _option("Join the cluster's other processes through jax.distributed.", "--distributed")
    ] = False,
    dry_run: Annotated[bool | None, _option("Print the blocks, memory, disk and time, and stop.", "--dry-run")] = None,
) -> None:
    """Train seeds over a grid of settings."""
    given = {name: value for name, value in locals().items() if value is not None}
    _refuse_unreadable(learner, env)
    if distributed:
        import jax

        jax.distributed.initialize()
    if learner.lower().endswith(".toml") != (env is None):
        raise InputError(
            "give a learner and an environment, as in: run option-critic fourrooms; or one EXPERIMENT.toml"
        )
    if env is None:
        arguments = hrl.read_experiment(learner)
    else:
        names = {"learner": _items(learner), "env": [env] if Path(env).is_file() else _items(env)}
        arguments = {role: items[0] if len(items) == 1 else items for role, items in names.items()}
    if episodes or frames:
        arguments |= {"episodes": None, "frames": None}
    fixed = _pairs(settings, "--set")
    arguments |= {
        name: value
        for name, value in given.items()
        if name not in ("learner", "env", "settings", "grid", "plot", "distributed")
    }
    arguments |= {name: read(given[name]) for name, read in (("seeds", _seeds), ("modes", _items)) if name in given}
    arguments |= {"framework": fixed.pop("framework")} if "framework" in fixed else {}
    arguments["settings"] = arguments.get("settings", {}) | fixed
    arguments["grid"] = arguments.get("grid", {}) | _grid(grid)
    plot = plot and _picture_path(plot)
    arguments.setdefault("progress", True)
    runs = hrl.sweep(**arguments)
    if isinstance(runs, hrl.Runs):
        _show(runs, plot)
        print(f"The results are in {arguments['out']}" if "out" in arguments else "Add --out DIR to keep the results")


@app.command()
def solve(
    env: Annotated[str, typer.Argument(help="A preset or a MAP.toml.")],
    settings: Annotated[
        Pairs, _option("A setting of the map, such as slip=0. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None,
    subgoals: Annotated[str | None, _option("The distance of each level's subgoals, such as 5 or 6,2.")] = None,
    options: Annotated[str | None, _number("Use this many options that walk to landmarks.")] = None,
    timeout: Annotated[str | None, _number("Frames after which a subtask ends.")] = None,
    discount: Annotated[str, _number("The discount.")] = "1",
    plot: Annotated[Path | None, _option("Where to save the picture; NAME-solution.png, or none with --json.")] = None,
    as_json: Annotated[bool, _option("Print JSON, with null for a return of minus infinity.", "--json")] = False,
) -> None:
    """Find exactly what a hierarchy loses to semi-Markov execution.

    By default the tree has subgoals at distance 5, or 8 landmark options on a map of over 400 cells.
    Without a discount, a map that has no cost per step is solved for -1 a frame.
    """
    _refuse_unreadable(env)
    from hrl_jax.core.settings import as_number
    from hrl_jax.envs.finite import as_model
    from hrl_jax.envs.registry import as_spec

    plot = plot or (None if as_json else Path(f"{Path(env).stem.lower()}-solution.png"))
    plot, gamma = plot and _picture_path(plot), as_number("discount", discount, float, 0, 1)
    world = (
        as_spec(env)
        .replace(**{key.removeprefix("env."): value for key, value in _pairs(settings, "--set").items()})
        .env
    )
    model, frames = as_model(world), None if timeout is None else as_number("timeout", timeout, int, 1)
    if subgoals and options:
        raise InputError("--subgoals and --options are two kinds of tree; keep one")
    if subgoals:
        tree = hrl.exact.subgoal_tree(
            model, [as_number("a distance", item, int, 1) for item in _items(subgoals)], timeouts=frames
        )
    elif options:
        tree = hrl.exact.landmark_tree(model, as_number("options", options, int, 1), timeout=frames)
    else:
        tree = hrl.exact.default_tree(model, timeout=frames)
    counted = gamma == 1 and bool((model.reward >= 0).all())
    solution = hrl.exact.solve(model, tree, count_steps=counted, discount=gamma)
    figures = dict(zip(solution._fields, solution[:6], strict=False)) | {
        "optimal_steps": hrl.exact.optimal_steps(model)
    }
    figures = {name: round(float(value), 8) + 0.0 for name, value in figures.items()}
    check = hrl.exact.compatibility(model, tree)

    def number(value: float) -> float | None:
        return round(float(value), 8) if math.isfinite(value) else None

    if as_json:
        values = {name: list(map(number, case.states)) for name, case in solution.values.items()}
        choices = {name: tree.choices(policies) for name, policies in solution.policies.items()}
        tables = {"cells": world.layout.cells.tolist(), "values": values, "choices": choices}
        print(
            json.dumps({name: number(value) for name, value in figures.items()} | {"compatible": bool(check)} | tables)
        )
    else:
        notes = (
            "the MDP-optimal policies under ME",
            "the SMDP-optimal policies under ME",
            "the SMDP-optimal policies under SME",
            "the MDP-optimal policies under SME",
            "J_B - J_C, which esif regains",
            "J_A - J_B, which psif regains as well",
            "of the best flat policy",
        )
        print("Expected return" + ", at -1 a frame" * counted)
        for (name, value), note in zip(figures.items(), notes, strict=True):
            print(f"{name:<14}{value:>10.6g}  {note}" + "; it may never reach the goal" * (value == -math.inf))
        print(
            "J_B >= J_C is guaranteed for this tree"
            if check
            else f"J_B >= J_C is not guaranteed for this tree: {check.reason}"
        )
    if plot:
        hrl.analysis.plot_solution(world, tree, solution).savefig(plot)
        print(f"Saved {plot}", file=sys.stderr if as_json else sys.stdout)


@app.command()
def summary(
    folder: Folder,
    metric: Metric = None,
    mode: Annotated[str | None, _option("sme, me, training, ... The default is each setting's own.")] = None,
    style: Annotated[str, _option("text, markdown, latex or csv.", "--format")] = "text",
) -> None:
    """Print the table of a run folder."""
    from hrl_jax.analysis.reports.tables import FORMATS

    write, runs = FORMATS[match_name(style, FORMATS, "format")], hrl.load(folder)
    print(write(runs.summary(metric, mode=mode)).rstrip("\n"))


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(help="Run folders.", metavar="DIR...")],
    out: Annotated[Path | None, _option("The page; report.html in the first folder by default.")] = None,
    metric: Metric = None,
    threshold: Annotated[float | None, _option("The level that sample efficiency is measured at.")] = None,
) -> None:
    """Write one HTML page with tables, plots, settings and versions."""
    print(f"Saved {hrl.analysis.report(folders, out and _writable(out), metric=metric, threshold=threshold)}")


@app.command()
def watch(
    folder: Folder,
    seed: Annotated[str | None, _number("A number, or best; the first by default.")] = None,
    where: Annotated[
        Pairs, _option("Such as framework=esif; each key's first value by default.", metavar="KEY=VALUE")
    ] = None,
    mode: Annotated[str | None, _option("The execution mode; the framework's own by default.")] = None,
    episode: Annotated[int, _option("Another number gives another episode.")] = 0,
    frames: Annotated[int, _option("The most frames to show.")] = 200,
    out: Annotated[Path | None, _option("The GIF; watch.gif in the folder by default.")] = None,
) -> None:
    """Save an animation of one agent, coloured by its running subtask."""
    from hrl_jax.core.settings import as_number

    runs = hrl.load(folder).select(_pairs(where, "--where"))
    runs = runs.select(labels := runs.settings[0].labels)
    if seed is not None and seed.strip().lower() == "best":
        number = runs.best_seed(mode=mode)
    else:
        number = int(runs.seeds[0]) if seed is None else as_number("seed", seed, int, 0)
    agent = runs.agent(number, mode=mode)
    path = hrl.analysis.animate(agent, _writable(out or folder / "watch.gif"), episode=episode, frames=frames)
    print(f"Saved {path}: " + ", ".join(f"{key} {value}" for key, value in (labels | {"seed": number}).items()))


@app.command()
def export(
    folder: Folder,
    path: Annotated[Path, typer.Argument(help="A .csv or .parquet file.")],
    table: Annotated[str, _option("evals or episodes.")] = "evals",
) -> None:
    """Write a run folder's records as one long table."""
    print(f"Saved {hrl.load(folder).export(_writable(path), table)}")


@app.command("list")
def list_names() -> None:
    """Show the learners, environments, frameworks and modes."""

    def defaults(part: Any) -> str:
        return " ".join(
            f"{name}={getattr(part, name)}" for name in part.names() if name not in ("grid", "jumps", "layout")
        )

    def changed(env: Any) -> str:
        return f"task={env.task}" if isinstance(env, hrl.envs.Minecraft) and env != type(env)() else defaults(env)

    frameworks = hrl.hierarchy.FRAMEWORKS
    sections = {
        "Learners": {name: defaults(learner()) for name, learner in sorted(hrl.learners.LEARNERS.items())},
        "Tuned learners": {name: f"{each.label()} {defaults(each)}" for name, each in hrl.learners.PRESETS.items()},
        "Environments": {name: changed(hrl.envs.make(name)) for name in hrl.envs.presets()}
        | {
            "MAP.toml": "a map, or a Minecraft task, of your own",
            "gymnax:ID": "any of gymnax's, such as gymnax:CartPole-v1",
            "brax:NAME": "any of Brax's, such as brax:hopper",
        },
        "Frameworks (behaviour/target/deployment)": {
            name: each.replace(name="").label for name, each in frameworks.items()
        },
        "Modes": {
            "sme": "a subtask runs until it terminates",
            "me": "its caller chooses again every frame",
            "guided": "its caller chooses again where that has the higher value",
        },
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<25}{text}".rstrip() for name, text in entries.items()), sep="\n")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # The libraries make a million objects that live to the end. Walking them costs a second of every command.
    gc.set_threshold(50_000, 20, 100)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()
