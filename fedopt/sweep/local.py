"""Workers on this machine: one for each core, or for each GPU."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fedopt import backend
from fedopt.backend import Backend
from fedopt.engines import devices
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FlagError
from fedopt.machine import available_cores
from fedopt.sweep import jobs
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.launching import ending_of, wait_or_kill
from fedopt.sweep.pool import Pool, WorkerLost

Backends = Callable[[], set[Backend]]
"""Gives the frameworks of the runs. That may load a user's model, so only GPUs call for it."""

# A terminal sends Ctrl-C to the workers too. While they import, it is left to the sweep.
_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from fedopt.sweep.worker import main; main()"
)


class LocalWorker:
    """A child process, started on demand. `flags` are added to each job's."""

    def __init__(
        self, flags: Mapping[str, Any], variables: Mapping[str, str], folder: str | None = None
    ) -> None:
        self._flags, self._folder = flags, folder
        self._environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def wait_until_ready(self) -> None:
        pass

    def _started(self) -> subprocess.Popen[str]:
        with self._lock:
            if self._is_stopped:
                raise WorkerLost("it was stopped")
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=self._environment,
                    cwd=self._folder,
                )
            return self._process

    def run(self, job: RunRequest) -> RunEnding:
        process = self._started()
        assert process.stdin is not None and process.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(jobs.to_line(job._replace(flags=job.flags | dict(self._flags))))
            process.stdin.flush()
            if (reply := process.stdout.readline()).endswith("\n"):
                ending = jobs.outcome_from(reply)
                if ending.status == "failed" and str(self._flags.get("devices")).startswith("gpu"):
                    # After a CUDA error, every later call in that process would fail too.
                    process.terminate()
                    wait_or_kill(process)
                return ending
        wait_or_kill(process)
        raise WorkerLost(ending_of(process.returncode))

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._process is not None:
                self._process.terminate()

    def join(self) -> None:
        if self._process is not None:
            wait_or_kill(self._process)


def _usable_gpus(backends: Backends | None) -> list[str]:
    if not devices.has_gpus():
        return []
    if backends is None:
        return max((devices.gpu_names(name) for name in backend.NAMES), key=len)
    return min((devices.gpu_names(name) for name in backends()), key=len)


def chosen_devices(settings: ExecutionSettings, backends: Backends | None = None) -> list[str]:
    """Those to deal out to the workers; none if there is no choice to make."""
    if settings.devices is None:
        return _usable_gpus(backends) if settings.engine == "native" else []
    chosen = devices.parse(settings.devices)
    for name in filter(devices.is_accelerator, chosen):
        if name not in (found := _usable_gpus(backends)):
            raise FlagError(
                "devices", f"names {name}, but there is only {', '.join(['cpu:0', *found])}."
            )
    return chosen


def _only(device: str) -> tuple[dict[str, str], dict[str, str]]:
    """The flags and variables under which a worker uses one device, and sees no other GPU."""
    kind, _, number = device.partition(":")
    if kind != "gpu":
        return {"devices": "cpu:0"}, {"CUDA_VISIBLE_DEVICES": ""}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    own = visible.split(",")[int(number)] if visible else number
    return {"devices": "gpu:0"}, {"CUDA_VISIBLE_DEVICES": own}


@contextlib.contextmanager
def executor(
    settings: ExecutionSettings, runs: int, backends: Backends | None = None
) -> Iterator[Pool]:
    chosen = chosen_devices(settings, backends)
    cores = available_cores()
    on_gpus = any(map(devices.is_accelerator, chosen))
    fitting = len(chosen) if on_gpus else max(cores // (settings.threads or 1), 1)
    count = min(settings.workers or fitting, runs)
    # On a GPU, the engine knows best.
    threads = {"threads": settings.threads or (None if on_gpus else max(cores // count, 1))}
    places = itertools.cycle([_only(device) for device in chosen] or [({}, {})])
    workers = [
        LocalWorker({**flags, **threads}, variables)
        for flags, variables in itertools.islice(places, count)
    ]
    with contextlib.closing(Pool(workers)) as pool:
        yield pool
