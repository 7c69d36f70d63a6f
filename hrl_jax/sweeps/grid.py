"""From what a user asks for to the points of a grid."""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hrl_jax.core.describe import describe, digest
from hrl_jax.core.errors import InputError, match_name, plain_name
from hrl_jax.core.files import match_keys
from hrl_jax.core.settings import Settings, no_such_part
from hrl_jax.core.sources import sources
from hrl_jax.core.stored import field_name
from hrl_jax.envs.spec import EnvSpec
from hrl_jax.hierarchy import Framework, Phase
from hrl_jax.learners import Learner, Spaces
from hrl_jax.storage.jobs import Identified, Job
from hrl_jax.storage.protocol import ExperimentProtocol
from hrl_jax.sweeps.choices import MAX_SETTINGS, ROLES, as_list, by_label
from hrl_jax.sweeps.labels import label_of
from hrl_jax.sweeps.stages import check_phases, with_lengths, with_stage_length
from hrl_jax.sweeps.warm_start import WarmStart

_PREFIXES = {"learner": "", "env": "env.", "framework": "framework."}
# These name the dimensions and variables of results.
_RESERVED = ("seed", "episode", "eval", "mode", "steps", "return", "success", "frames", "episodes")


class Point(NamedTuple):
    labels: dict[str, Any]
    job: Job
    ignored: list[str]


_KEPT = object()  # the value of a key that a listed point leaves out


def _paths(part: Any) -> list[str]:
    return list(part.paths()) if isinstance(part, Learner) else part.names()


def _get(part: Any, path: str) -> Any:
    return part.get(path) if isinstance(part, EnvSpec) else functools.reduce(getattr, path.split("."), part)


def _takes(role: str, part: Any, path: str) -> bool:
    if role == "framework" and path in ("stage_episodes", "stage_frames"):
        return part.staged
    return path in _paths(part)


def _columns(points: Any) -> dict[str, list[Any]]:
    """A list of points as each key's values, under the first spelling of the key."""
    if not points or not all(isinstance(point, Mapping) and point for point in points):
        raise InputError("a grid that is a list needs a dictionary of settings for each point")
    if len(points) > MAX_SETTINGS:
        raise InputError(f"the grid has {len(points):,} settings; the limit is {MAX_SETTINGS:,}")
    keys = list({plain_name(str(key)): str(key) for point in reversed(points) for key in point}.values())
    points = [match_keys(point, keys, "grid key") for point in points]
    return {key: [point.get(key, _KEPT) for point in points] for key in dict.fromkeys(itertools.chain(*points))}


