"""What targets of the outputs' own shape stand for, which decides what "accuracy" means."""

import numpy as np

from fedopt.errors import InputError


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
