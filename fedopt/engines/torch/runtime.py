"""PyTorch's threads and devices."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Tensor, Tree
from fedopt.engines import devices
from fedopt.engines.runtime import keep_freed_memory
from fedopt.rounds.rows import ALIGNMENT
from fedopt.xp import torch as xp_torch
from fedopt.xp.dispatch import for_accelerator, setting
from fedopt.xp.torch import device_named, torch
from fedopt.xp.torch.flat import to_host as to_host


def version() -> str:
    return str(torch.__version__)


def count_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def configure(uses_gpus: bool = True) -> list[str]:
    keep_freed_memory()
    gpus = count_gpus() if uses_gpus else 0
    return ["cpu:0", *(f"gpu:{index}" for index in range(gpus))]


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Gives each op of the calling thread one core, so that sums always round alike."""
    earlier = torch.get_num_threads()
    if earlier == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)


class _FullPrecision:
    """By default cuDNN rounds to TensorFloat-32, and a script may have allowed it for matmuls.

    The settings hold for all threads, so they are the user's again once the last one has left.
    """

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
        ops = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul)
        self._ours: list[tuple[object, str, object]] = [
            (op, "fp32_precision", "ieee") for op in ops
        ]
        self._ours.append((cudnn, "deterministic", True))

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._theirs = [(op, name, getattr(op, name)) for op, name, _ in self._ours]
                self._set(self._ours)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._set(self._theirs)

    @staticmethod
    def _set(settings: Sequence[tuple[object, str, object]]) -> None:
        for setting_ in settings:
            setattr(*setting_)


_full_precision = _FullPrecision()


@contextlib.contextmanager
def on(device: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(xp.using("torch", device))
        stack.enter_context(setting(for_accelerator, devices.is_accelerator(device)))
        stack.enter_context(one_thread())
        stack.enter_context(_full_precision)
        stack.enter_context(torch.no_grad())
        if device_named(device).type == "cuda":
            stack.enter_context(torch.cuda.device(device_named(device)))
        yield


def _placed(leaf: Tensor) -> Tensor:
    target = xp_torch.device()
    if isinstance(leaf, torch.Tensor):
        return leaf.to(target)
    tensor = xp.asarray(np.asarray(leaf))
    # A matmul's rounding can depend on where its operands start.
    if target.type == "cpu" and (tensor.data_ptr() % ALIGNMENT or not tensor.is_contiguous()):
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


def placed(tree: Tree) -> Tree:
    return trees.map_leaves(_placed, tree)


def memory_of(gpu: str) -> int:
    return torch.cuda.get_device_properties(device_named(gpu)).total_memory