class Grid:
    """The product of some learners, environments and frameworks, and of values or listed points for their settings."""

    def __init__(self, learner: Any, env: Any, framework: Any, grid: Any, fixed: Any = None) -> None:
        is_list = isinstance(grid, list | tuple)
        if not isinstance(grid := _columns(grid) if is_list else {} if grid is None else grid, Mapping):
            raise InputError(f"grid must map each setting's name to a list of values, or list points, not {grid!r}")
        given = {"learner": learner, "env": env, "framework": framework}
        several = [role for role in ("learner", "env") if isinstance(given[role], list | Mapping)]
        several += ["framework"] * isinstance(framework, list)
        axes = {role: given[role] for role in several}
        for key, values in grid.items():
            role = str(key).strip().lower()
            if role in axes or (role == "framework" and framework is not None):
                raise InputError(f"{role} is given both on its own and in the grid; keep one")
            axes[role if role in ROLES else key] = values
        given["framework"] = framework or "baseline"
        self.values: dict[str, dict[Any, Any]] = {}  # each axis's values by label
        self.columns: dict[str, list[Any]] = {}  # each listed key's label in every point
        self.parts: dict[str, dict[str, Any]] = {}
        for role, (convert, label) in ROLES.items():
            if is_list and role in axes and role not in several:
                if any(choice is _KEPT for choice in axes[role]):
                    raise InputError(f"some points of the grid name a {role} and some do not; name one in each")
                converted = [convert(choice) for choice in axes[role]]
                self.parts[role] = self._listed(role, list(map(label, axes[role], converted)), converted, converted)
            else:
                self.parts[role] = by_label(role, axes[role]) if role in axes else {"": convert(given[role])}
        self.fields: dict[str, tuple[str, str]] = {}  # by key: its role, and its path there
        self._owners: dict[str, Any] = {}  # for a dotted key, a part that has it, which a grid may have put in place
        for role, parts in self.parts.items():
            for part in parts.values():
                self.fields |= {_PREFIXES[role] + name: (role, name) for name in part.names()}
                self._note_parts("", part if role == "learner" else None)

        settled = {}
        for key, value in self._matched(fixed or {}, [], "setting"):
            self._takers(key)  # which refuses a key that nothing takes
            settled[key] = self._checked(key, value) if self.fields[key][0] == "learner" else value
        for role, parts in self.parts.items():
            own = {key: value for key, value in settled.items() if self.fields[key][0] == role}
            parts |= {label: self._changed(role, part, own)[0] for label, part in parts.items()}
        order = {}
        for key, values in self._matched(axes, list(ROLES), "grid key"):
            if key in settled:
                raise InputError(f"{key} is both set and in the grid; keep one")
            self.values[key] = self.parts[key] if key in ROLES else self._values(key, values, is_list)
            order[plain_name(key)] = key
        self.values = {order[plain_name(str(key))]: self.values[order[plain_name(str(key))]] for key in axes}
        self.listed = [key for key in self.values if key in self.columns]
        if (size := math.prod(map(len, self._axes()))) > MAX_SETTINGS:
            raise InputError(f"the grid has {size:,} settings; the limit is {MAX_SETTINGS:,}")
        if framework is not None or any(key.startswith("framework") for key in (*self.values, *settled)):
            self._require_hierarchy()

    def _note_parts(self, prefix: str, part: Any) -> None:
        for path in part.paths() if isinstance(part, Settings) else ():
            if "." in (key := prefix + path):
                self.fields[key], self._owners[key] = (
                    ("learner", key),
                    _get(part, path.rpartition(".")[0]) if "." in path else part,
                )

    def _matched(self, table: Any, others: list[str], kind: str) -> Iterator[tuple[str, Any]]:
        """A table's keys as they are spelt here, and its values. Short keys come first, as they bring parts."""
        if not isinstance(table, Mapping):
            raise InputError(f"expected a table of {kind}s, not {table!r}")
        found = set()
        for spelling in sorted(table, key=lambda key: len(plain_name(str(key)))):
            head = str(spelling).partition(".")[0]
            if head != spelling and head in self.fields and not any(key.startswith(f"{head}.") for key in self.fields):
                raise InputError(no_such_part(spelling, _get(next(iter(self._takers(head).values())), head)))
            if (key := match_name(spelling, [*self.fields, *others], kind)) in found:
                raise InputError(f"{kind} {key!r} is given twice; keep one")
            found.add(key)
            yield key, table[spelling]

    def _require_hierarchy(self) -> None:
        learners = self.parts["learner"].values()
        if all(learner.depth == 1 for learner in learners):
            reasons = " and ".join(learner.label() + learner.why_no_framework for learner in learners)
            raise InputError(f"a framework says how subtasks are interrupted, and {reasons}; leave it out")

    def _takers(self, key: str) -> dict[str, Any]:
        role, path = self.fields[key]
        takers = {label: part for label, part in self.parts[role].items() if _takes(role, part, path)}
        if not takers and key not in self._owners:
            raise InputError(f"{key} applies only to a staged framework, such as psif-2s")
        return takers

    def _checked(self, key: str, value: Any) -> Any:
        """A value in its usual form. Whether a learner's fits its other settings shows only in a whole point."""
        (role, path), part = self.fields[key], self._owners.get(key) or next(iter(self._takers(key).values()))
        if role != "learner":
            return _get(part.replace(**{path: value}), path)
        self._note_parts(f"{key}.", checked := part.checked(path.rpartition(".")[2], value))
        return checked

    def _listed(self, key: str, labels: list[Any], values: list[Any], checked: list[Any]) -> dict[Any, Any]:
        """The values of a listed key by label. Points may share one."""
        labelled: dict[Any, Any] = {}
        marks: dict[Any, str] = {}
        self.columns[key] = []
        for label, value, plain in zip(labels, values, checked, strict=True):
            mark = digest([describe(plain), sources(plain).own if callable(plain) else None])
            if marks.setdefault(label, mark) != mark:
                label = f"{label}-{mark[:8]}"
            labelled.setdefault(label, value)
            self.columns[key].append(label)
        return labelled

    def _values(self, key: str, values: Any, is_list: bool) -> dict[Any, Any]:
        """An axis's values by label."""
        if key in _RESERVED:
            raise InputError(f"{key} cannot be a grid key, because results use that name; rename the setting")
        if is_list:
            own = {label_of(value := _get(part, self.fields[key][1])): value for part in self._takers(key).values()}
            kept = own.popitem()[1] if len(own) == 1 and key not in self._owners else _KEPT
            values = [kept if value is _KEPT else value for value in values]
            checked = ["default" if value is _KEPT else self._checked(key, value) for value in values]
            return self._listed(key, list(map(label_of, checked)), values, checked)
        if isinstance(values, Mapping) and values and self.fields[key][0] == "learner":
            return {str(label): self._checked(key, value) for label, value in values.items()}
        labelled: dict[Any, Any] = {}
        for value in as_list(key, values):
            label = label_of(self._checked(key, value))
            if label in labelled and callable(value) and value != labelled[label]:
                label = f"{label}-{digest(sources(value).own)}"  # such as two lambdas
            if label in labelled:
                raise InputError(f"the grid lists {key} = {label} twice; keep one")
            labelled[label] = value
        return labelled

    def _axes(self) -> list[list[dict[str, Any]]]:
        """The labels along each axis of the product. The listed points are one."""
        axes = [[{key: label} for label in labels] for key, labels in self.values.items() if key not in self.listed]
        rows = list(zip(*(self.columns[key] for key in self.listed), strict=True))
        for row in (row for row, count in collections.Counter(rows).items() if count > 1):
            raise InputError(f"the grid lists the point {dict(zip(self.listed, row, strict=True))} twice; keep one")
        return axes + [[dict(zip(self.listed, row, strict=True)) for row in rows]] * bool(rows)

    def base(self) -> dict[str, dict[str, Any]]:
        """What every later call on the same run folder must agree with."""
        base = {role: {label: describe(part) for label, part in parts.items()} for role, parts in self.parts.items()}
        for key in (key for key in self.values if key not in ROLES):
            role, path = self.fields[key]
            for label, part in self.parts[role].items():
                description = base[role][label]
                description.pop("params", None)
                *above, name = path.split(".")
                for step in above:
                    inner = description.get("settings", {}).get(field_name(type(part), step))
                    description, part = inner if isinstance(inner, dict) else {}, getattr(part, step, None)
                description.get("settings", {}).pop(field_name(type(part), name), None)
        return base

    def _changed(self, role: str, part: Any, values: dict[str, Any]) -> tuple[Any, list[str]]:
        """A learner, environment or framework with all these values at once, and the keys that mean nothing to it."""
        changes, ignored = dict[str, Any](), []
        for key in sorted(values, key=lambda key: key.count(".")):
            path, value = self.fields[key][1], values[key]
            if head := max((head for head in changes if path.startswith(f"{head}.")), key=len, default=None):
                owner = self._checked(head, changes[head])
                takes = isinstance(owner, Settings) and path.removeprefix(f"{head}.") in owner.paths()
            else:
                takes = _takes(role, part, path)
            if not takes:
                ignored.append(key)
            elif value is not _KEPT:
                changes[path] = value
        return part.replace(**changes) if changes else part, ignored

    def points(
        self, protocol: ExperimentProtocol, phases: tuple[Phase, ...] = (), init: WarmStart | None = None
    ) -> list[Point]:
        """With the defaults that depend on the spaces, or on the budget, filled in."""
        built: dict[Any, Any] = {}  # so that points share their learners and environments

        def build(role: str, labels: dict[str, Any], ignored: list[str]) -> Any:
            own = {key: label for key, label in labels.items() if self.fields.get(key, [key])[0] == role}
            if (identity := (role, *own.items())) not in built:
                values = {key: self.values[key][label] for key, label in own.items() if key != role}
                built[identity] = self._changed(role, self.parts[role][labels.get(role, "")], values)
            ignored += built[identity][1]
            return built[identity][0]

        points, flat, identified, phases = [], Framework(), Identified(), with_lengths(phases, protocol)
        spaces, staged = functools.cache(Spaces.of), functools.cache(with_stage_length)
        for combination in itertools.product(*self._axes()):
            chosen, ignored = collections.ChainMap(*combination), list[str]()
            labels = {key: chosen[key] for key in self.values}
            learner, env_spec, framework = (build(role, labels, ignored) for role in ROLES)
            if learner.depth == 1:
                framework = flat
                ignored += [key for key in labels if key.startswith("framework") and key not in ignored]
            if (key := (id(learner), spaces(env_spec))) not in built:
                built[key] = learner.resolved(spaces(env_spec))
            learner = built[key]
            check_phases(phases, learner, framework)
            framework = staged(framework, learner.depth, learner.num_envs * learner.unroll, protocol)
            job = Job(learner, env_spec, framework, identified, phases, init.source(labels) if init else None)
            points.append(Point(labels, job, ignored))
        return points
