"""Finding and reading the rows of block files that hold given runs."""

import collections
from collections.abc import Iterator

import numpy as np

from hrl_jax.storage.blocks import Header, open_block, read_header
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest


class Reader:
    """Sees the blocks that were saved when it was made."""

    def __init__(self, folder: Folder, manifest: Manifest, seeds: np.ndarray) -> None:
        self.folder = folder
        self.headers: dict[str, Header] = {}
        self._diverged: dict[str, np.ndarray] = {}  # by block
        self._spans = collections.defaultdict(list)  # by job: (block, its row for `start`, start, stop)
        jobs, ordered = {setting.job for setting in manifest.settings}, np.sort(seeds)
        for name, spans in manifest.blocks.items():
            rows = np.cumsum([0, *(span.stop - span.start for span in spans)])
            wanted = [
                (row, span)
                for row, span in zip(rows, spans, strict=False)
                if span.job in jobs and np.ptp(np.searchsorted(ordered, span[1:]))
            ]
            if wanted and (header := read_header(folder.block(name))):
                self.headers[name] = header
                for row, span in wanted:
                    self._spans[span.job].append((name, row, span.start, span.stop))

    def locate(self, job: str, seeds: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each block that holds some of these runs, with their positions in `seeds` and their rows in it."""
        order = np.argsort(seeds)
        ordered, found = seeds[order], collections.defaultdict(list)
        for name, row, start, stop in self._spans[job]:
            positions = order[slice(*np.searchsorted(ordered, (start, stop)))]
            if len(positions):
                found[name].append((positions, row + seeds[positions] - start))
        for name, parts in found.items():
            positions, rows = np.concatenate(parts, axis=1)
            yield name, positions, rows

    def variables(self, prefix: str, job: str | None = None) -> list[str]:
        """The names, less the prefix, of the variables that start with it."""
        blocks = self.headers if job is None else (span[0] for span in self._spans[job])
        names = (name for block in blocks for name in self.headers[block].variables)
        return list(dict.fromkeys(name.removeprefix(prefix) for name in names if name.startswith(prefix)))

    def segments(self, job: str, seeds: np.ndarray) -> np.ndarray:
        """How many segments each run has finished; −1 for one that has not been saved."""
        done = np.full(len(seeds), -1)
        for name, positions, _ in self.locate(job, seeds):
            done[positions] = self.headers[name].segments
        return done

    def _divergences(self, name: str) -> np.ndarray:
        with open_block(self.folder.block(name)) as block:
            frames = np.where((stored := block.variable("diverged")) < 0, np.nan, stored)
            if "eval_return" not in block.header.variables:
                return frames
            done = (slice(None), slice(block.header.segments))
            failed = ~np.isfinite(block.variable("eval_return", done)).all(-1)
            return np.fmin.reduce(
                np.column_stack([frames, np.where(failed, block.variable("frames_at_eval", done), np.nan)]), 1
            )

    def diverged_at(self, job: str, seeds: np.ndarray) -> np.ndarray:
        """The frame at which each run met a number that was not finite, in training or in an evaluation; or NaN."""
        frames = np.full(len(seeds), np.nan)
        for name, positions, rows in self.locate(job, seeds):
            if name not in self._diverged:
                self._diverged[name] = self._divergences(name)
            frames[positions] = self._diverged[name][rows]
        return frames

    def read(
        self, variable: str, job: str, seeds: np.ndarray, *columns: np.ndarray, dtype: type = np.float32
    ) -> np.ndarray:
        """[seeds, *columns], with NaN where there is no value."""
        values: np.ndarray = np.full((len(seeds), *map(len, columns)), np.nan, dtype)
        for name, positions, rows in self.locate(job, seeds):
            if variable not in self.headers[name].variables or values.size == 0:
                continue
            box = [slice(index.min(), index.max() + 1) for index in (rows, *columns)]
            with open_block(self.folder.block(name)) as block:
                stored = block.variable(variable, tuple(box))
            targets = [positions]
            for axis, (index, edge) in enumerate(zip((rows, *columns), box, strict=True)):
                present = np.flatnonzero(index - edge.start < stored.shape[axis])
                if not np.array_equal(picked := index[present] - edge.start, np.arange(stored.shape[axis])):
                    stored = stored.take(picked, axis)
                targets += [present] * (axis > 0)
            whole = all(len(target) == size for target, size in zip(targets[1:], values.shape[1:], strict=True))
            values[positions if whole else np.ix_(*targets)] = stored
        return values
