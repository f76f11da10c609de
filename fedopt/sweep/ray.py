"""Workers on a Ray cluster.

Each actor has a local worker as its child, so that a run is saved, or crashes, as it does here.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedopt.engines.ray import cluster as ray_cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FedoptError, InputError
from fedopt.sweep import jobs
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.launching import SECONDS_TO_SAVE
from fedopt.sweep.local import LocalWorker
from fedopt.sweep.pool import Pool, WorkerLost

_MOST_FAILED_STARTS = 3


class _Host:
    """Runs in a Ray actor."""

    def __init__(self, allotment: ray_cluster.Allotment, folder: str) -> None:
        self._worker = LocalWorker(
            {"threads": allotment.cpus, "devices": allotment.device},
            {} if allotment.gpus else {"CUDA_VISIBLE_DEVICES": ""},
            folder if Path(folder).is_dir() else None,
        )

    def sees(self, path: str) -> bool:
        return Path(path).exists()

    def run(self, line: str) -> tuple[str, str]:
        """The outcome, or else how the worker died."""
        try:
            return jobs.to_line(self._worker.run(jobs.job_from(line))), ""
        except WorkerLost as loss:
            return "", str(loss)

    def close(self) -> None:
        self._worker.stop()
        self._worker.join()


class _RayWorker:
    def __init__(self, allotment: ray_cluster.Allotment, shared: Path) -> None:
        self._allotment, self._shared = allotment, shared
        self._actor: Any = None
        self._closing: Any = None
        self._is_ready = False
        self._lock = threading.Lock()
        self._is_stopped = threading.Event()

    def _start(self) -> None:
        with self._lock:
            if self._actor is None and not self._is_stopped.is_set():
                # The second thread lets `close` through while a run goes on.
                self._actor = ray_cluster.start_actor(
                    _Host, self._allotment, self._allotment, str(Path.cwd()), max_concurrency=2
                )

    def _call(self, method: str, argument: str) -> Any:
        """Never blocks for long inside Ray, which must have no caller left when it shuts down."""
        import ray

        call = None
        while True:
            with self._lock:
                if self._is_stopped.is_set():
                    raise WorkerLost("it was stopped")
                call = call or getattr(self._actor, method).remote(argument)
                try:
                    return ray.get(call, timeout=0.2)
                except ray.exceptions.GetTimeoutError:
                    continue
                except ray.exceptions.RayError as error:
                    ray.kill(self._actor)
                    self._actor, self._is_ready = None, False
                    raise WorkerLost(str(error).strip()) from error

    def wait_until_ready(self) -> None:
        failures = 0
        while not self._is_ready:
            self._start()
            try:
                if not self._call("sees", str(self._shared)):
                    raise InputError(
                        f"A Ray node cannot see {self._shared}. "
                        "Put --root_output_dir on a file system that all nodes share."
                    )
                self._is_ready = True
            except WorkerLost as loss:
                failures += 1
                if failures == _MOST_FAILED_STARTS:
                    raise FedoptError(f"Ray cannot start a worker: {loss}") from loss

    def run(self, job: RunRequest) -> RunEnding:
        line, loss = self._call("run", jobs.to_line(job))
        if not line:
            raise WorkerLost(loss)
        return jobs.outcome_from(line)

    def stop(self) -> None:
        self._is_stopped.set()
        if self._is_ready and (actor := self._actor) is not None:
            self._closing = actor.close.remote()

    def join(self) -> None:
        import ray

        with self._lock:
            if self._closing is not None:
                ray.wait([self._closing], timeout=SECONDS_TO_SAVE)
            if self._actor is not None:
                ray.kill(self._actor)


@contextlib.contextmanager
def executor(settings: ExecutionSettings, runs: int, shared: Path) -> Iterator[Pool]:
    """`shared` is a folder under the output root, which every node must see."""
    with ray_cluster.connected(settings, settings.threads or 1) as allotment:
        workers = [_RayWorker(allotment, shared) for _ in range(min(allotment.workers, runs))]
        with contextlib.closing(Pool(workers)) as pool:
            yield pool
