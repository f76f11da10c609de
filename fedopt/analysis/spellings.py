"""One spelling for flags' values that mean the same, so that their runs share a table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from fedopt.analysis.runs import Run

_CONTENTS: dict[str, Callable[[Run], Any]] = {
    "model": lambda run: run.data.get("model"),
    "client_speeds": lambda run: run.data.get("client_speeds"),
    "pretrained": lambda run: run.model.get("pretrained"),
}
"""The flags that name a file, and the fingerprint that a run has of it."""


def common_spellings(runs: Sequence[Run]) -> dict[Run, dict[str, Any]]:
    """For each run, the values that stand in for those that it recorded."""
    values: dict[Run, dict[str, Any]] = {run: {} for run in runs}
    for flag, contents in _CONTENTS.items():
        digests = {
            run: str(contents(run)) for run in runs if contents(run) and run.settings.get(flag)
        }
        names = _names([(digest, str(run.settings[flag])) for run, digest in digests.items()])
        for run, digest in digests.items():
            values[run][flag] = names[digest]
    for run in runs:
        if weights := run.data.get("initial_weights"):
            values[run]["initial_weights"] = str(weights)[:8]
    if any(run.settings.get("backend") for run in runs):
        for run in runs:
            if not run.is_imported:
                own = run.model.get("backend", "tensorflow")
                values[run]["backend"] = run.settings.get("backend") or own
    return values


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
