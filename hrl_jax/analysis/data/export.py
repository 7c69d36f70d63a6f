"""Every record of a sweep as one long CSV or Parquet table, written a piece at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from hrl_jax.analysis.data.results import Results
from hrl_jax.analysis.reports.tables import inert
from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.files import replacing

_ROWS_PER_PIECE = 1_000_000


def _pieces(results: Results, what: str, as_text: bool) -> Iterator[pa.Table]:
    dataset = getattr(results, what)
    per_seed = int(
        np.prod([size for name, size in dataset.sizes.items() if name not in (*results.grid, "point", "seed")])
    )
    labels = {}
    for key, values in results.grid.items():
        column = values if len(set(map(type, values))) == 1 else list(map(str, values))
        labels[key] = pa.array(list(map(inert, column)) if as_text else column)
    step = max(_ROWS_PER_PIECE // max(per_seed, 1), 1)
    for setting in results.manifest.settings if per_seed else ():
        places = {key: values.index(setting.labels[key]) for key, values in results.grid.items()}
        for first in range(0, len(results.seeds), step):
            part = dataset.isel(results.position(setting) | {"seed": slice(first, first + step)})
            frame = part.reset_coords(drop=True).to_dataframe().reset_index()
            frame = frame[frame["frames"].notna()].astype(
                dict.fromkeys(frame.filter(["frames", "episodes", "updates"]), int)
            )
            piece = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            for position, (key, place) in enumerate(places.items()):
                piece = piece.add_column(position, key, pa.repeat(labels[key][place], len(piece)))
            yield piece


def export(results: Results, path: str | Path, what: str) -> Path:
    path, what = Path(path), match_name(what, ("evals", "episodes", "updates"), "table")
    writers = {".csv": csv.CSVWriter, ".parquet": parquet.ParquetWriter}
    suffix = match_name(path.suffix, writers, "file type")
    pieces = _pieces(results, what, suffix == ".csv")
    if (first := next(pieces, None)) is None:
        raise InputError(f"this sweep has no {what} to export")
    with replacing(path) as draft, writers[suffix](str(draft), first.schema) as writer:
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece)
    return path
