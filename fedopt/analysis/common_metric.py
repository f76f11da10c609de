"""The metric for a table of other tools' runs, whose columns may have any names."""

from collections.abc import Sequence

from fedopt.analysis.measures import SPLITS, Measure
from fedopt.analysis.rule import HEADLINES
from fedopt.analysis.runs import Run
from fedopt.analysis.words import in_a_sentence, listed
from fedopt.errors import FlagError
from fedopt.metrics import direction


def common_metric(runs: Sequence[Run]) -> Measure | None:
    """Held-out rows come before training rows, and a score before a loss. None if all diverged."""
    sound = [run for run in runs if run.status != "diverged"]
    own = {run: [c for c in run.columns if len(run.curve(c)[0])] for run in sound or runs}
    shared = [c for c in next(iter(own.values())) if all(c in other for other in own.values())]
    measures = [Measure(column, sign) for column in shared if (sign := direction(column))]
    measures = [one for one in measures if "std" not in one.name.split("_")]
    if not measures and not sound:
        return None
    if not measures:
        kinds = {listed(columns) or "none": run.name for run, columns in own.items()}
        found = "; ".join(f"{name} has {columns}" for columns, name in list(kinds.items())[:5])
        raise FlagError(
            "metric",
            f"must name what to report, since no known metric is in all the runs: {found}. For one "
            "of your own, write --metric=max:NAME or --metric=min:NAME.",
        )
    best = min(map(_rank, measures))
    first, *rivals = (measure for measure in measures if _rank(measure) == best)
    if rivals:
        names = in_a_sentence([measure.column for measure in (first, *rivals)], "or")
        raise FlagError(
            "metric",
            f"must say whether to report {names} of {next(iter(own)).name}, as in "
            f"--metric={first.column}.",
        )
    return first


def _rank(measure: Measure) -> tuple[bool, bool, bool, int]:
    is_loss = "loss" in measure.name.split("_")
    is_unusual = measure.name not in HEADLINES
    return measure.split == "train", is_loss, is_unusual, -SPLITS.index(measure.split)
