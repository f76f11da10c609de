"""Turns another tool's accuracies from 0 to 100 into shares, where its file names no unit."""

from collections.abc import Sequence

import numpy as np

from fedopt.analysis.runs import Run
from fedopt.analysis.scenarios import grouped
from fedopt.errors import InputError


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
