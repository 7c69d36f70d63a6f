"""Errors whose message is all that a user needs: one line with the cause and the way out."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, name or file that cannot be used."""


class StorageError(OSError):
    """A run folder that cannot be read or written."""


def plain_name(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "").replace(".", "")


def match_name(name: object, known: Iterable[str], kind: str) -> str:
    """The known name that `name` spells, whatever its letter case, dashes, dots and underscores."""
    spellings = {plain_name(option): option for option in known}
    wanted = plain_name(str(name))
    if wanted in spellings:
        return spellings[wanted]
    if not spellings:
        raise InputError(f"unknown {kind} {name!r}: there are none")
    nearest = spellings[difflib.get_close_matches(wanted[:200], spellings, n=1, cutoff=0)[0]]
    choices = f" (one of: {', '.join(spellings.values())})" if 1 < len(spellings) <= 20 else ""
    raise InputError(f"unknown {kind} {name!r:.200}; did you mean {nearest!r}?{choices}")
