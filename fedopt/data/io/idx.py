"""MNIST's IDX files: for each split, one of images and one of labels."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedopt.data.clients import ClientData, InMemoryClients
from fedopt.data.io.archives import decompressed
from fedopt.data.io.kinds import damaged, head_of
from fedopt.data.io.splits import POOL
from fedopt.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_array(path: Path) -> np.ndarray:
    plain = decompressed(path)
    head = head_of(plain)
    dtype, start = np.dtype(_TYPES[head[2]]), 4 + 4 * head[3]
    if len(head) < start:
        raise damaged(path, "it ends inside its header")
    shape = struct.unpack(f">{head[3]}I", head[4:start])
    expected, found = start + math.prod(shape) * dtype.itemsize, plain.stat().st_size
    if expected != found:
        raise damaged(path, f"it has {found:,} bytes, and its header promises {expected:,}")
    if not math.prod(shape):
        raise InputError(f"{path} holds no examples.")
    values = np.asarray(np.memmap(plain, dtype, "r", start, shape))
    return values.astype(dtype.newbyteorder("="), copy=False)


def read(paths: Sequence[Path]) -> ClientData:
    """One split, as a pool of `x` and `y`."""
    arrays = {path: read_array(path) for path in paths}
    labels = [path for path in paths if arrays[path].ndim == 1]
    images = [path for path in paths if arrays[path].ndim > 1]
    if len(labels) != 1 or len(images) != 1:
        raise InputError(
            "A split in IDX is one file of images and one of labels, not "
            f"{', '.join(map(str, paths))}. Name a folder that holds one such pair for each split."
        )
    x, y = arrays[images[0]], arrays[labels[0]]
    if len(x) != len(y):
        raise InputError(f"{images[0]} has {len(x):,} images, but {labels[0]} {len(y):,} labels.")
    return InMemoryClients({POOL: {"x": x, "y": y}})
