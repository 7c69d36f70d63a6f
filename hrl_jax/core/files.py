"""Reading the TOML files that users type."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hrl_jax.core.errors import InputError, match_name


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        lines = [text.split("\n")[int(number) - 1][:80] for number in re.findall(r"at line (\d+)", str(error))]
        raise InputError(f"{path} is not valid TOML: {error}" + "".join(f": {line!r}" for line in lines)) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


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
