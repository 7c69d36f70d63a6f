"""A table with a row for each seed of a study, so that a command resumes and several processes share the work."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd


class SeedTable(NamedTuple):
    """A CSV file at `path`. Its `columns` are those that name a study, then "seed", and then a seed's results."""

    path: Path
    columns: Sequence[str]

    def _add(self, row: Iterable[Any]) -> None:
        with self.path.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)

    def _rows(self, study: Sequence[Any]) -> pd.DataFrame:
        table = pd.read_csv(self.path)
        return table[(table.iloc[:, : len(study)] == list(study)).all(axis=1)].set_index("seed")

    def of(self, study: Sequence[Any], seeds: Sequence[int], run: Callable[[int], Iterable[Any]]) -> pd.DataFrame:
        """The rows of a `study`'s `seeds`, after adding the results `run(seed)` of those that it lacks."""
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._add(self.columns)
        for seed in seeds:
            if seed not in self._rows(study).index:
                self._add([*study, seed, *run(seed)])
        return self._rows(study).loc[list(seeds)]


def climb(changes: Iterable[dict[str, Any]], score: Callable[[str, dict[str, Any]], float]) -> dict[str, Any]:
    """The settings after keeping each of the `changes` that raises `score(label of the try, settings)`."""
    best, best_score = dict[str, Any](), -float("inf")
    for number, change in enumerate([{}, *changes]):
        tried = score(f"try {number} of {', '.join(change) or 'none'}", best | change)
        print(change, tried)
        if tried > best_score:
            best, best_score = best | change, tried
    return best
