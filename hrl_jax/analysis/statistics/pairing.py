"""Which setting of a baseline each setting is compared with."""

import collections
from typing import Any, NamedTuple

from hrl_jax.analysis.data.results import NOT_APPLICABLE, Results
from hrl_jax.core.describe import differences, portable
from hrl_jax.core.errors import InputError
from hrl_jax.hierarchy import FRAMEWORKS
from hrl_jax.storage.identity import changes
from hrl_jax.storage.manifest import GridPoint

NO_COUNTERPART = "no counterpart"


class Pair(NamedTuple):
    label: tuple[Any, ...]  # of its row
    ours: GridPoint
    theirs: GridPoint | None
    versus: str  # names `theirs`
    unlike: str  # how two folders' settings and budgets differ


def default_baseline(results: Results) -> dict[str, Any]:
    """A flat learner, the plainest framework, or the least value of a key: never what the grid's order decides."""
    varied = [key for key, labels in results.grid.items() if len(labels) > 1]
    if not varied:
        raise InputError("there is only one setting; pass other results as the baseline")
    key = min(varied, key=lambda key: (key != "learner", key != "framework", key.startswith("env"), key))
    depths = {setting.labels[key]: results.record(setting)["depth"] for setting in results.manifest.settings}

    def plainness(label: Any) -> tuple[Any, ...]:
        first = {"learner": depths[label], "framework": (*FRAMEWORKS, label).index(label)}.get(key, 0)
        return first, label != "none", isinstance(label, str), label

    return {key: min(depths, key=plainness)}


class _Matcher:
    def __init__(self, results: Results, baseline: Results) -> None:
        self.results, self.baseline, self.apart = results, baseline, results.path != baseline.path
        common = [key for key in baseline.grid if key in results.grid]
        self.shared = [key for key in common if len(baseline.grid[key]) > 1]
        self.pinned = {key for key in common if key not in self.shared and len(results.grid[key]) > 1}
        self.candidates: dict[tuple[Any, ...], list[GridPoint]] = collections.defaultdict(list)
        for other in baseline.manifest.settings:
            self.candidates[self.place(other)].append(other)

    def place(self, setting: GridPoint) -> tuple[Any, ...]:
        return tuple(setting.labels[key] for key in self.shared if key != "learner")

    def unlike(self, ours: GridPoint, theirs: GridPoint, role: str) -> list[str]:
        there, here = (
            portable(side.record(setting)["training"][role])
            for side, setting in ((self.baseline, theirs), (self.results, ours))
        )
        if there.get("class") != here.get("class"):
            return list(differences(there["class"], here["class"], role))
        old, new = (
            self.baseline.manifest.code_of(theirs.job).get(role),
            self.results.manifest.code_of(ours.job).get(role),
        )
        edits = changes(old, new) if old and new and (role == "env" or old.form == new.form) else []
        return list(differences(there, here, role)) or [f"in the {role}, {edit}" for edit in edits]

    def partners(self, setting: GridPoint) -> list[GridPoint | None]:
        """Empty for a setting that is itself the baseline."""
        near = list({self.baseline.key(other): other for other in self.candidates[self.place(setting)]}.values())
        matches = [s for s in near if "learner" not in self.shared or s.labels["learner"] == setting.labels["learner"]]
        if self.apart:
            matches = [other for other in matches if not self.unlike(setting, other, "env")] or matches
        if len(matches) > 1:
            raise InputError(f"{len(matches)} settings of the baseline match; select one from {self.baseline.grid}")
        if self.apart or not matches or self.baseline.key(matches[0]) != self.results.key(setting):
            return [*matches] or [None]
        if self.pinned and self.pinned <= set(setting.ignored):  # such as a flat learner, against a framework
            return [other for other in near if not self.pinned <= set(other.ignored)] or [None]
        return []

    def pair(self, ours: GridPoint, theirs: GridPoint | None) -> Pair:
        results, baseline, label = self.results, self.baseline, self.results.key(ours)
        if theirs is None:
            return Pair(label, ours, None, NO_COUNTERPART, "")
        shown = {
            key: ours.labels[key] if key in self.shared and key not in theirs.ignored else own
            for key, own in zip(results.grid, label, strict=False)
        }
        names = sorted(
            f"{key}={value}"
            for key, value in zip(baseline.grid, baseline.key(theirs), strict=False)
            if value not in (NOT_APPLICABLE, shown.get(key))
        )
        unlike: list[str] = []
        if self.apart:
            names.insert(0, "the other runs" if baseline.folder.temporary else baseline.path.name)
            budgets = (f"{side.protocol.size:,} {side.protocol.unit}" for side in (baseline, results))
            unlike += differences(next(budgets), next(budgets), "the budget")
            unlike += [found for role in ("env", "learner", "framework") for found in self.unlike(ours, theirs, role)]
            unlike += differences(theirs.deployment, ours.deployment, "deployment")
        return Pair(tuple(shown.values()) or label, ours, theirs, ", ".join(names), "; ".join(unlike))


def pairs(results: Results, baseline: Results) -> list[Pair]:
    """A pair for every setting but the baseline's own. Settings are matched on the keys that the baseline leaves open.

    Across folders, a setting whose environment the baseline lacks has no counterpart, unless that holds for all.
    """
    matcher = _Matcher(results, baseline)
    found = [(setting, other) for setting in results.in_grid_order for other in matcher.partners(setting)]
    if matcher.apart:
        alike = [
            (ours, theirs if theirs and not matcher.unlike(ours, theirs, "env") else None) for ours, theirs in found
        ]
        found = alike if any(theirs for _, theirs in alike) else found
    if not any(theirs for _, theirs in found):
        raise InputError("no setting has a counterpart in the baseline")
    return list({(pair.label, pair.versus): pair for pair in (matcher.pair(*each) for each in found)}.values())
