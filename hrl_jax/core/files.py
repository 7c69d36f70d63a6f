"""Reading the TOML files that users type, and replacing a file in one step."""

import contextlib
import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hrl_jax.core.errors import InputError, match_name

MAX_CHARACTERS = 4_000_000  # a map of a million cells fits
MAX_DEPTH = 32  # of brackets, and of a dotted key
MAX_WORD = 1000  # characters of a key or a number
MAX_ENTRIES = 300_000  # keys, tables, lists and decimals; a grid has at most 100,000 values

# Closing quotes are optional, so that one that is missing does not make the search quadratic.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)


def _excesses(text: str) -> Iterator[str]:
    """The limits that a text passes. Past them the parser overflows its stack, or takes gigabytes."""
    if len(text) > MAX_CHARACTERS:
        yield f"is too long; the limit is {MAX_CHARACTERS:,} characters"
    bare = _STRING_OR_COMMENT.sub("", text)
    words = set(re.split(r"[][{}=,\n]", bare))
    if any(word.count(".") >= MAX_DEPTH for word in words):
        yield f"has a dotted key of too many parts; the limit is {MAX_DEPTH}"
    if any(len(word.strip()) > MAX_WORD for word in words):
        yield f"has a key or number that is too long; the limit is {MAX_WORD:,} characters"
    depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", bare))
    if any(depth > MAX_DEPTH for depth in depths):
        yield f"nests its brackets too deeply; the limit is {MAX_DEPTH}"
    if sum(map(bare.count, "=[{.")) > MAX_ENTRIES:
        yield f"has too many keys, tables, lists and decimals; the limit is {MAX_ENTRIES:,}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        for excess in _excesses(text):
            raise InputError(f"{path} {excess}")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        lines = [text.split("\n")[int(number) - 1][:80] for number in re.findall(r"at line (\d+)", str(error))]
        raise InputError(f"{path} is not valid TOML: {error}" + "".join(f": {line!r}" for line in lines)) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`. No file of a user's would have the draft's name."""
    draft = path.with_name(f".{path.name}.hrl-jax.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def match_keys(table: Any, known: Iterable[str], kind: str) -> dict[str, Any]:
    """`table` with each key replaced by the known name that it spells."""
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table of {kind}s, not {table!r}")
    known = list(known)
    matched: dict[str, Any] = {}
    for key, value in table.items():
        name = match_name(key, known, kind)
        if name in matched:
            raise InputError(f"{kind} {name!r} is given twice; keep one")
        matched[name] = value
    return matched
