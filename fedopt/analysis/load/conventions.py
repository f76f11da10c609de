"""What another tool's files leave unsaid: whether a run diverged or finished, and their unit.

pandas writes NaN as it writes a gap: as an empty cell.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from fedopt.analysis.compare.scenarios import grouped, hashable
from fedopt.analysis.load.dialects import Columns
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.words import listed
from fedopt.errors import InputError
from fedopt.metrics import base_of, direction, is_share

_ROUNDED_ONE = 1.001


def ends_without_a_loss(rounds: np.ndarray, columns: Columns) -> bool:
    losses = _losses(columns)
    if any(np.isinf(values[-1]) for values in losses.values()):
        return True
    if len(rounds) > 1 and _ends_with_a_closing_test(columns):
        return ends_without_a_loss(rounds[:-1], {name: v[:-1] for name, v in columns.items()})
    is_lost = {name: _is_overdue(name, rounds, columns) for name in losses}
    # Where the evaluation has a finite loss, a training loss must be missing more than once.
    if any(np.isfinite(values[-1]) for values in losses.values()):
        training = (name for name in losses if name.startswith("train/") and is_lost[name])
        return any(_stops_early(losses[name]) for name in training)
    measured = [name for name in losses if not np.isnan(losses[name]).all()]
    return any(is_lost[name] for name in measured or losses)


def _losses(columns: Columns) -> Columns:
    """Where nothing is called a loss, an error such as `mse` stands for it."""
    errors = {name: v for name, v in columns.items() if direction(name) == -1}
    losses = {name: v for name, v in errors.items() if "loss" in name.replace("/", "_").split("_")}
    return losses or {name: v for name, v in errors.items() if not is_share(name)}


def _stops_early(values: np.ndarray) -> bool:
    return bool(np.isnan(values[-2:]).all() and not np.isnan(values).all())


def _ends_with_a_closing_test(columns: Columns) -> bool:
    """Whether the last row has only what no earlier row has."""
    last = [values for values in columns.values() if not np.isnan(values[-1])]
    return bool(last) and all(np.isnan(values[:-1]).all() for values in last)


def _is_overdue(name: str, rounds: np.ndarray, columns: Columns) -> bool:
    """Whether the loss lacks a value that it should have had by the last round."""
    measured = rounds[~np.isnan(columns[name])]
    if not len(measured):
        return True
    if measured[-1] == rounds[-1]:
        return False
    split = name.partition("/")[0]
    beside = (values for other, values in columns.items() if other.startswith(f"{split}/"))
    interval = np.diff(measured, prepend=rounds[0] - 1).max()
    return rounds[-1] - measured[-1] >= interval or any(not np.isnan(v[-1]) for v in beside)


def make_shares(runs: Sequence[Run]) -> None:
    """The runs of one file have one unit, and so have the seeds of one method."""
    for column in dict.fromkeys(column for run in runs for column in run.without_unit):
        unsure = [run for run in runs if column in run.without_unit and len(run.curve(column)[1])]
        percent = {run for run in unsure if 1 < np.nanmax(run.values(column)) <= 100}
        groups = [*grouped(unsure, lambda run: run.file), *grouped(unsure, lambda run: run.labels)]
        while mixed := [one for one in groups if 0 < len(percent.intersection(one)) < len(one)]:
            for group in mixed:
                _refuse_two_units(group, column)
                percent.update(group)
        for run in percent:
            run.metrics[column] = run.metrics[column] / 100
            run.notes += (f"its {column} is read as a percentage, since values go above 1.",)


def make_shares_of_own_metrics(runs: Sequence[Run]) -> None:
    """A user's function may give an accuracy in percent. It does so in every run and split."""
    for same in grouped(runs, lambda run: run.code.get("evaluate") or run.code.get("task")):
        names = {
            _metric_of(column)
            for run in same
            for column in filter(is_share, run.metrics)
            if (run.metrics[column] > _ROUNDED_ONE).any()
        }
        for run in same if names else ():
            run.in_percent = tuple(sorted(names))
            run.metrics |= {c: v / 100 for c, v in run.metrics.items() if _metric_of(c) in names}
            run.notes += (
                f"its {listed(run.in_percent)} goes above 1, and is read as a percentage.",
            )


def _metric_of(column: str) -> str:
    return base_of(column.partition("/")[2])


def _refuse_two_units(runs: Sequence[Run], column: str) -> None:
    """A run that never passes 1 may be in percent only if the others were once as low."""
    low = [run for run in runs if np.nanmax(run.values(column)) <= 1]
    high = [run for run in runs if run not in low]
    sound = [run for run in low if run.status == "done"]
    if sound and high and all(np.nanmin(run.values(column)) > 1 for run in high):
        raise InputError(
            f"{column} stays within 1 in {sound[0].name}, and above 1 in {high[0].name}, so they "
            "may be shares beside percentages. Give them one unit, and if that is percent, end the "
            "column's name with `_percent`."
        )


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
