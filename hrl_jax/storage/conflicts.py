"""Telling more seeds and grid values of a folder's experiment from another experiment."""

import collections
from collections.abc import Iterator
from typing import Any

from hrl_jax.core.describe import describe, differences, digest, portable
from hrl_jax.storage.identity import Code, changes
from hrl_jax.storage.manifest import Manifest


def _jobs_by_label(manifest: Manifest, role: str) -> dict[str, set[str]]:
    jobs = collections.defaultdict(set)
    for setting in manifest.settings:
        jobs[setting.labels.get(role, "")].add(setting.job)
    return jobs


def _settled(manifest: Manifest, role: str, jobs: set[str], name: str, given: Any) -> Any:
    """The value that a setting took in all of these jobs, since a default can depend on the spaces or the budget."""
    parts = (manifest.jobs[job]["training"][role] for job in jobs)
    taken = {digest(fields[name]): fields[name] for part in parts if name in (fields := part.get("settings", part))}
    return portable(taken.popitem()[1]) if len(taken) == 1 else given


def _of_base(stored: Manifest, asked: Manifest, role: str) -> Iterator[str]:
    sides = [(manifest, _jobs_by_label(manifest, role)) for manifest in (stored, asked)]
    for label in sorted(stored.base[role].keys() & asked.base[role].keys()):
        old, new = parts = [portable(manifest.base[role][label]) for manifest in (stored, asked)]
        for name in old["settings"] | new["settings"]:
            if old["settings"].get(name) != new["settings"].get(name):
                for (manifest, jobs), part in zip(sides, parts, strict=True):
                    part["settings"][name] = _settled(manifest, role, jobs[label], name, part["settings"].get(name))
        yield from differences(old, {key: new.get(key) for key in old}, f"{role} {label}".strip())


def _of_shared_points(stored: Manifest, asked: Manifest) -> Iterator[str]:
    """A label can stay as it is while what it stands for changes, as the name of a file does."""
    jobs = {digest(setting.labels): setting.job for setting in stored.settings}
    for labels, job, *_ in asked.settings:
        if (old := jobs.get(digest(labels), job)) != job:
            where = "".join(f"with {key} = {label}, " for key, label in labels.items())
            for role, code in asked.code_of(job).items():
                assert code is not None
                yield from (f"{where}in the {role}, {change}" for change in changes(stored.code_of(old)[role], code))
            trained = portable([stored.jobs[old]["training"], asked.jobs[job]["training"]])
            yield from (where + difference for difference in differences(*trained))


def _of_code(stored: Manifest, asked: Manifest, role: str) -> Iterator[str]:
    """New grid values must not come from other code either."""

    def by_form(manifest: Manifest, jobs: set[str]) -> dict[str | None, Code | None]:
        codes = (manifest.code_of(job)[role] for job in sorted(jobs))
        return {code.form if code else None: code for code in codes}

    stored_jobs = _jobs_by_label(stored, role)
    for label, jobs in _jobs_by_label(asked, role).items():
        old, new = by_form(stored, stored_jobs[label]), [code for code in by_form(asked, jobs).values() if code]
        alike = [changes(old[form], code) for code in new for form in (code.form, None) if form in old]
        # Traces under other static settings differ anyway, which leaves the source to go by.
        edits = (other.edits(new[0]) for other in old.values() if other and other.programs)
        for found in alike or edits:
            yield from (f"in the {f'{role} {label}'.strip()}, {change}" for change in found)


def conflicts(stored: Manifest, asked: Manifest) -> Iterator[str]:
    """Why `asked` is a different experiment, the plainest reason first."""
    if set(stored.grid) != set(asked.grid):
        yield f"the grid's keys are {list(stored.grid)} there and {list(asked.grid)} here"
    elif set(stored.base) != set(asked.base):
        yield "its agents were only evaluated there, and trained elsewhere"
    else:
        longer = len(asked.protocol.earlier) > len(stored.protocol.earlier)
        yield from differences(
            describe(stored.protocol), describe(asked.protocol.before() if longer else asked.protocol)
        )
        yield from differences(*portable([stored.start, asked.start]))
        yield from (record["superseded"] for record in stored.jobs.values() if "superseded" in record)
        for role in stored.base:
            yield from _of_base(stored, asked, role)
        yield from _of_shared_points(stored, asked)
        for role in ("env", "learner"):
            yield from _of_code(stored, asked, role)
