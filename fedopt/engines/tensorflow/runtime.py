"""TensorFlow's threads and devices."""

import contextlib
import functools
import os
from collections.abc import Iterator

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Tensor, Tree
from fedopt.engines import devices
from fedopt.engines.runtime import keep_freed_memory, thread_variables
from fedopt.rounds.rows import ALIGNMENT
from fedopt.xp.tensorflow import tf

_SMALLEST_SHARED_BYTES = 2**16


def version() -> str:
    return tf.__version__


def count_gpus() -> int:
    return len(tf.config.list_physical_devices("GPU"))


@functools.cache
def has_our_threads() -> bool:
    """Asks for them. TensorFlow refuses once it is in use."""
    threading, wanted = tf.config.threading, thread_variables()
    per_op, pool = map(int, wanted.values())
    try:
        threading.set_intra_op_parallelism_threads(per_op)
        threading.set_inter_op_parallelism_threads(pool)
    except RuntimeError:
        is_overridden = threading.get_inter_op_parallelism_threads() != 0
        return not is_overridden and all(os.environ.get(name) == wanted[name] for name in wanted)
    return True


def configure(uses_gpus: bool = True) -> list[str]:
    keep_freed_memory()
    has_our_threads()
    # TensorFlow refuses these once it is in use, or if the user has given a GPU a limit.
    with contextlib.suppress(RuntimeError, ValueError):
        if not uses_gpus:
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return [
        device.name.removeprefix("/device:").lower()
        for kind in ("CPU", "GPU")
        for device in tf.config.list_logical_devices(kind)
    ]


@contextlib.contextmanager
def on(device: str) -> Iterator[None]:
    with xp.using("tensorflow", device), tf.device(device):
        yield


def placed(tree: Tree) -> Tree:
    return trees.map_leaves(tf.identity, tree)


def without_copy(rows: np.ndarray) -> Tensor:
    """A large array of `rounds.rows.joined`, as a tensor on the same memory."""
    is_worthwhile = rows.dtype == np.float32 and rows.nbytes >= _SMALLEST_SHARED_BYTES
    if is_worthwhile and rows.ctypes.data % ALIGNMENT == 0:
        return tf.experimental.dlpack.from_dlpack(rows.__dlpack__())
    return rows


def memory_of(gpu: str) -> int | None:
    return devices.least_gpu_memory()


def to_host(tree: Tree) -> Tree:
    with xp.using("tensorflow"):
        return trees.map_leaves(xp.to_numpy, tree)
