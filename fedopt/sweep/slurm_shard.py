"""What one Slurm job does: its share of a sweep, on warm workers inside its allotment."""

import contextlib
import dataclasses
import json
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import InputError, Interrupted, StorageError
from fedopt.records import atomic
from fedopt.signals import Signals
from fedopt.sweep import jobs, local
from fedopt.sweep.jobs import RunEnding, RunRequest

_CANCELLED = "cancelled"
_SECONDS_FOR_SLURM_TO_ACT = 600
_SECONDS_BETWEEN_TRIES = (1, 2, 4, 8, 15, 30)

Value = TypeVar("Value")


def on_gpus(settings: ExecutionSettings, count: int, each: int = 1) -> ExecutionSettings:
    """Workers on each of a job's GPUs. They are named outright, so that none goes unused."""
    if not count or settings.devices is not None:
        return settings
    devices = ",".join(f"gpu:{index}" for index in range(count))
    return dataclasses.replace(settings, devices=devices, workers=count * each)


def _retrying(action: Callable[..., Value], *arguments: Any) -> Value:
    """A shared disk may show a file late, or fail for a moment."""
    for seconds in _SECONDS_BETWEEN_TRIES:
        with contextlib.suppress(OSError, StorageError):
            return action(*arguments)
        time.sleep(seconds)
    return action(*arguments)


@dataclass(frozen=True)
class Shard:
    """Holds only a path. The jobs and their outcomes are in JSON files there."""

    path: Path

    @classmethod
    def write(
        cls, batch: Path, index: int, share: Sequence[RunRequest], settings: ExecutionSettings
    ) -> "Shard":
        with atomic.storing(batch):
            batch.mkdir(parents=True, exist_ok=True)
        content = {"settings": dataclasses.asdict(settings), "jobs": share}
        atomic.write_text(path := batch / f"share_{index}.json", json.dumps(content))
        return cls(path)

    @staticmethod
    def cancel(batch: Path) -> None:
        (batch / _CANCELLED).touch()

    @property
    def _journal(self) -> Path:
        return self.path.with_suffix(".outcomes")

    def outcomes(self) -> list[RunEnding]:
        try:
            lines = self._journal.read_text().splitlines()
        except FileNotFoundError:
            return []
        return [jobs.outcome_from(line) for line in lines]

    def __call__(self) -> None:
        import submitit

        warnings: list[int] = []

        def stop_working(number: int, _frame: object) -> None:
            warnings.append(number)
            signal.raise_signal(signal.SIGTERM)

        # On Slurm's warning, submitit would requeue and exit at once. First, all must be saved.
        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue: Any = signal.signal(warning, stop_working)
        while not warnings:
            try:
                with Signals():
                    return self._work()
            except Interrupted as error:
                if error.signal_name != "SIGTERM" or self._wait_for_cancellation(warnings):
                    return
        requeue(warning, None)

    def _work(self) -> None:
        content = json.loads(_retrying(self.path.read_text))
        ended = _retrying(self.outcomes)
        names = {outcome.name for outcome in ended}
        share = (RunRequest(*fields) for fields in content["jobs"])
        todo = [job for job in share if job.name not in names]
        if not todo:
            return
        # Slurm may grant GPUs that the sweep did not know of.
        granted = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
        settings = on_gpus(ExecutionSettings(**content["settings"]), granted)
        with contextlib.ExitStack() as stack:
            try:
                pool = stack.enter_context(local.executor(settings, len(todo)))
            except InputError as error:
                reason = f"its Slurm job on {socket.gethostname()} cannot use its devices: {error}"
                outcomes: Iterable[RunEnding] = [
                    RunEnding(job.name, "failed", reason) for job in todo
                ]
            else:
                outcomes = pool.run(todo)
            for outcome in outcomes:
                ended.append(outcome)
                _retrying(atomic.write_text, self._journal, "".join(map(jobs.to_line, ended)))
                print(outcome.name, outcome.status, outcome.reason, outcome.details, flush=True)

    def _wait_for_cancellation(self, warnings: list[int]) -> bool:
        """After SIGTERM, all is saved. A job that exited now would count as finished.

        So it waits for Slurm to warn or kill it, and goes on if neither happens.
        """
        deadline = time.monotonic() + _SECONDS_FOR_SLURM_TO_ACT
        # Unlike `Path.exists`, this raises nothing for a stale handle.
        while not os.path.lexists(self.path.with_name(_CANCELLED)):
            if warnings or time.monotonic() > deadline:
                return False
            time.sleep(0.5)
        return True

    def checkpoint(self) -> Any:
        """What submitit requeues."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)
