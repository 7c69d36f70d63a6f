"""Declaring options, and reading the text that they are given."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import read_toml


def option(explanation: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=explanation, metavar=metavar)


# Numbers are passed on as text, which the library reads in forms such as 1e6 and 1/3.
def number(explanation: str) -> Any:
    return option(explanation, metavar="N")


Folder = Annotated[Path, typer.Argument(help="A run folder.", metavar="DIR")]
Metric = Annotated[str | None, option("steps, return, success, ... The default suits the environment.")]
Pairs = list[str] | None


def as_pairs(texts: Pairs, option: str) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        key, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise InputError(f"{option} needs NAME=VALUE, not {text!r}")
        if key in pairs:
            raise InputError(f"{option} has {key} twice; keep one")
        pairs[key] = value
    return pairs


def as_items(text: str) -> list[str]:
    """Splits at commas that are not within brackets."""
    depths = itertools.accumulate((character in "([") - (character in ")]") for character in text)
    marked = "".join(
        "\0" if (character, depth) == (",", 0) else character for character, depth in zip(text, depths, strict=True)
    )
    return [item.strip() for item in marked.split("\0") if item.strip()]


def as_seeds(text: str) -> Any:
    text = text.strip()
    if re.fullmatch(r"\d{1,3},\d{3}|\d\d?(,\d{3}){2}|\d{1,3}(,0\d\d)+", text):
        raise InputError(
            f"--seeds {text} could be a count or a list; "
            f"write the count as {text.replace(',', '')}, or end the list with a comma"
        )
    if span := re.fullmatch(r"(\d+):(\d+)", text):
        return range(*map(int, span.groups()))
    return as_items(text) if "," in text else text


def as_grid(texts: Pairs) -> dict[str, list[str]]:
    grid = {key: as_items(text) for key, text in as_pairs(texts, "--grid").items()}
    for key, items in grid.items():
        if any(re.fullmatch(r"0\d\d", item) for item in items[1:]):
            raise InputError(f"--grid {key} splits its values at every comma; write a thousand as 1000")
    return grid


def refuse_unreadable(*names: str | None) -> None:
    """Before JAX is imported, which takes seconds and a gigabyte of address space."""
    for path in map(Path, filter(None, names)):
        if path.suffix.lower() == ".toml" and path.is_file():
            read_toml(path)


def writable(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def picture_path(path: Path) -> Path:
    match_name(path.suffix, (".png", ".pdf", ".svg"), "picture type")
    return writable(path)


def imported(value: Any) -> Any:
    """A value or a list of them, with each module:Class imported from the working folder."""
    from hrl_jax.sweeps.imports import with_imports

    return with_imports(value, Path())
