"""The metrics that are no sums: those of --metrics, and the spread over the test clients."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedopt.errors import FlagError
from fedopt.metrics import SPREAD_ENDINGS, direction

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


def spread_over(clients: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Statistics of each metric but the counts, with every client weighing the same."""
    spread: dict[str, float] = {}
    # A ratio of nothing is absent from its client's row.
    firsts = {name: value for client in reversed(clients) for name, value in client.items()}
    for name, first in firsts.items():
        if not isinstance(first, float) or name.startswith("num_"):
            continue
        values = np.array([client[name] for client in clients if name in client])
        worst = np.max if direction(name) == -1 else np.min
        with np.errstate(all="ignore"):
            found = values.mean(), values.std(), *np.percentile(values, [10, 90]), worst(values)
        spread |= {name + end: float(v) for end, v in zip(SPREAD_ENDINGS, found, strict=True)}
    return spread
