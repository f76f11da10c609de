"""One spelling for flags' values that mean the same, so that their runs share a table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedopt.analysis.roles import FlagRoles
from fedopt.analysis.runs import Run
from fedopt.analysis.scenarios import grouped
from fedopt.analysis.versions import newest_versions
from fedopt.tasks.base import registry as tasks

_BATCHING = "client_batching"
_CONTENTS: dict[str, Callable[[Run], Any]] = {
    "model": lambda run: run.data.get("model"),
    "client_speeds": lambda run: run.data.get("client_speeds"),
    "pretrained": lambda run: run.model.get("pretrained"),
}
"""The flags that name a file, and the fingerprint that a run has of it."""


def common_spellings(runs: Sequence[Run], roles: FlagRoles) -> dict[Run, dict[str, Any]]:
    """For each run, the values that stand in for those that it recorded."""
    values: dict[Run, dict[str, Any]] = {run: {} for run in runs}
    for flag, contents in _CONTENTS.items():
        digests = {
            run: str(contents(run)) for run in runs if contents(run) and run.settings.get(flag)
        }
        names = _names([(digest, str(run.settings[flag])) for run, digest in digests.items()])
        for run, digest in digests.items():
            values[run][flag] = names[digest]
    for flag in sorted({flag for run in runs for flag in run.code} - _CONTENTS.keys()):
        if roles.of(flag, runs[0]) == "scenario":
            for run, name in _older_code(runs, flag):
                values[run][flag] = name
    for run in runs:
        if weights := run.data.get("initial_weights"):
            values[run]["initial_weights"] = str(weights)[:8]
        # A run that is older than the flag has its default, which its task may set.
        task = str(run.settings.get("task"))
        if task in tasks and _BATCHING in tasks[task].defaults and not run.is_imported:
            values[run][_BATCHING] = run.settings.get(_BATCHING, tasks[task].defaults[_BATCHING])
    if any(run.settings.get("backend") for run in runs):
        for run in runs:
            if not run.is_imported:
                own = run.model.get("backend", "tensorflow")
                values[run]["backend"] = run.settings.get("backend") or own
    return values


def _older_code(runs: Sequence[Run], flag: str) -> Iterator[tuple[Run, str]]:
    """Methods that have yet to run on a task's newest version are not compared with the rest."""
    ours = (run for run in runs if flag in run.settings and not run.is_imported)
    for users in grouped(ours, lambda run: str(run.settings[flag])):
        newest = newest_versions(users, flag)
        for run in (run for run in users if run.code.get(flag) not in newest):
            yield run, f"{run.settings[flag]}, older code {run.code.get(flag, '')[:8]}".rstrip()


def _names(paths: list[tuple[str, str]]) -> dict[str, str]:
    """Each fingerprint's shortest path. Versions of one file also get their fingerprint's start."""
    spellings, versions = defaultdict(set), defaultdict(set)
    for digest, path in paths:
        spellings[digest].add(path)
        versions[path].add(digest)
    names = {digest: min(sorted(known), key=len) for digest, known in spellings.items()}
    return {
        digest: f"{path} {digest[:8]}" if len(versions[path]) > 1 else path
        for digest, path in names.items()
    }
