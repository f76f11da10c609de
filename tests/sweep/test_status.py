import errno
import os
import shutil
from pathlib import Path

import pytest

from fedopt.errors import StorageError
from fedopt.records import checkpoints, failure_note
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.sweep.jobs import RunEnding
from fedopt.sweep.ledger import Ledger, Planned


def make_run(name, status, round_num=0, reason="", rows=0):
    files = RunFiles(Path("runs"), name)
    files.results.mkdir(parents=True)
    manifest = Manifest(status, {"total_rounds": 5000}, {}, reason=reason, round_num=round_num)
    manifest.write(files.manifest)
    lines = ["round_num,time/train_seconds,time/eval_seconds", "0,,9"]
    lines += [f"{number},1.5,0.5" for number in range(1, rows + 1)]
    files.metrics.write_text("\n".join(lines) + "\n999")
    return files


def test_every_state_and_the_time_left(cli):
    make_run("a", "done", 5000)
    make_run("b", "diverged", 6, "in round 7, train/loss is nan")
    make_run("c", "failed", 3, "Oops:\n\x1b[2Jtwo lines")
    make_run("killed", "running", rows=4100)
    make_run("deep/er", "stopped", 20, "stopped after round 20")
    make_run("torn", "done").manifest.write_text("[]")
    ledger = Ledger(Path("runs/sweeps/s"))
    with ledger.locked(), make_run("live", "running", rows=4700).locked():
        names = ("a", "killed", "live", "next", "stillborn")
        ledger.write_plan(dict.fromkeys(names, Planned(5000, 5000)))
        ledger.note_failure(RunEnding("stillborn", "failed", "no memory", "Traceback"))
        status, out, _ = cli("status", "runs")
    *lines, summary = (" ".join(line.split()) for line in out.splitlines())
    assert status == 0
    assert lines.pop(5).startswith("unknown torn runs/results/torn/run.json cannot be read")
    assert lines == [
        "done 5000/5000 a",
        "stopped 20/5000 deep/er stopped after round 20",
        "diverged 6/5000 b in round 7, train/loss is nan",
        "waiting 0/5000 next",
        "interrupted 4100/5000 killed it was killed",
        "failed 3/5000 c Oops: [2Jtwo lines",
        "failed 0/5000 stillborn no memory",
        "running 4700/5000 live 0:10:00 left",
    ]
    # (300 + 900 + 5000) rounds of 2 s each, on one worker.
    assert summary.endswith("2 failed, 1 running. About 3:26:40 left.")
    assert "left" not in cli("status").out


def test_a_folder_without_runs(cli):
    status, _, err = cli("status", "nowhere")
    assert status == 2 and "nowhere holds no runs" in err


def test_a_full_disk_is_named_as_the_cause(cli, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(folder, round_num, arrays, facts, save=checkpoints.save):
        if round_num > 0:
            patch.setattr(os, "fsync", full)
        return save(folder, round_num, arrays, facts)

    command = ("run", "--experiment_name=a", "--total_rounds=3", "--rounds_per_checkpoint=2")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", fill_the_disk)
        assert cli(*command).status == 1
    line = cli("status").out.splitlines()[0]
    assert line.startswith("failed") and "No space left on device" in line
    assert cli(*command).status == 0
    assert cli("status").out.split()[:3] == ["done", "3/3", "a"]


def test_an_old_failure_is_not_blamed_for_a_later_kill(cli):
    files = make_run("a", "running")
    with pytest.raises(StorageError), failure_note.noting(files.results):
        raise StorageError("Cannot write " + "é" * 5000)
    assert cli("status").out.split()[:5] == ["failed", "0/5000", "a", "Cannot", "write"]
    with failure_note.noting(files.results):
        # What a kill would leave.
        shutil.copytree("runs", "killed")
    assert "it was killed" in cli("status", "killed").out
