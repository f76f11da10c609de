"""A warm worker's process. It reads jobs from stdin and answers on stdout, a line for each."""

import functools
import logging
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Hashable
from typing import IO

from fedopt.data.clients import FederatedData
from fedopt.engines import runtime
from fedopt.errors import FedoptError
from fedopt.experiment.build import assembly
from fedopt.experiment.loop import execute
from fedopt.flags.config import Config
from fedopt.sweep import jobs
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.points import data_key, edited_flags
from fedopt.sweep.pool import next_from


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class RequestRunner:
    """Keeps the latest data. The engine keeps the traced graphs by itself."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, FederatedData] = {}

    def _data(self, config: Config) -> FederatedData:
        if (key := data_key(config)) not in self._kept:
            self._kept.clear()
            self._kept[key] = assembly.load_data(config)
        return self._kept[key]

    def run(self, job: RunRequest) -> RunEnding:
        log, warnings = logging.getLogger("fedopt"), _Warnings()
        log.addHandler(warnings)
        outcome = functools.partial(RunEnding, job.name, warnings=warnings.messages)
        try:
            config = Config.from_flags(job.flags)
            if flags := edited_flags(job.code, config.code):
                return outcome("failed", f"the code of {flags} was edited after the sweep began")
            data = self._data(config)
            result = execute(config, data=data, stop_after=job.stop_after, labels=job.labels)
            return outcome(result.status, result.reason)
        except FedoptError as error:
            return outcome("failed", str(error))
        except Exception as error:
            return outcome("failed", f"{type(error).__name__}: {error}", traceback.format_exc())
        finally:
            log.removeHandler(warnings)


def _take_streams() -> tuple[IO[str], IO[str]]:
    """Stdin and stdout, out of the reach of whatever a plug-in reads or prints."""
    requests, replies = (os.fdopen(os.dup(fd), mode) for fd, mode in ((0, "r"), (1, "w")))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(requests: IO[str], lines: queue.SimpleQueue[str]) -> None:
    for line in requests:
        lines.put(line)
    # The pipe closes when the sweep is gone, however it ended.
    os._exit(1)


def main() -> None:
    runtime.claim_process()
    if hasattr(signal, "SIGUSR2"):
        # Slurm's warning of a requeue is for the job's own process, which then stops this one.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    requests, replies = _take_streams()
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, lines), daemon=True).start()
    runner = RequestRunner()
    try:
        while True:
            outcome = runner.run(jobs.job_from(next_from(lines)))
            sys.stdout.flush()
            replies.write(jobs.to_line(outcome))
            replies.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        # The run is saved. A normal exit would wait for the threads that are still training.
        os._exit(1)
