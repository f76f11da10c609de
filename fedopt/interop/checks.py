"""Checks and messages that PyTorch's and Keras's models share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedopt import nest
from fedopt.backend import Tree
from fedopt.errors import InputError
from fedopt.records.metrics import RESERVED_NAMES


class ShapeError(InputError):
    """A module that fails on the task's inputs."""

    def __init__(self, shape: str, cause: str) -> None:
        super().__init__(shape, cause)
        self.shape, self.cause = shape, cause

    def __str__(self) -> str:
        return f"The module fails on inputs of shape {self.shape}: {self.cause}"


def batch_shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(['batch', *map(str, shape)])})"


def shape_of(rows: Tree) -> str:
    def of(part: Any) -> str:
        return batch_shape(part.shape[1:]) if hasattr(part, "shape") else "any"

    return str(nest.map_leaves(of, rows)).replace("'", "")


def check_metric_names(names: Sequence[str]) -> None:
    every = [*RESERVED_NAMES, *names]
    if taken := next((name for name in every if every.count(name) > 1), None):
        raise InputError(f"Two metrics are named {taken}. Give yours another name.")


def are_distributions(y: np.ndarray, axis: int) -> bool:
    """Whether they are one-hot or soft labels. If not, an example can have several labels."""
    return bool(np.allclose(np.sum(y, axis, dtype=np.float64), 1, atol=1e-3))


def unclear_accuracy(reason: str) -> InputError:
    return InputError(
        f'"accuracy" could mean two things, as {reason}. Name the metric "categorical_accuracy" '
        'to compare the largest output with the largest target, or "binary_accuracy" to score '
        "each label as yes or no."
    )


def have_several_labels(y: np.ndarray, axis: int) -> bool:
    return bool((np.equal(y, 1).sum(axis) > 1).any())
