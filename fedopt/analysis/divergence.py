"""Whether another tool's run diverged. pandas writes NaN as it writes a gap: as an empty cell."""

import numpy as np

from fedopt.analysis.dialects import Columns
from fedopt.metrics import direction, is_share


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
