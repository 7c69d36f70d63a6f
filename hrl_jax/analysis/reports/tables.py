"""Tables as text. A label stays text in every format, whatever characters it holds."""

import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}


def cell(value: Any) -> str:
    """A value for people to read: four significant digits, and whole numbers in full."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return " ".join(str(value).split())
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(float(value)) >= 1000 else f"{value:.4g}"


def as_text(table: pd.DataFrame) -> tuple[list[str], list[list[str]], int]:
    """The header, the rows, and how many of the first columns are labels."""
    labels = table.index.to_frame(index=False).astype(object).itertuples(index=False)
    values = table.astype(object).itertuples(index=False)
    rows = [
        [*(cell(str(label)) for label in left), *map(cell, right)] for left, right in zip(labels, values, strict=True)
    ]
    names = ["" if name is None else name for name in table.index.names]
    return [cell(str(name)) for name in (*names, *table.columns)], rows, table.index.nlevels


def _lines(table: pd.DataFrame, escape: Callable[[str], str], separator: str) -> list[str]:
    header, rows, _ = as_text(table)
    return [separator.join(map(escape, row)) for row in (header, *rows)]


def to_text(table: pd.DataFrame) -> str:
    """A table as aligned plain text. Numbers have four significant digits, or all their whole part.

    Args:
        table: a data frame, such as `Runs.summary` returns. Its index becomes the first columns.
    """
    header, rows, labels = as_text(table)
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    template = "  ".join(f"{{:{'<' if place < labels else '>'}{width}}}" for place, width in enumerate(widths))
    return "\n".join(template.format(*row) for row in (header, *rows))


def to_markdown(table: pd.DataFrame) -> str:
    """A table in Markdown, with its text escaped and its numbers rounded as in `to_text`.

    Args:
        table: a data frame, such as `Runs.summary` returns. Its index becomes the first columns.
    """
    header, *rows = _lines(table, lambda text: re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text), " | ")
    rule = " | ".join([":--"] * table.index.nlevels + ["--:"] * len(table.columns))
    return "".join(f"| {line} |\n" for line in (header, rule, *rows))


def to_latex(table: pd.DataFrame) -> str:
    """A table as a LaTeX tabular that needs the booktabs package, with its numbers rounded as in `to_text`.

    Args:
        table: a data frame, such as `Runs.summary` returns. Its index becomes the first columns.
    """
    header, *rows = (
        f"{line} \\\\" for line in _lines(table, lambda text: text.translate(str.maketrans(_LATEX)), " & ")
    )
    columns = "l" * table.index.nlevels + "r" * len(table.columns)
    return "\n".join(
        [
            f"\\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@].|[\t\r]", value, re.DOTALL) else value


def to_csv(table: pd.DataFrame) -> str:
    """A table as CSV text, with every digit. Text that a spreadsheet would run gets a leading apostrophe.

    Args:
        table: a data frame, such as `Runs.summary` returns. Its index becomes the first columns.
    """
    safe = table.map(inert).rename(index=inert, columns=inert).rename_axis(list(map(inert, table.index.names)))
    return safe.to_csv(lineterminator="\n")


FORMATS = {"text": to_text, "markdown": to_markdown, "latex": to_latex, "csv": to_csv}
