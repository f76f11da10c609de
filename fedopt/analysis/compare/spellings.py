"""Which flags' values and which data mean the same, so that their runs share a table."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from fedopt.analysis.compare.roles import FlagRoles
from fedopt.analysis.compare.scenarios import UNKNOWN_TASK, grouped, hashable
from fedopt.analysis.load.runs import Run
from fedopt.analysis.load.versions import newest_versions
from fedopt.errors import FlagError
from fedopt.tasks.base import registry as tasks

_BATCHING = "client_batching"
_CONTENTS: dict[str, Callable[[Run], Any]] = {
    "model": lambda run: run.data.get("model"),
    "client_speeds": lambda run: run.data.get("client_speeds"),
    "client_model": lambda run: run.data.get("client_model"),
    "server_data_path": lambda run: run.data.get("server_data"),
    "partition_file_path": lambda run: run.data.get("partition"),
    "topology": lambda run: run.data.get("protocol"),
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


def following_their_seeds(runs: Sequence[Run]) -> list[Run]:
    """The runs for which another `partition_seed` is another repeat, and not another scenario."""
    seeded = [run for run in runs if "partition_seed" in run.settings]
    swept = [run for run in seeded if run.partition_follows_seed]
    if len({hashable(run.seed) for run in swept}) < 2:
        return []
    # Runs by hand that do as the sweep did, such as a further baseline's, belong in its tables.
    return seeded if all(run.settings["partition_seed"] == run.seed for run in seeded) else swept


def _fingerprint(run: Run) -> Hashable:
    return hashable(run.data.get("fingerprint"))


def by_source(runs: list[Run], replicates: Sequence[str]) -> list[list[Run]]:
    """Runs on the same data, where each seed has a partition of its own.

    Some tasks take their fingerprint after the seed has had its say. That shows as a sweep with
    one fingerprint for each seed, and those then stand for one data set.
    """

    def draw(run: Run) -> Hashable:
        return tuple(hashable(run.settings.get(name)) for name in ("partition_seed", *replicates))

    sources = {_fingerprint(run): _fingerprint(run) for run in runs}
    for swept in grouped(runs, lambda run: (run.sweep, str(run.settings.get("data_path")))):
        by_draw = [set(map(_fingerprint, alike)) for alike in grouped(swept, draw)]
        seeds_of = [{hashable(run.seed) for run in same} for same in grouped(swept, _fingerprint)]
        if all(len(found) == 1 for found in (*by_draw, *seeds_of)):
            joined = {sources[_fingerprint(run)] for run in swept}
            first = sources[_fingerprint(swept[0])]
            sources |= {known: first for known, source in sources.items() if source in joined}
    return grouped(runs, lambda run: sources[_fingerprint(run)])


def by_data(runs: list[Run], replicates: list[str], defaults: Mapping[str, Any]) -> list[list[Run]]:
    """Runs on the same data. Another value of a replicate may give it another fingerprint."""

    def replicate(run: Run) -> Hashable:
        return tuple(hashable(run.settings.get(name, defaults.get(name))) for name in replicates)

    def is_one_data_set(group: list[Run]) -> bool:
        return all(len(set(map(_fingerprint, same))) == 1 for same in grouped(group, replicate))

    if not replicates:
        return grouped(runs, _fingerprint)
    if is_one_data_set(runs):
        return [runs]
    by_path = grouped(runs, lambda run: (str(run.settings.get("data_path")), not _fingerprint(run)))
    if not all(map(is_one_data_set, by_path)):
        task = runs[0].settings.get("task") or UNKNOWN_TASK
        raise FlagError(
            "replicate",
            f"cannot pool over {', '.join(replicates)}: the data of {task} changed "
            "between runs that share a value. Report the earlier and the later runs apart.",
        )
    return by_path
