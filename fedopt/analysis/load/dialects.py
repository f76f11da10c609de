"""Gives the files of google-research/federated our columns and our numbering of rounds."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Columns: TypeAlias = dict[str, np.ndarray]

_RATES = {
    f"{side}_learning_rate": f"schedule/{side}_learning_rate" for side in ("client", "server")
}
"""The flags of the same names give the base rates."""
_NEWER = {
    "evaluation/evaluation_time_in_seconds": "time/eval_seconds",
    "training_time_in_seconds": "time/train_seconds",
    "client_work/client_learning_rate": "schedule/client_learning_rate",
    "client_work/train/": "train/",
    "evaluation/eval/": "eval/",
    "eval/": "test/",
}
_OLDER = {
    "train/training_secs": "time/train_seconds",
    "eval/evaluate_secs": "time/eval_seconds",
    "test/evaluate_secs": "time/test_seconds",
    "train/prepare_datasets_secs": "time/prepare_datasets_seconds",
    "train/save_checkpoint_secs": "time/save_checkpoint_seconds",
    "train/model_delta_l2_norm": "train/update_norm",
}
_TASKS = (
    "cifar100_image",
    "emnist_autoencoder",
    "emnist_character",
    "shakespeare_character",
    "stackoverflow_tag",
    "stackoverflow_word",
)
_NOT_FINITE = "finalizer/update_non_finite"


def is_metric(column: str) -> bool:
    """Whether a trainer wrote this column, rather than pandas or a person."""
    return "/" in column or column in ("round_num", *_RATES, *_NEWER)


def standardized(columns: Columns, total_rounds: object) -> tuple[Columns, bool]:
    """Our form of the columns, whose rows are in order, and whether the final test is there."""
    if any(name.startswith(("client_work/", "evaluation/")) for name in columns):
        columns = _renamed(columns, _NEWER)
        # A round in which every client was dropped reads as a loss of 0.
        nobody = columns.get("train/num_examples", np.ones(1)) == 0
        for name in columns:
            if name.startswith("train/") and not name.startswith("train/num_"):
                columns[name] = np.where(nobody, np.nan, columns[name])
        is_tested = _ends_with(columns, "test/")
    elif any(name in _OLDER for name in columns):
        columns = _renamed(columns, _OLDER)
        is_tested = _ends_with(columns, "") and not _ends_with(columns, ("train/", "time/train"))
        if isinstance(total_rounds, int):
            is_tested = is_tested and columns["round_num"][-1] >= total_rounds
        # Its row r holds round r + 1: the training, and the evaluation after it.
        columns["round_num"] = columns["round_num"] + 1
    else:
        columns = _renamed(columns, _RATES)
        return columns, _ends_with(columns, "test/")
    return (_with_last_row_folded(columns) if is_tested else columns), is_tested


def _renamed(columns: Columns, starts: Mapping[str, str]) -> Columns:
    def ours(name: str) -> str:
        start = next((start for start in starts if name.startswith(start)), "")
        name = starts.get(start, "") + name.removeprefix(start)
        return name.replace("sparse_categorical_accuracy", "accuracy")

    return {ours(name): values for name, values in columns.items()}


def _ends_with(columns: Columns, start: str | tuple[str, ...]) -> bool:
    """Whether the last row has a value in a column whose name starts so."""
    last = (values[-1:] for name, values in columns.items() if name.startswith(start))
    return any(not np.isnan(value).all() for value in last)


def _with_last_row_folded(columns: Columns) -> Columns:
    """Moves the final test from its own row onto that of the last round."""
    if len(columns["round_num"]) < 2:
        return columns
    folded = {name: values[:-1].copy() for name, values in columns.items()}
    for name, values in columns.items():
        if name != "round_num" and not np.isnan(values[-1]):
            folded[name][-1] = values[-1]
    return folded


def has_diverged(columns: Columns) -> bool:
    """Judges a run that has no run.json by its last round."""
    if len(columns["round_num"]) == 0 or columns["round_num"][-1] == 0:
        return False
    last = {name: values[-1] for name, values in columns.items()}
    return bool(
        last.get(_NOT_FINITE) == 1
        or not np.isfinite(last.get("train/loss", 0.0))
        or np.isinf([last.get("eval/loss", 0.0), last.get("test/loss", 0.0)]).any()
    )


def applicable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drops what the reference logs but never reads: other tasks' flags, and cosmetic names."""
    task = settings.get("task")
    others = tuple(f"{other}_" for other in _TASKS if task in _TASKS and other != task)
    cosmetic = [f"{side}_{settings.get(f'{side}_optimizer')}_name" for side in ("client", "server")]
    return {
        name: value
        for name, value in settings.items()
        if not name.startswith(others) and name not in cosmetic
    }
