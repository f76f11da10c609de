"""Another tool's file does not say whether its run finished, but the other seeds give a hint."""

from collections.abc import Hashable, Sequence

from fedopt.analysis.runs import Run
from fedopt.analysis.scenarios import grouped, hashable


def mark_unfinished(runs: Sequence[Run]) -> None:
    """A seed that crashed early would otherwise be averaged with those that ran to the end."""
    sound = (run for run in runs if run.is_imported and run.status == "done")
    for seeds in grouped(sound, _setting):
        longest = max(seeds, key=lambda run: run.length)
        for run in (run for run in seeds if run.length < longest.length):
            run.status = "unfinished"
            run.reason = f"it ends at round {run.length}, and {longest.name} at {longest.length}"
            run.notes += (
                f"{run.name} is left out as unfinished, since {run.reason}. If it stopped early "
                "on purpose, add --count_short_seeds.",
            )


def _setting(run: Run) -> Hashable:
    return run.labels, hashable({**run.settings, "seed": None})
