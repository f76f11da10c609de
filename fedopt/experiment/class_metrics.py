"""The metrics of --metrics, which need all rows at once and so are no sums."""

import warnings
from collections.abc import Sequence

import numpy as np

from fedopt.errors import FlagError

MOST_VALUES = 200_000_000
"""Rows times classes, of one evaluation."""


def check_size(rows: int, classes: int) -> None:
    if rows * classes > MOST_VALUES:
        raise FlagError(
            "metrics",
            f"would hold {rows:,} rows of {classes:,} probabilities, and the most is "
            f"{MOST_VALUES:,} in all. Set --max_eval_clients.",
        )


def _auc(y: np.ndarray, probs: np.ndarray) -> float | None:
    """With more than two classes: each against the rest, averaged over those that occur."""
    from sklearn.metrics import roc_auc_score

    present = np.unique(y)
    if len(present) < 2:
        return None
    positives = [1] if probs.shape[1] == 2 else present
    return float(np.mean([roc_auc_score(y == label, probs[:, label]) for label in positives]))


def class_metrics(names: Sequence[str], y: np.ndarray, probs: np.ndarray) -> dict[str, float]:
    """As scikit-learn gives them. One that is undefined is left out."""
    from sklearn.metrics import balanced_accuracy_score, f1_score

    if not np.isfinite(probs).all():
        return {}
    y, predicted = y.reshape(-1), probs.argmax(1)
    measures = {
        "auc": lambda: _auc(y, probs),
        "balanced_accuracy": lambda: balanced_accuracy_score(y, predicted),
        "macro_f1": lambda: f1_score(y, predicted, average="macro"),
    }
    with warnings.catch_warnings():
        # They tell of classes that occur in only one of the two, which early rounds always have.
        warnings.simplefilter("ignore")
        found = {name: measures[name]() for name in names}
    return {name: float(value) for name, value in found.items() if value is not None}
