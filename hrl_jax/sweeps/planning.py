"""Which block each requested run belongs to."""

import collections
import itertools
import warnings
from collections.abc import Iterable

import numpy as np

from hrl_jax.storage.blocks import DamagedBlock, Header, read_header
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest, Span, as_ranges, block_name, from_ranges
from hrl_jax.sweeps.request import Request
from hrl_jax.sweeps.sizing import Machine, balanced
from hrl_jax.training.program import CompileKey


def size_of(spans: Iterable[Span]) -> int:
    return sum(span.stop - span.start for span in spans)


def warn_of_damage(folder: Folder, name: str) -> None:
    warnings.warn(f"{folder.block(name)} is damaged, so that block runs again", stacklevel=3)


def header_of(folder: Folder, name: str, warn: bool = False) -> Header | None:
    """None for a block that has to start from the beginning."""
    try:
        return read_header(folder.block(name))
    except DamagedBlock:
        if warn:
            warn_of_damage(folder, name)
        return None


def _chunks(spans: list[Span], size: int) -> list[list[Span]]:
    chunks: list[list[Span]] = []
    room = 0
    for job, start, stop in spans:
        while start < stop:
            if room == 0:
                chunks.append([])
                room = size
            end = min(stop, start + room)
            chunks[-1].append(Span(job, start, end))
            start, room = end, room - (end - start)
    return chunks


def _spans(job: str, seeds: np.ndarray) -> list[Span]:
    return [Span(job, *pair) for pair in as_ranges(seeds)]


class Planner:
    def __init__(self, request: Request, folder: Folder, machine: Machine) -> None:
        self.request, self.folder, self.machine = request, folder, machine
        self.seeds = np.sort(request.seeds)
        self.complete: set[str] = set()  # blocks whose header need not be read again
        self.compile_key = {job: compile_key for compile_key, jobs in request.compile_keys.items() for job in jobs}

    def requested(self, spans: list[Span]) -> list[Span]:
        within = (self.seeds[slice(*np.searchsorted(self.seeds, span[1:]))] for span in spans)
        return [
            part
            for span, seeds in zip(spans, within, strict=True)
            if span.job in self.compile_key
            for part in _spans(span.job, seeds)
        ]

    def unfinished(self, manifest: Manifest) -> dict[str, CompileKey]:
        """The blocks that hold requested runs and are not complete."""
        blocks = {}
        for name, spans in manifest.blocks.items():
            if name not in self.complete and (wanted := self.requested(spans)):
                header = header_of(self.folder, name)
                if header and header.segments >= manifest.protocol.segments:
                    self.complete.add(name)
                else:
                    blocks[name] = self.compile_key[wanted[0].job]
        return blocks

    def unplanned(self, manifest: Manifest) -> dict[CompileKey, list[Span]]:
        planned = collections.defaultdict(list)
        for span in itertools.chain.from_iterable(manifest.blocks.values()):
            planned[span.job].append(span)
        missing: dict[CompileKey, list[Span]] = collections.defaultdict(list)
        for job, compile_key in self.compile_key.items():
            missing[compile_key] += _spans(job, np.setdiff1d(self.seeds, from_ranges(planned[job]), assume_unique=True))
        return {compile_key: spans for compile_key, spans in missing.items() if spans}

    def plan(self, manifest: Manifest, sizes: dict[CompileKey, int]) -> None:
        """Adds blocks for the runs that have none.

        A block that is not under way is split if it is too large here, or holds runs that were not asked
        for. Blocks are never merged, so processes with different plans come to agree.
        """
        added = []
        for name, compile_key in self.unfinished(manifest).items():
            spans, wanted = manifest.blocks[name], self.requested(manifest.blocks[name])
            if size_of(wanted) == size_of(spans) <= sizes[compile_key] or header_of(self.folder, name):
                continue
            with self.folder.claim(name) as idle:
                if idle and not header_of(self.folder, name):
                    del manifest.blocks[name]
                    asked = {job: self.seeds if job in self.compile_key else self.seeds[:0] for job, *_ in spans}
                    others = [
                        part
                        for span in spans
                        for part in _spans(span.job, np.setdiff1d(from_ranges([span]), asked[span.job]))
                    ]
                    added += _chunks(wanted, sizes[compile_key]) + [others] * bool(others)
        manifest.blocks |= {block_name(spans): spans for spans in added}
        for compile_key, spans in self.unplanned(manifest).items():
            size = balanced(size_of(spans), sizes[compile_key], self.machine, compile_key.granule)
            manifest.blocks |= {block_name(chunk): chunk for chunk in _chunks(spans, size)}
