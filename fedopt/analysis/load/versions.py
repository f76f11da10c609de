"""Which runs a newer version of the user's code has taken the place of."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from fedopt.analysis.compare.methods import methods_of
from fedopt.analysis.compare.scenarios import grouped, hashable
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.words import counted


def newest_versions(runs: Sequence[Run], key: str) -> set[str | None]:
    """The digests that were chosen last for one key of `code`. None stands for our own code."""
    last = max(runs, key=lambda run: run.chosen)
    # A sweep has checked the code of all the runs that it asked for, however each records it.
    with_it = (run for run in runs if last.sweep and run.chosen == last.chosen)
    return {run.code.get(key) for run in (last, *with_it)}


def _selection(key: str, run: Run) -> Hashable:
    return hashable(run.settings.get(key))


def outdated(runs: Sequence[Run], *, ignoring: str | None = None) -> dict[Run, str]:
    """Each run whose method has a newer version, with the reason. `ignoring` is a compared flag."""
    by_method = defaultdict(list)
    for run in (run for run in runs if not run.is_imported):
        for name in methods_of(run, ignoring=ignoring):
            by_method[name, bool(run.labels)].append(run)
    found: dict[Run, str] = {}
    for alike in by_method.values():
        for key in sorted({key for run in alike for key in run.code}):
            # Another value of the flag selects other code, and not another version of this.
            for users in grouped(alike, functools.partial(_selection, key)):
                newest = newest_versions(users, key)
                what = f"--{key}" if key.isidentifier() else key
                older = (run for run in users if run.code.get(key) not in newest)
                found |= dict.fromkeys(older, f"the code of {what} has a newer version")
    return found


def sentences(left_out: Mapping[Run, str]) -> Iterator[str]:
    for runs in grouped(left_out, lambda run: (methods_of(run)[0], left_out[run])):
        first = runs[0]
        yield (
            f"Left out {counted(len(runs), 'run')} of {methods_of(first)[0]}, such as "
            f"{first.name}, since {left_out[first]}."
        )
