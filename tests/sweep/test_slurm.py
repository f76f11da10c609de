"""The Slurm executor, against scripts that stand in for Slurm's commands."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest

from fedopt.engines.settings import ExecutionSettings
from fedopt.records import atomic
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.sweep import jobs, local, options, slurm
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.ledger import Ledger
from fedopt.sweep.slurm_shard import Shard
from tests.sweep.support import write_grid

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

STALE = OSError(errno.ESTALE, os.strerror(errno.ESTALE))
JOBS = [
    RunRequest(name, {"total_rounds": 1, "experiment_name": name}, {}, None, {}) for name in "ab"
]
_COMMANDS = {
    "sbatch": 'cp "$1" script.sh; echo Submitted batch job 7',
    "srun": "exit 1",
    # As the real ones do, these pass over a job that their variables filter out.
    "squeue": '[ -e queued ] && [ -z "$SQUEUE_STATES$SQUEUE_PARTITION" ] && echo 7; exit 0',
    "scancel": '[ -z "$SCANCEL_PARTITION" ] && touch scancelled; exit 0',
}


@pytest.fixture(autouse=True)
def fake_slurm(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        # Its set-up closes every log handler, and absl's would close pytest's stderr.
        patch.setenv("SUBMITIT_LOG_LEVEL", "NOCONFIG")
        pytest.importorskip("submitit")
    (folder := tmp_path / "bin").mkdir()
    for name, body in _COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(slurm.Queue, "seconds_between_polls", 0)


def directives():
    lines = Path("script.sh").read_text().splitlines()
    return [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")]


def sweep(cli, *flags, table=""):
    grid = write_grid(f"seeds = [1, 2, 3, 4]\n[slurm]\n{table}")
    return cli("sweep", grid, "--executor=slurm", *flags)


def executor(settings=None, **given):
    folder = Path("runs/sweeps/s").absolute()
    return slurm.SlurmExecutor(settings or ExecutionSettings(), options.Slurm(**given), folder)


def test_no_wckey_is_sent_unasked(cli):
    sweep(cli)
    assert "--requeue" in directives() and "--wckey" not in Path("script.sh").read_text()


def test_options_reach_sbatch(cli, monkeypatch):
    monkeypatch.setenv("SBATCH_WCKEY", "ours")
    table = 'gres = "gpu:a100:2"\noption = ["--exclusive", "--comment=a $(b); c", "nice=5"]'
    sweep(cli, "--slurm_reservation=night", table=table)
    wanted = ["--gres=gpu:a100:2", "--exclusive", "--comment='a $(b); c'", "--nice=5"]
    assert {*wanted, "--reservation=night", "--wckey=ours", "--array=0-1%2"} <= {*directives()}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slurm_option=--comment=a\ntouch x"], "must be like --exclusive or --name=value"),
        (["--slurm_option=-p short"], "must be like"),
        (["--slurm_option=--exclude node1"], "must be like"),
        (["--slurm_option=--job-name=mine"], "the sweep depends on --job-name"),
        (["--slurm_option=--arr=1-3"], "the sweep depends on --array"),
        (["--slurm_option=--time=10"], "Use --slurm_minutes"),
        (["--slurm_option=--part=short"], "Use --slurm_partition"),
        (["--slurm_option=--nice=1", "--slurm_option=--nice=2"], "has --nice twice"),
        (["--slurm_gpus=1", "--slurm_gres=gpu:2"], "Drop one"),
        (["--slurm_gpus=1", "--slurm_option=--gpus-per-node=2"], "Drop one"),
        (["--slurm_gres=gpu:99999999999"], "at most 1024"),
    ],
)
def test_options_that_would_break_the_sweep_are_refused(cli, flags, message):
    status, _, err = sweep(cli, *flags)
    assert status == 2 and message in err and not Path("runs").exists()


def test_the_users_filters_hide_no_job(monkeypatch):
    for name in ("SQUEUE_STATES", "SQUEUE_PARTITION", "SCANCEL_PARTITION"):
        monkeypatch.setenv(name, "other")
    queue = slurm.Queue(Path("runs/sweeps/s"))
    assert not queue.is_busy()
    Path("queued").touch()
    assert queue.is_busy()
    queue.cancel()
    assert Path("scancelled").exists()


def show_journal():
    (share,) = Path("runs/sweeps/s/slurm").glob("*/share_0.json")
    lines = (jobs.to_line(RunEnding(job.name, "done")) for job in JOBS)
    share.with_suffix(".outcomes").write_text("".join(lines))


def show_runs():
    for job in JOBS:
        (files := RunFiles(Path("runs"), job.name)).results.mkdir(parents=True)
        Manifest("done", {}, {}).write(files.manifest)


def between_polls(monkeypatch, *steps):
    """Takes one step in place of each wait, and returns those that are left."""
    left = list(steps)
    monkeypatch.setattr(slurm.time, "sleep", lambda s: left.pop(0)() if left and s == 0 else None)
    return left


@pytest.mark.parametrize("order", [(show_runs, show_journal), (show_journal, show_runs)])
def test_what_a_shared_disk_shows_late_is_waited_for(monkeypatch, order):
    left = between_polls(monkeypatch, order[0], *[lambda: None] * 5, order[1])
    outcomes = executor(cpus=2).run(JOBS)
    assert [(outcome.status, left) for outcome in outcomes] == [("done", [])] * 2


@pytest.mark.parametrize("trouble", ["stale", "zeros", "no squeue"])
def test_a_passing_error_cancels_nothing(monkeypatch, trouble):
    def stale(*_, **__):
        raise STALE

    def begin():
        if trouble == "zeros":
            next(Path("runs").rglob("*.outcomes")).write_bytes(bytes(40))
        else:
            patch.setattr("pathlib.Path.open" if trouble == "stale" else "subprocess.run", stale)

    Path("queued").touch()
    with monkeypatch.context() as patch:
        steps = (lambda: (show_journal(), begin()), patch.undo, show_journal, show_runs)
        between_polls(monkeypatch, *steps, Path("queued").unlink)
        assert [outcome.status for outcome in executor(cpus=2).run(JOBS)] == ["done", "done"]
    assert not Path("scancelled").exists()


def test_a_note_that_cannot_be_written_ends_no_sweep(caplog):
    Ledger(Path("nowhere")).note_failure(RunEnding("a", "failed", "why"))
    assert "Cannot note why a failed" in caplog.text


@pytest.mark.parametrize("failing", range(4))
def test_a_job_outlasts_a_passing_error(monkeypatch, handed_out, failing):
    """It opens its share, its journal, and the journal's draft after each of two runs."""
    shard = Shard.write(Path("batch"), 0, JOBS, ExecutionSettings())
    opened = []

    def open_once_stale(path, *arguments, open=Path.open, **named):
        if "share_0" in path.name:
            opened.append(path)
            if len(opened) == failing + 1:
                raise STALE
        return open(path, *arguments, **named)

    atomic.write_text(shard.path.with_suffix(".outcomes"), "")
    monkeypatch.setattr(Path, "open", open_once_stale)
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    shard._work()
    assert len(opened) > failing and len(handed_out) == 2
    assert [outcome[:2] for outcome in shard.outcomes()] == [("a", "done"), ("b", "done")]


