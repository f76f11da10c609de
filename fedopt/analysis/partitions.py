"""Which runs have the same data, though their seeds may have partitioned it otherwise."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fedopt.analysis.runs import Run
from fedopt.analysis.scenarios import UNKNOWN_TASK, grouped, hashable
from fedopt.errors import FlagError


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
