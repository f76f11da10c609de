"""The worker opens no port, and ends with the run however that ends."""

import os
import signal
import stat
import time
from pathlib import Path

import psutil
import pytest

from fedopt.engines.tff import library
from fedopt.engines.tff.worker import TffWorker
from fedopt.errors import FedoptError, Interrupted
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.result import Result
from tests.support import finish, start, toy_task

pytestmark = pytest.mark.usefixtures("tff")


def workers_of(pid):
    binary = [str(library.worker_binary())]
    children = psutil.Process(pid).children()
    return [c for c in children if c.status() != "zombie" and c.cmdline()[:1] == binary]


def has_ended(process):
    try:
        return process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


class AfterRoundOne(Observer):
    def __init__(self, action):
        self.action = action

    def finished_round(self, row):
        if row["round_num"] == 1:
            [self.worker] = workers_of(os.getpid())
            self.folder = Path(self.worker.cwd())
            self.action(self.worker)

    def run(self):
        task = toy_task({"A": ([[1]], [1])})
        flags = {"task": task, "engine": "tff", "total_rounds": 2, "experiment_name": "run"}
        return execute(Config.from_flags(flags), self)


def test_the_worker_listens_only_on_a_socket_in_a_private_folder():
    def look(worker):
        assert worker.net_connections("inet") == []
        assert worker.net_connections("unix")
        assert stat.S_IMODE(Path(worker.cwd()).stat().st_mode) == 0o700

    observer = AfterRoundOne(look)
    assert observer.run().status == "done"
    assert not observer.worker.is_running()
    assert not observer.folder.exists()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda _: signal.raise_signal(signal.SIGTERM), Interrupted, "15"),
        (lambda _: signal.raise_signal(signal.SIGINT), Interrupted, "2"),
        (lambda _: 1 / 0, ZeroDivisionError, "zero"),
        (lambda worker: worker.kill(), FedoptError, "worker process ended by SIGKILL"),
    ],
    ids=["SIGTERM", "SIGINT", "error", "lost worker"],
)
def test_a_run_that_is_cut_short_keeps_its_rounds_and_ends_the_worker(action, error, message):
    observer = AfterRoundOne(action)
    with pytest.raises(error, match=message):
        observer.run()
    assert not observer.worker.is_running()
    assert not observer.folder.exists()
    assert Result("runs/results/run").params["w"] == pytest.approx([0.2])


def test_a_binary_that_cannot_be_kept_off_the_network_is_not_run(monkeypatch, tmp_path):
    (tmp_path / "other").write_text("another build")
    monkeypatch.setattr(library, "worker_binary", lambda: tmp_path / "other")
    with pytest.raises(FedoptError, match="not the build"):
        TffWorker(1)


def test_a_piped_run_ends_by_itself_and_leaves_no_process():
    run = start("run", "--engine=tff", "--total_rounds=5")
    [worker] = wait_for(lambda: workers_of(run.pid))
    # This reads both pipes to their ends, as `| cat` does.
    finished = finish(run)
    assert finished.status == 0, finished.err
    assert "Traceback" not in finished.err
    assert has_ended(worker)


def test_the_worker_ends_with_a_run_that_is_killed(tmp_path):
    run = start("run", "--engine=tff", "--total_rounds=100000", env={"TMPDIR": str(tmp_path)})
    try:
        [worker] = wait_for(lambda: workers_of(run.pid))
    finally:
        run.kill()
    assert finish(run).status == -signal.SIGKILL
    wait_for(lambda: has_ended(worker))
