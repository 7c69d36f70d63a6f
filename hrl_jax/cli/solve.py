"""The command that solves a hierarchy exactly."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

import hrl_jax as hrl
from hrl_jax.cli.arguments import (
    Pairs,
    as_items,
    as_pairs,
    number,
    option,
    picture_path,
    refuse_unreadable,
)
from hrl_jax.core.errors import InputError


def solve(
    env: Annotated[str, typer.Argument(help="A preset or a MAP.toml.")],
    settings: Annotated[
        Pairs, option("A setting of the map, such as slip=0. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None,
    subgoals: Annotated[str | None, option("The distance of each level's subgoals, such as 5 or 6,2.")] = None,
    options: Annotated[str | None, number("Use this many options that walk to landmarks.")] = None,
    timeout: Annotated[str | None, number("Frames after which a subtask ends.")] = None,
    discount: Annotated[str, number("The discount.")] = "1",
    plot: Annotated[Path | None, option("Where to save the picture; NAME-solution.png, or none with --json.")] = None,
    as_json: Annotated[bool, option("Print JSON, with null for a return of minus infinity.", "--json")] = False,
) -> None:
    """Find exactly what a hierarchy loses to semi-Markov execution.

    By default the tree has subgoals at distance 5, or 8 landmark options on a map of over 400 cells.
    Without a discount, a map that has no cost per step is solved for -1 a frame.
    """
    refuse_unreadable(env)
    from hrl_jax.core.settings import as_number
    from hrl_jax.envs.finite import as_model
    from hrl_jax.envs.registry import as_spec

    plot = plot or (None if as_json else Path(f"{Path(env).stem.lower()}-solution.png"))
    plot, gamma = plot and picture_path(plot), as_number("discount", discount, float, 0, 1)
    world = (
        as_spec(env)
        .replace(**{key.removeprefix("env."): value for key, value in as_pairs(settings, "--set").items()})
        .env
    )
    model, frames = as_model(world), None if timeout is None else as_number("timeout", timeout, int, 1)
    if subgoals and options:
        raise InputError("--subgoals and --options are two kinds of tree; keep one")
    if subgoals:
        tree = hrl.exact.subgoal_tree(
            model, [as_number("a distance", item, int, 1) for item in as_items(subgoals)], timeouts=frames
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

    def finite(value: float) -> float | None:
        return round(float(value), 8) if math.isfinite(value) else None

    if as_json:
        values = {name: list(map(finite, case.states)) for name, case in solution.values.items()}
        choices = {name: tree.choices(policies) for name, policies in solution.policies.items()}
        tables = {"cells": world.layout.cells.tolist(), "values": values, "choices": choices}
        print(
            json.dumps({name: finite(value) for name, value in figures.items()} | {"compatible": bool(check)} | tables)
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
