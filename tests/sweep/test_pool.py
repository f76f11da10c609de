import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedopt.engines.settings import ExecutionSettings
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.local import LocalWorker, _only
from fedopt.sweep.pool import Pool, WorkerLost
from fedopt.sweep.slurm_options import Slurm
from fedopt.sweep.slurm_shard import on_gpus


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


@pytest.mark.parametrize(("device", "processes"), [("cpu:0", 1), ("gpu:0", 2)])
def test_a_gpus_worker_is_replaced_after_a_failure(device, processes):
    worker, ids = LocalWorker({"devices": device}, {}), set()
    for _ in range(2):
        assert worker.run(RunRequest("a", {"total_rounds": -1}, {}, None, {})).status == "failed"
        ids.add(worker._process.pid)
    worker.stop()
    worker.join()
    assert len(ids) == processes


def test_workers_that_share_a_gpu_each_get_a_core():
    options = Slurm(gpus=2, workers_per_gpu=3)
    assert options.sbatch_options()["cpus-per-task"] == "6"
    settings = on_gpus(ExecutionSettings(), options.gpu_count, options.workers_per_gpu)
    assert (settings.devices, settings.workers) == ("gpu:0,gpu:1", 6)
