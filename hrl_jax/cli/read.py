"""The commands that read a run folder."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import hrl_jax as hrl
from hrl_jax.cli.arguments import Folder, Metric, Pairs, as_pairs, imported, number, option, writable
from hrl_jax.core.errors import InputError, match_name


def summary(
    folder: Folder,
    metric: Metric = None,
    mode: Annotated[str | None, option("sme, me, training, ... The default is each setting's own.")] = None,
    style: Annotated[str, option("text, markdown, latex or csv.", "--format")] = "text",
) -> None:
    """Print the table of a run folder."""
    from hrl_jax.analysis.reports.tables import FORMATS

    write, runs = FORMATS[match_name(style, FORMATS, "format")], hrl.load(folder)
    print(write(runs.summary(metric, mode=mode)).rstrip("\n"))


def report(
    folders: Annotated[list[Path], typer.Argument(help="Run folders.", metavar="DIR...")],
    out: Annotated[Path | None, option("The page; report.html in the first folder by default.")] = None,
    metric: Metric = None,
    threshold: Annotated[float | None, option("The level that sample efficiency is measured at.")] = None,
) -> None:
    """Write one HTML page with tables, plots, settings and versions."""
    print(f"Saved {hrl.analysis.report(folders, out and writable(out), metric=metric, threshold=threshold)}")


def watch(
    folder: Folder,
    seed: Annotated[str | None, number("A number, or best; the first by default.")] = None,
    where: Annotated[
        Pairs, option("Such as framework=esif; each key's first value by default.", metavar="KEY=VALUE")
    ] = None,
    mode: Annotated[str | None, option("The execution mode; the framework's own by default.")] = None,
    episode: Annotated[int, option("Another number gives another episode.")] = 0,
    frames: Annotated[int, option("The most frames to show.")] = 200,
    learner: Annotated[
        str | None, option("Your own learner, which a folder cannot rebuild.", metavar="MODULE:CLASS")
    ] = None,
    env: Annotated[str | None, option("Your own environment, likewise.", metavar="MODULE:CLASS")] = None,
    settings: Annotated[
        Pairs,
        option("Code of yours that the learner was given, such as network=nets:Mine.", "--set", metavar="NAME=VALUE"),
    ] = None,
    out: Annotated[Path | None, option("The GIF; watch.gif in the folder by default.")] = None,
) -> None:
    """Save an animation of one agent, coloured by its running subtask."""
    from hrl_jax.core.settings import as_number
    from hrl_jax.envs.registry import as_spec
    from hrl_jax.sweeps.choices import as_learner

    runs = hrl.load(folder).select(as_pairs(where, "--where"))
    runs = runs.select(labels := runs.settings[0].labels)
    if seed is not None and seed.strip().lower() == "best":
        chosen = runs.best_seed(mode=mode)
    else:
        chosen = int(runs.seeds[0]) if seed is None else as_number("seed", seed, int, 0)
    own = {key: imported(value) for key, value in as_pairs(settings, "--set").items()}
    if own and learner is None:
        raise InputError("--set changes the learner that --learner names; give that too")
    given: dict[str, Any] = {
        "learner": learner and as_learner(imported(learner)).replace(**own),
        "env": env and as_spec(imported(env)),
    }
    try:
        agent = runs.agent(chosen, mode=mode, **{role: part for role, part in given.items() if part})
    except InputError as error:
        raise InputError(re.sub(r"as (learner|env)=$", r"as --\1 module:Class", str(error))) from None
    path = hrl.analysis.animate(agent, writable(out or folder / "watch.gif"), episode=episode, frames=frames)
    print(f"Saved {path}: " + ", ".join(f"{key} {value}" for key, value in (labels | {"seed": chosen}).items()))


def export(
    folder: Folder,
    path: Annotated[Path, typer.Argument(help="A .csv or .parquet file.")],
    table: Annotated[str, option("evals, episodes or updates.")] = "evals",
) -> None:
    """Write a run folder's records as one long table."""
    print(f"Saved {hrl.load(folder).export(writable(path), table)}")
