"""Rows of examples, which are an array or a dict of arrays, joined with a single copy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt import nest
from fedopt.backend import Tensor, Tree

ALIGNMENT = 64
"""In bytes. Both frameworks use memory that is aligned so as it lies."""


@dataclass(frozen=True)
class Picked:
    """The rows `pool[order]`, not yet copied."""

    pool: np.ndarray
    order: np.ndarray

    def __len__(self) -> int:
        return len(self.order)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.pool[self.order], dtype)


def _copy(part: np.ndarray | Picked, place: np.ndarray) -> None:
    if isinstance(part, Picked) and part.pool.flags.c_contiguous and part.pool.dtype == place.dtype:
        # In its default mode, `take` goes through a buffer of its own.
        part.pool.take(part.order, 0, place, mode="clip")
    else:
        # Unlike an assignment, this refuses rows of another shape.
        np.concatenate([np.asarray(part)], out=place)


def _joined(*parts: np.ndarray | Picked) -> np.ndarray:
    arrays = [part.pool if isinstance(part, Picked) else part for part in parts]
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind not in "biuf":
        return np.concatenate([np.asarray(part) for part in parts])
    shape = (sum(map(len, parts)), *arrays[0].shape[1:])
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    rows = free = buffer[start : start + size].view(dtype).reshape(shape)
    for part in parts:
        _copy(part, free[: len(part)])
        free = free[len(part) :]
    return rows


def joined(parts: Sequence[Tree]) -> Tree:
    """The rows end to end, in aligned memory."""
    return nest.map_leaves(_joined, *parts)


def row_of(rows: Tree, index: Any) -> Tree:
    """Every leaf at one index of its first axis; or at a slice, or an array of indices."""
    return nest.map_leaves(lambda part: part[index], rows)


def sliced(rows: Tree, start: int | None, stop: int | None) -> Tree:
    return row_of(rows, slice(start, stop))


def first_rows(rows: Tree, count: int) -> Tree:
    """Just so many, by going through them again if there are fewer."""
    return row_of(rows, np.arange(count) % len(nest.leaves(rows)[-1]))


def size_of(rows: Tree) -> int:
    """In bytes."""
    return sum(part.nbytes for part in nest.leaves(rows))


def _batches(rows: Tensor, size: int) -> Tensor:
    return (rows + size - 1) // size


def steps_in(rows: Tensor, size: int, epoch: Tensor) -> Tensor:
    return rows // epoch * _batches(epoch, size) + _batches(rows % epoch, size)


def rows_before(step: Tensor, size: int, epoch: Tensor) -> Tensor:
    """The rows that the steps before this one take. Steps count from 0."""
    return step // _batches(epoch, size) * epoch + step % _batches(epoch, size) * size
