"""Loads batches of a user's `Dataset`s, ahead of their use, in processes of their own.

Augmentation draws from the global generators, which all threads share. In another process it can
be seeded for each batch, and does not hold up the threads that train.
"""

import collections
import contextlib
import copyreg
import io
import multiprocessing
import os
import pickle
import signal
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import numpy as np

from fedopt.data.torch_data import TorchData
from fedopt.engines.torch.draws import seeded_draws
from fedopt.errors import FedoptError, InputError, cause_of
from fedopt.xp.torch import torch

Request = tuple[np.ndarray, int]
"""The numbers of a batch's items, and the seed of its draws."""

_BYTES_IN_A_MESSAGE = 2**20
_MOST_BATCHES_IN_A_MESSAGE = 8
_MESSAGES_AHEAD = 2
_LABELS_IN_A_MESSAGE = 512

_ours: TorchData
"""In a loader process."""


def _item(data: TorchData, number: int) -> Any:
    place = int(np.searchsorted(data.starts, number, "right")) - 1
    index = number - int(data.starts[place])
    try:
        return data.datasets[place][index]
    except Exception as error:
        kind, name = type(error).__name__, data.names[place]
        raise FedoptError(f"Item {index} of {name} raises {kind}: {cause_of(error)}") from error


def batch_of(data: TorchData, numbers: np.ndarray, seed: int) -> Any:
    with seeded_draws(seed):
        items = [_item(data, number) for number in numbers.tolist()]
        try:
            return (data.collate_fn or torch.utils.data.default_collate)(items)
        except Exception as error:
            raise InputError(
                f"The items cannot be made a batch: {cause_of(error)}. If they differ in shape, "
                "give `from_torch` a `collate_fn`, or set --client_batch_size=1."
            ) from error


def items_of(data: TorchData, numbers: np.ndarray, seed: int) -> list[Any]:
    with seeded_draws(seed):
        return [_item(data, number) for number in numbers.tolist()]


def labels_of(data: TorchData, numbers: np.ndarray, seed: int) -> list[int | None]:
    """Each item's second part, or None if that is not one whole number."""
    labels: list[int | None] = []
    with seeded_draws(seed):
        for item in (_item(data, number) for number in numbers.tolist()):
            second: Any = item[1] if isinstance(item, tuple | list) and len(item) > 1 else None
            value = second.tolist() if hasattr(second, "tolist") else second
            labels.append(int(value) if isinstance(value, int) else None)
    return labels


def _start(data: TorchData) -> None:
    global _ours
    _ours = data
    torch.set_num_threads(1)
    # The run saves on these, and then ends its loaders.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _as_array(tensor: Any) -> Any:
    """PyTorch's own way is ten times as slow for a small batch."""
    with contextlib.suppress(TypeError, RuntimeError):
        return torch.from_numpy, (tensor.numpy(),)
    return tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _serve(function: Callable[..., Any], requests: Sequence[Request]) -> bytes:
    pickler = pickle.Pickler(message := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: _as_array}
    pickler.dump([function(_ours, *request) for request in requests])
    return message.getvalue()


def _end(pool: ProcessPoolExecutor) -> None:
    pool.shutdown(wait=False, cancel_futures=True)


class Items:
    """With no `processes`, items are loaded by the calling thread, which must be the only one."""

    def __init__(self, data: TorchData, processes: int) -> None:
        self.data, self._pool, self._processes = data, None, processes
        self._batches_in_a_message = 1
        if processes:
            # Forked, as a DataLoader's workers are, so that a dataset need not be picklable.
            way = "fork" if "fork" in multiprocessing.get_all_start_methods() else None
            context = multiprocessing.get_context(way)
            self._pool = ProcessPoolExecutor(processes, context, _start, (data,))
            weakref.finalize(self, _end, self._pool)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
                self._pool.submit(int).result()

    def batches(self, requests: Sequence[Request]) -> Iterator[Any]:
        return self._loaded(batch_of, requests, _MESSAGES_AHEAD)

    def each(self, numbers: np.ndarray) -> Iterator[Any]:
        """The items themselves."""
        requests = [(numbers[place : place + 1], 0) for place in range(len(numbers))]
        return (item for (item,) in self._loaded(items_of, requests, 2 * self._processes))

    def labels(self, numbers: np.ndarray) -> list[int | None]:
        starts = range(0, len(numbers), _LABELS_IN_A_MESSAGE)
        requests = [(numbers[start : start + _LABELS_IN_A_MESSAGE], 0) for start in starts]
        parts = self._loaded(labels_of, requests, 2 * self._processes)
        return [label for part in parts for label in part]

    def _loaded(
        self, function: Callable[..., Any], requests: Sequence[Request], ahead: int
    ) -> Iterator[Any]:
        if self._pool is None:
            yield from (function(self.data, *request) for request in requests)
            return
        pending: collections.deque[Future[bytes]] = collections.deque()
        ready: list[Any] = []
        asked = 0
        try:
            while asked < len(requests) or pending or ready:
                while asked < len(requests) and len(pending) < ahead:
                    # The first is asked for alone, so that training can begin soon.
                    size = self._batches_in_a_message if asked and function is batch_of else 1
                    some = requests[asked : asked + size]
                    pending.append(self._pool.submit(_serve, function, some))
                    asked += len(some)
                while ready:
                    yield ready.pop(0)
                if pending:
                    ready = self._unpacked(pending.popleft().result())
        except BrokenProcessPool as error:
            raise FedoptError(
                "A process that loads your Dataset has died, perhaps for lack of memory. "
                "--debug loads it in this one."
            ) from error
        finally:
            for future in pending:
                future.cancel()

    def _unpacked(self, message: bytes) -> list[Any]:
        batches = pickle.loads(message)  # noqa: S301 - it comes from our own child process.
        fitting = _BYTES_IN_A_MESSAGE * len(batches) // len(message)
        self._batches_in_a_message = min(max(fitting, 1), _MOST_BATCHES_IN_A_MESSAGE)
        return batches
