import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.local import LocalWorker, _only
from fedopt.sweep.pool import Pool, WorkerLost


class Mortal:
    """Dies of a job as often as `deaths` says."""

    def __init__(self, deaths, starts=True):
        self.deaths, self.starts, self.stopped = deaths, starts, threading.Event()

    def wait_until_ready(self):
        if not self.starts:
            self.stopped.wait()

    def run(self, job):
        self.deaths[job.name] -= 1
        if self.deaths[job.name] >= 0:
            raise WorkerLost("killed")
        return RunEnding(job.name, "done")

    def stop(self):
        self.stopped.set()

    def join(self):
        assert self.stopped.is_set()


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 4), st.integers(0, 2))
def test_each_job_ends_once_whoever_dies_or_never_starts(counts, working, absent):
    deaths = {str(index): count for index, count in enumerate(counts)}
    expected = [(name, "done" if count < 2 else "failed") for name, count in deaths.items()]
    workers = [Mortal(deaths, starts=index >= absent) for index in range(absent + working)]
    with contextlib.closing(Pool(workers)) as pool:
        outcomes = list(pool.run([RunRequest(name, {}, {}, None, {}) for name in deaths]))
    assert sorted(outcome[:2] for outcome in outcomes) == sorted(expected)


def test_a_real_worker_that_dies_twice_fails_its_run_and_takes_the_next(tmp_path):
    (tmp_path / "fatal.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    jobs = [
        RunRequest("a", {"plugin": "fatal.py"}, {}, None, {}),
        RunRequest("b", {"seed": -1}, {}, None, {}),
    ]
    with contextlib.closing(Pool([LocalWorker({}, {})])) as pool:
        first, second = pool.run(jobs)
    assert first == RunEnding("a", "failed", "its worker died twice: killed by SIGKILL")
    assert second.reason.startswith("--seed must be")


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("4,6", "6")])
def test_a_worker_sees_only_its_own_gpu(monkeypatch, visible, own):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert _only("gpu:1") == ({"devices": "gpu:0"}, {"CUDA_VISIBLE_DEVICES": own})
