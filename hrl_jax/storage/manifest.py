"""manifest.json: what was asked for, and which block holds each run."""

import dataclasses
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hrl_jax.core.describe import describe, digest
from hrl_jax.core.errors import InputError, StorageError
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.identity import Code
from hrl_jax.storage.migrations import FORMAT_VERSION, migrate_manifest
from hrl_jax.storage.protocol import ExperimentProtocol

_PACKAGES = ("hrl-jax", "jax", "jaxlib", "gymnax", "flax", "numpy")


class GridPoint(NamedTuple):
    """One point of the grid."""

    labels: dict[str, Any]
    job: str
    deployment: str
    ignored: list[str]  # the grid keys that mean nothing to its learner or environment

    def sort_key(self) -> str:
        """For an order in which neither a resample nor a tie depends on that of the grid."""
        return str(sorted(self.labels.items()))


class Span(NamedTuple):
    """The runs of one job for the seeds from `start` up to `stop`."""

    job: str
    start: int
    stop: int


def as_ranges(seeds: np.ndarray) -> list[list[int]]:
    """Sorted seeds as [start, stop] pairs."""
    breaks = np.flatnonzero(np.diff(seeds) != 1)
    starts, lasts = np.append(seeds[:1], seeds[breaks + 1]), np.append(seeds[breaks], seeds[-1:])
    return np.stack([starts, lasts + 1], 1).tolist()


def from_ranges(ranges: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(np.arange(*pair[-2:]) for pair in ranges)])


def block_name(spans: list[Span]) -> str:
    return digest(spans)


def current_setup(devices: Any) -> dict[str, str]:
    versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
    return {"device": f"{len(devices)} × {devices[0].device_kind}", "python": platform.python_version(), **versions}


@dataclasses.dataclass
class Manifest:
    protocol: ExperimentProtocol
    base: dict[str, dict[str, Any]]  # learners, environments and frameworks by label, less the grid's fields
    grid: dict[str, list[Any]]
    seeds: list[list[int]] = dataclasses.field(default_factory=list)
    settings: list[GridPoint] = dataclasses.field(default_factory=list)
    jobs: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    blocks: dict[str, list[Span]] = dataclasses.field(default_factory=dict)
    setups: list[dict[str, str]] = dataclasses.field(default_factory=list)  # that have written to the folder
    code: dict[str, Code] = dataclasses.field(default_factory=dict)  # by the names that jobs give it
    listed: list[str] = dataclasses.field(default_factory=list)  # the grid's keys that vary together, point by point
    start: dict[str, Any] = dataclasses.field(default_factory=dict)  # the sweep's phases and init, if it has any

    @classmethod
    def read(cls, folder: Folder) -> "Manifest":
        if not folder.manifest.is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no manifest.json")
        try:
            fields = json.loads(folder.manifest.read_text(encoding="utf-8-sig"))
            version = fields.pop("format_version")
            if not 1 <= version <= FORMAT_VERSION:
                raise StorageError(
                    f"{folder.path} has format version {version}, "
                    f"and this release reads up to {FORMAT_VERSION}; upgrade hrl-jax"
                )
            migrate_manifest(fields, version)
            fields["code"] = {name: Code(**entry) for name, entry in fields.get("code", {}).items()}
            fields["protocol"] = ExperimentProtocol(**fields["protocol"])
            fields["settings"] = [GridPoint(**entry) for entry in fields["settings"]]
            fields["blocks"] = {name: [Span(*span) for span in spans] for name, spans in fields["blocks"].items()}
            if not all(re.fullmatch("[0-9a-f]+", name) for name in fields["blocks"]):
                raise ValueError("a block's name is not hexadecimal")
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(f"{folder.manifest} is damaged or is not a manifest of hrl-jax ({error})") from None

    def encode(self) -> bytes:
        used = {name for job in self.jobs.values() for name in job["code"].values()}
        fields = vars(self) | {
            "protocol": describe(self.protocol)["settings"],
            "settings": [entry._asdict() for entry in self.settings],
            "code": {name: dataclasses.asdict(code) for name, code in self.code.items() if name in used},
        }
        return json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1).encode()

    def code_of(self, job: str) -> dict[str, Code | None]:
        """Of a job's "env" and "learner"; None where it was not recorded."""
        return {role: name and self.code[name] for role, name in self.jobs[job]["code"].items()}

    def note_code(self, code: Mapping[str, Code]) -> dict[str, str]:
        """Keeps a job's code, and returns the names that its record refers to it by."""
        names = {role: each.name for role, each in code.items()}
        self.code |= {names[role]: each for role, each in code.items()}
        return names

    def absorb(self, other: "Manifest") -> None:
        """Adds the seeds, settings and budget of a manifest that does not conflict."""
        self.protocol, self.listed = other.protocol, list(dict.fromkeys(self.listed + other.listed))
        for role, by_label in other.base.items():
            self.base[role] |= by_label
        self.grid = {key: list(dict.fromkeys(labels + other.grid[key])) for key, labels in self.grid.items()}
        self.seeds = as_ranges(np.union1d(from_ranges(self.seeds), from_ranges(other.seeds)))
        known = {digest(entry.labels) for entry in self.settings}
        self.settings += [entry for entry in other.settings if digest(entry.labels) not in known]
        self.jobs, self.code = self.jobs | other.jobs, self.code | other.code
        self.setups += [setup for setup in other.setups if setup not in self.setups]
