"""fedopt's optimizers, schedules, models and data, for programs written in TensorFlow Federated."""

import contextlib
from collections.abc import Iterator

from fedopt.engines.settings import ExecutionSettings
from fedopt.engines.tff import library
from fedopt.engines.tff.worker import TffWorker
from fedopt.interop.tff.data import client_data, from_client_data
from fedopt.interop.tff.model import functional_model, weight_names
from fedopt.interop.tff.optimizers import optimizer, schedule

__all__ = [
    "client_data",
    "from_client_data",
    "functional_model",
    "optimizer",
    "runtime",
    "schedule",
    "weight_names",
]


@contextlib.contextmanager
def runtime(threads: int | None = None) -> Iterator[None]:
    """Runs the block's TFF computations in a worker that opens no port and ends with the block."""
    library.load()
    worker = TffWorker(ExecutionSettings(threads=threads).thread_count)
    with contextlib.closing(worker), worker.in_use():
        yield
