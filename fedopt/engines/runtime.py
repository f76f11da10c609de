"""Sets the process up so that results do not depend on the number of cores.

Each op gets one thread, and the cores are used by training several clients at once.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import platform
import sys
from collections.abc import Iterator
from typing import Protocol, cast

from fedopt import backend
from fedopt.backend import Backend, Tree
from fedopt.machine import available_cores

# A graph that runs in fixed order holds one of TensorFlow's threads for each level of nested
# conditionals and calls. Too small a pool would deadlock; idle threads cost nothing.
_POOL_THREADS_PER_CLIENT = 8
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.

_is_claimed = False


class Runtime(Protocol):
    """The file `runtime.py` in each framework's folder."""

    def version(self) -> str: ...

    def count_gpus(self) -> int: ...

    def configure(self, uses_gpus: bool = True) -> list[str]:
        """Sets the framework up, and names its devices. Without `uses_gpus`, none is touched."""

    def on(self, device: str) -> contextlib.AbstractContextManager[None]:
        """Makes this thread compute on that device."""

    def placed(self, tree: Tree) -> Tree:
        """Arrays or tensors, as tensors on this thread's device."""

    def to_host(self, tree: Tree) -> Tree:
        """Tensors as NumPy arrays."""

    def memory_of(self, gpu: str) -> int | None:
        """In bytes, if that can be told."""


def of(framework: Backend) -> Runtime:
    """This imports the framework."""
    backend.require(framework)
    return cast(Runtime, importlib.import_module(f"fedopt.engines.{framework}.runtime"))


def most_threads() -> int:
    """How many clients may be trained at once."""
    return available_cores() + 6


def thread_variables() -> dict[str, str]:
    pool = _POOL_THREADS_PER_CLIENT * most_threads()
    return {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": str(pool)}


def claim_process() -> None:
    """For a process of our own: makes the set-up hold even if a plug-in uses TensorFlow first."""
    global _is_claimed
    _is_claimed = True
    if "tensorflow" not in sys.modules:
        os.environ.update(thread_variables())


@functools.cache
def keep_freed_memory() -> None:
    """By default glibc returns each step's buffers to the system, and the next faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_TOP_PAD, 64 * 2**20)


def return_freed_memory() -> None:
    """Each thread has a heap of its own, in which a large model soon leaves large gaps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def configure(uses_gpus: bool = True) -> None:
    """Sets TensorFlow up, which is possible only before its first op."""
    of("tensorflow").configure(uses_gpus)


@contextlib.contextmanager
def ready_for_tensorflow(uses_gpus: bool) -> Iterator[None]:
    """For code that may or may not use TensorFlow."""
    if sys.modules.get("tensorflow") is not None:
        configure(uses_gpus)
        yield
        return
    # CUDA reads this once, so in a notebook the GPUs would be gone for good, for PyTorch too.
    hides_gpus = _is_claimed and not uses_gpus
    gpus = {"CUDA_VISIBLE_DEVICES": ""} if hides_gpus else {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    with environment(thread_variables() | gpus):
        yield
        if sys.modules.get("tensorflow") is not None:
            configure(uses_gpus)


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)