def submitted_shard(settings=None, **given):
    list(executor(settings, **given).run(JOBS))
    return Shard(next(Path("runs").rglob("share_0.json")))


@pytest.mark.parametrize(
    ("given", "granted", "devices", "workers"),
    [
        ({"gpus": 2}, None, "gpu:0,gpu:1", 2),
        ({"gres": "scratch:9,gpu:2080ti:1,gpu:a100"}, None, "gpu:0,gpu:1", 2),
        ({"gres": "gpu", "cpus": 8}, None, "gpu:0", 1),
        ({"option": ["--gpus=1"], "cpus": 8}, "1", "gpu:0", 1),
        ({"gres": "gpumem:10", "cpus": 8}, None, None, 8),
    ],
)
def test_a_job_is_told_of_its_gpus(monkeypatch, given, granted, devices, workers):
    shard = submitted_shard(**given)
    if granted:
        monkeypatch.setenv("SLURM_GPUS_ON_NODE", granted)
    monkeypatch.setattr(local, "executor", lambda settings, _: sys.exit(settings))
    with pytest.raises(SystemExit) as started:
        shard._work()
    assert (started.value.code.devices, started.value.code.workers) == (devices, workers)


def test_the_users_devices_stand():
    shard = submitted_shard(ExecutionSettings(devices="cpu:0"), gpus=1)
    assert json.loads(shard.path.read_text())["settings"]["devices"] == "cpu:0"


def test_a_job_that_cannot_use_its_gpus_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shard = submitted_shard(gpus=2)
    shard._work()
    assert [outcome.status for outcome in shard.outcomes()] == ["failed", "failed"]
    assert all("gpu:0" in outcome.reason for outcome in shard.outcomes())
