"""Whatever happens to a run, the same command gives the same results."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import tf
from fedopt.errors import Interrupted
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.records.layout import RunFiles, is_locked
from tests.support import assert_same_run, finish, start, toy_task

ADAM = {
    "experiment_name": "x",
    "server_optimizer": "adam",
    "server_learning_rate": 0.01,
    "total_rounds": 5,
    "rounds_per_eval": 2,
    "rounds_per_checkpoint": 2,
}
# Large enough for several blocks and threads, and with dropout.
CNN = {
    "experiment_name": "x",
    "task": "emnist_character",
    "use_synthetic_data": True,
    "client_batch_size": 4,
    "total_rounds": 4,
    "rounds_per_checkpoint": 1,
}
KILLED_IN_A_SAVE = """
import os, signal
fsync = os.fsync

def fsync_or_die(descriptor):
    if any(name.startswith(".round_000003") for name in os.listdir("runs/checkpoints/x")):
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)

os.fsync = fsync_or_die
"""


def words(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def straight():
    return fedopt.run(**ADAM, root_output_dir="straight")


def test_fresh_processes_agree_for_any_threads_and_after_a_kill_in_a_save():
    Path("kill.py").write_text(KILLED_IN_A_SAVE)
    killed = start("run", *words(CNN), "--threads=1", "--plugin=kill.py")
    expected = fedopt.run(**CNN, threads=2, root_output_dir="straight")
    assert finish(killed).status == -signal.SIGKILL
    assert list(Path("runs/checkpoints/x").glob("*.partial"))
    status, out, err = finish(start("run", *words(CNN), "--threads=3"))
    assert (status, err) == (0, "")
    assert "resuming after round 2" in out
    assert not list(Path("runs").rglob("*.partial"))
    assert_same_run(fedopt.Result("runs/results/x"), expected)


def test_the_files_as_they_stand_at_every_write_can_be_resumed(straight, monkeypatch):
    moments, fsync = [], os.fsync

    def copy_then_fsync(descriptor):
        moments.append(shutil.copytree("runs", f"moment_{len(moments)}"))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_then_fsync)
        fedopt.run(**ADAM | {"total_rounds": 3})
        fedopt.run(**ADAM)
    assert len(moments) > 20
    for moment in moments:
        assert_same_run(fedopt.run(**ADAM, root_output_dir=moment), straight)
        assert not list(Path(moment).rglob("*.old"))


def test_sigterm_saves_and_exits():
    process = start("run", "--experiment_name=x", "--total_rounds=100000", "--rounds_per_eval=9")
    assert any(line.startswith("round 1/") for line in process.stdout)
    assert is_locked(Path("runs/results/x"))
    process.send_signal(signal.SIGTERM)
    status, _, err = finish(process)
    assert (status, err) == (143, "Stopped by SIGTERM. The same command goes on from here.\n")
    result = fedopt.Result("runs/results/x")
    assert (result.status, result.round_num) == ("interrupted", len(result.metrics) - 1)
    assert Path(f"runs/checkpoints/x/round_{result.round_num:06}.npz").exists()


def test_sigint_between_checkpoints_saves_that_round(straight):
    class Impatient(Observer):
        def finished_round(self, row):
            if row["round_num"] == 3:
                signal.raise_signal(signal.SIGINT)
                time.sleep(5)

    with pytest.raises(Interrupted) as raised:
        execute(Config.from_flags(ADAM), Impatient())
    assert raised.value.exit_status == 130
    assert Path("runs/checkpoints/x/round_000003.npz").exists()
    assert_same_run(fedopt.run(**ADAM), straight)


def test_a_finished_run_is_left_alone_and_can_be_extended(straight, cli):
    fedopt.run(**ADAM | {"total_rounds": 3})
    before = contents("runs")
    assert "was done already" in cli("run", *words(ADAM | {"total_rounds": 3})).out
    assert contents("runs") == before
    assert_same_run(fedopt.run(**ADAM), straight)
    (events,) = Path("runs/logdir/x").iterdir()
    records = list(tf.compat.v1.train.summary_iterator(str(events)))[1:]
    losses = {
        e.step: v.simple_value for e in records for v in e.summary.value if v.tag == "eval/loss"
    }
    assert [event.step for event in records] == list(range(6))
    assert losses == pytest.approx(straight.metrics["eval/loss"].dropna().to_dict())


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"server_learning_rate": 0.02}, "--server_learning_rate: 0.01 there, 0.02 now"),
        ({"total_rounds": 4}, "--total_rounds: 5 there, 4 now\nA run can be extended, but not"),
        ({"server_optimizer": "yogi"}, "--server_optimizer: adam there, yogi now\nTo start afresh"),
        ({"partition_seed": 2}, "--partition_seed: 1 there, 2 now"),
    ],
)
def test_a_changed_setting_is_refused_and_nothing_is_touched(cli, change, shown):
    fedopt.run(**ADAM)
    before = contents("runs")
    status, _, err = cli("run", *words(ADAM | change))
    assert status == 2
    assert shown in err
    assert contents("runs") == before


def test_changed_data_is_refused():
    fedopt.run(task=toy_task({"a": ([[1]], [1])}), total_rounds=1, experiment_name="x")
    with pytest.raises(fedopt.InputError, match="the data: fingerprint"):
        fedopt.run(task=toy_task({"a": ([[1]], [2])}), total_rounds=2, experiment_name="x")


def test_results_of_another_tool_are_never_overwritten(cli):
    Path("runs/results/x").mkdir(parents=True)
    Path("runs/results/x/experiment.metrics.csv").write_text("theirs")
    assert cli("run", *words(ADAM)).status == 2
    assert list(contents("runs").values()) == [b"theirs"]


def test_a_second_process_is_kept_out(cli):
    with RunFiles(Path("runs"), "x").locked():
        status, _, err = cli("run", *words(ADAM))
    assert status == 2
    assert "Another process is running" in err


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]],
    ids=["cut short", "empty", "one bit"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(straight, cli, damage):
    fedopt.run(**ADAM)
    newest = Path("runs/checkpoints/x/round_000005.npz")
    newest.write_bytes(damage(newest.read_bytes()))
    status, out, err = cli("run", *words(ADAM))
    assert status == 0
    assert "warning: " in err
    assert "round_000005.npz is damaged" in err
    assert "resuming after round 4" in out
    assert_same_run(fedopt.Result("runs/results/x"), straight)


def test_without_checkpoints_an_extended_run_starts_anew_and_keeps_its_rows(straight):
    rows = (fedopt.run(**ADAM | {"total_rounds": 3}).folder / "experiment.metrics.csv").read_bytes()
    shutil.rmtree("runs/checkpoints")
    assert_same_run(fedopt.run(**ADAM), straight)
    assert [path.read_bytes() for path in Path("runs").rglob("*.old")] == [rows]


@pytest.mark.parametrize("table", ["experiment.metrics.csv", "client_metrics.csv", "hparams.csv"])
def test_a_deleted_table_comes_back(straight, table):
    path = fedopt.run(**ADAM).folder / table
    path.unlink()
    assert_same_run(fedopt.run(**ADAM), straight)
    assert path.exists()


def test_a_newer_format_is_refused(cli):
    manifest = fedopt.run(**ADAM).folder / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "Upgrade fedopt" in cli("run", *words(ADAM)).err


@pytest.mark.parametrize("writes_that_fit", [0, 2, 4, 6, 8])
def test_a_full_disk_is_explained_and_the_run_resumes(straight, cli, monkeypatch, writes_that_fit):
    room = iter(range(2 * writes_that_fit))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, err = cli("run", *words(ADAM))
    assert status == 1
    assert "No space left on device" in err
    assert_same_run(fedopt.run(**ADAM), straight)


def test_a_run_can_start_from_anothers_weights(straight):
    np.savez("weights.npz", **straight.params)
    sources = [straight.folder, "straight/checkpoints/x/round_000005.npz", "weights.npz"]
    # The final test sums client by client, and so may round otherwise than an evaluation.
    evaluated = fedopt.run(**ADAM | {"rounds_per_eval": 5}).metrics["eval/loss"][5]
    for source in sources:
        metrics = fedopt.run(total_rounds=0, initial_weights=source).metrics
        assert metrics["eval/loss"][0] == evaluated
    np.savez("other.npz", **straight.params | {"output/bias": np.zeros(3)})
    with pytest.raises(fedopt.InputError, match=r"output/bias is \(3,\) there, \(10,\) in the"):
        fedopt.run(initial_weights="other.npz")
