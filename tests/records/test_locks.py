"""Locks on a file system without `flock`, which a mock stands in for."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fedopt.errors import InputError
from fedopt.records.layout import RunFiles, is_locked
from fedopt.sweep.ledger import Ledger
from tests.support import ROOT

fcntl = pytest.importorskip("fcntl")

RUN, SWEEP = RunFiles(Path("runs"), "x"), Ledger(Path("runs/sweeps/s"))
_KILLED_WHILE_HOLDING = """
import errno, fcntl, os, pathlib, signal, socket, sys
from fedopt.records.layout import RunFiles
from fedopt.records import locks
from fedopt.sweep.ledger import Ledger

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = flock, lambda: sys.argv[1]
locks._LEASE_SECONDS = float(sys.argv[2])
with RunFiles(pathlib.Path("runs"), "x").locked(), Ledger(pathlib.Path("runs/sweeps/s")).locked():
    os.kill(os.getpid(), signal.SIGKILL)
"""


def without_flock(monkeypatch, lease_seconds, number=errno.ENOSYS):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("fedopt.records.locks._LEASE_SECONDS", lease_seconds)


def die_holding(host, lease_seconds):
    command = [sys.executable, "-c", _KILLED_WHILE_HOLDING, host, str(lease_seconds)]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == -9


def test_a_process_killed_on_another_node_loses_its_locks(monkeypatch):
    without_flock(monkeypatch, 0.6)
    die_holding("another-node", 0.6)
    time.sleep(0.6)
    assert not is_locked(RUN.results)
    with RUN.locked(), SWEEP.locked():
        assert is_locked(RUN.results)


def test_a_process_killed_on_this_node_loses_them_at_once(monkeypatch):
    without_flock(monkeypatch, 600)
    die_holding(os.uname().nodename, 600)
    assert not is_locked(RUN.results)
    with RUN.locked(), SWEEP.locked():
        assert is_locked(RUN.results)


def test_a_fresh_lease_of_another_node_counts(monkeypatch):
    without_flock(monkeypatch, 600)
    die_holding("another-node", 600)
    assert is_locked(RUN.results)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_live_process_keeps_its_locks(monkeypatch, number):
    without_flock(monkeypatch, 3, number)
    for owner in (RUN, SWEEP):
        with owner.locked(), pytest.raises(InputError, match="Another process"), owner.locked():
            pass
    assert not is_locked(RUN.results)
