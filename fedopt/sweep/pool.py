"""Deals jobs to warm workers, wherever they are, and outlasts their deaths."""

import collections
import contextlib
import queue
import threading
from collections.abc import Generator, Sequence
from typing import Protocol, TypeVar

from fedopt.sweep.jobs import RunEnding, RunRequest

Item = TypeVar("Item")
_Endings = queue.SimpleQueue[RunEnding | BaseException]


def next_from(items: queue.SimpleQueue[Item]) -> Item:
    """Waits in short spells, as a signal that lands on another thread wakes nobody."""
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=0.2)


class WorkerLost(Exception):
    """The worker died during a job. The message says how."""


class Worker(Protocol):
    def wait_until_ready(self) -> None: ...

    def run(self, job: RunRequest) -> RunEnding:
        """After raising `WorkerLost`, it starts afresh for the next job."""

    def stop(self) -> None:
        """Has the current run saved, and takes no more. Called from another thread; never waits."""

    def join(self) -> None:
        """Waits until a stopped worker is gone."""


class _Shares:
    """Each worker has a stretch of neighbouring jobs, which share data and graphs."""

    def __init__(self, jobs: Sequence[RunRequest], workers: int) -> None:
        self._shares: list[collections.deque[RunRequest]] = [
            collections.deque() for _ in range(workers)
        ]
        for index, job in enumerate(jobs):
            self._shares[index * workers // len(jobs)].append(job)
        self._retried: set[str] = set()
        self._changed = threading.Condition()
        self._is_over = False

    def take(self, worker: int) -> RunRequest | None:
        """Waits while others hold the last jobs, as one may come back."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or any(self._shares))
            if self._is_over:
                return None
            own = self._shares[worker]
            return own.popleft() if own else max(self._shares, key=len).pop()

    def retry(self, worker: int, job: RunRequest) -> bool:
        """Takes a job back, but only once."""
        with self._changed:
            if job.name in self._retried:
                return False
            self._retried.add(job.name)
            self._shares[worker].appendleft(job)
            self._changed.notify_all()
            return True

    def end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()


class Pool:
    """Close it to save the runs under way and end the workers."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._shares = _Shares([], len(workers))

    def run(self, jobs: Sequence[RunRequest]) -> Generator[RunEnding, None, None]:
        shares = self._shares = _Shares(jobs, len(self._workers))
        ended: _Endings = queue.SimpleQueue()
        for index, worker in enumerate(self._workers):
            arguments = (worker, index, shares, ended)
            threading.Thread(target=_serve, args=arguments, daemon=True).start()
        for _ in jobs:
            if isinstance(outcome := next_from(ended), BaseException):
                raise outcome
            yield outcome
        shares.end()

    def close(self) -> None:
        self._shares.end()
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join()


def _serve(worker: Worker, index: int, shares: _Shares, ended: _Endings) -> None:
    try:
        while True:
            # On a full cluster a worker may never start, so it holds no job until it has.
            worker.wait_until_ready()
            if (job := shares.take(index)) is None:
                return
            try:
                ended.put(worker.run(job))
            except WorkerLost as loss:
                if not shares.retry(index, job):
                    ended.put(RunEnding(job.name, "failed", f"its worker died twice: {loss}"))
    except BaseException as error:
        ended.put(error)
