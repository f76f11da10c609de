"""Where a client's batches lie, when none may straddle two epochs of `epoch` rows.

These take numbers, arrays or tensors alike.
"""

from fedopt.backend import Tensor


def _batches(rows: Tensor, size: int) -> Tensor:
    return (rows + size - 1) // size


def steps_in(rows: Tensor, size: int, epoch: Tensor) -> Tensor:
    return rows // epoch * _batches(epoch, size) + _batches(rows % epoch, size)


def rows_before(step: Tensor, size: int, epoch: Tensor) -> Tensor:
    """The rows that the steps before this one take. Steps count from 0."""
    return step // _batches(epoch, size) * epoch + step % _batches(epoch, size) * size
