"""Reading our files, the reference's, unfinished ones, edited ones and damaged ones."""

import bz2
import csv
import errno
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedopt
from fedopt.analysis import load_runs
from fedopt.analysis.load import sheets
from fedopt.records import atomic, tables
from fedopt.records.layout import RunFiles
from tests.analysis.made_up import make_run, summary
from tests.support import real_data, toy_task

METRICS = "experiment.metrics.csv"
NEWER = """\
round_num,evaluation/eval/loss,client_work/train/loss,client_work/train/num_examples,\
finalizer/update_non_finite,training_time_in_seconds,eval/loss,eval/sparse_categorical_accuracy
0,4.0,,,,,,
1,,3.5,40,0,1.5,,
2,2.5,3.0,40,0,0.5,,
3,,,,,,2.25,0.75
"""
OLDER = """\
,eval/loss,round_num,test/loss,train/loss,train/training_secs
0,4.0,0.0,,3.5,1.5
1,2.5,1.0,,3.0,0.5
2,2.5,2.0,2.25,,
"""
HPARAMS = """\
,0
total_rounds,2
client_datasets_random_seed,1
max_elements_per_client,
client_optimizer,sgd
client_learning_rate,0.02
client_sgd_nesterov,False
client_sgd_name,SGD
server_optimizer,sgd
server_learning_rate,1.0
client_lr_decay_steps,
task,emnist_character
emnist_character_model_id,2nn
shakespeare_character_sequence_length,80
"""


def reference_run(metrics, name="theirs", hparams=HPARAMS):
    folder = Path("runs/results", name)
    folder.mkdir(parents=True)
    (folder / METRICS).write_text(metrics)
    (folder / "hparams.csv").write_text(hparams)
    return folder


def values(column):
    return [None if pd.isna(value) else value for value in column]


def test_a_real_run_reads_alike_in_both_formats():
    task = toy_task({"a": ([[1], [1]], [1, 2]), "b": ([[2]], [3])})
    ours, _ = (
        fedopt.run(task=task, total_rounds=3, experiment_name=f"toy/{form}", metrics_format=form)
        for form in ("fedopt", "reference")
    )
    frame = load_runs("runs")
    first, second = (frame[frame.run == f"toy/{form}"] for form in ("fedopt", "reference"))
    assert list(frame.columns[:4]) == ["run", "method", "status", "round_num"]
    assert set(zip(frame.method, frame.status, frame.client_learning_rate, strict=True)) == {
        ("FedAvg", "done", 0.1)
    }
    assert values(first["schedule/client_learning_rate"]) == [None, 0.1, 0.1, 0.1]
    for column in ("round_num", "train/loss", "eval/loss", "test/loss"):
        np.testing.assert_array_equal(first[column], ours.metrics[column])
        np.testing.assert_array_equal(second[column], ours.metrics[column].astype(np.float32))


def test_in_the_newer_reference_eval_is_the_final_test():
    reference_run(NEWER)
    frame = load_runs("runs")
    assert values(frame.round_num) == [0, 1, 2]
    assert values(frame["eval/loss"]) == [4.0, None, 2.5]
    assert values(frame["test/loss"]) == [None, None, 2.25]
    assert values(frame["test/accuracy"]) == [None, None, 0.75]
    last = frame.iloc[-1]
    assert (last.status, last.total_rounds, last.emnist_character_model_id) == ("done", 2, "2nn")
    assert frame.client_sgd_nesterov.dtype == bool
    assert not {"client_sgd_name", "shakespeare_character_sequence_length"} & set(frame.columns)


def test_the_older_reference_counts_rounds_from_zero():
    folder = reference_run("")
    (folder / METRICS).unlink()
    (folder / f"{METRICS}.bz2").write_bytes(bz2.compress(OLDER.encode()))
    frame = load_runs(folder)
    assert (values(frame.round_num), set(frame.status)) == ([1, 2], {"done"})
    assert values(frame["train/loss"]) == [3.5, 3.0]
    assert values(frame["test/loss"]) == [None, 2.25]


@pytest.mark.parametrize(
    "metrics, status",
    [
        (NEWER[: NEWER.index("3,,,")], "unfinished"),
        (NEWER[: NEWER.index("0,0.5")], "unfinished"),
        (OLDER[: OLDER.index("2,2.5,2.0")], "unfinished"),
        (NEWER.replace("3.0,40,0", "0.0,0,1"), "diverged"),
        (NEWER.replace("3.0,40", "nan,40"), "diverged"),
        (OLDER.replace(",3.0,", ",,"), "diverged"),
    ],
)
def test_the_status_of_a_run_that_records_none(metrics, status):
    reference_run(metrics)
    assert set(load_runs("runs").status) == {status}


def test_a_reference_run_is_repeated_by_our_flags(cli):
    reference_run(NEWER)
    assert cli("report", "runs", "--noplots").status == 0
    assert summary()[0]["command"] == (
        "fedopt run --total_rounds=2 --client_datasets_random_seed=1 --client_learning_rate=0.02 "
        "--server_learning_rate=1.0 --task=emnist_character --emnist_character_model_id=2nn"
    )


def test_the_sample_of_the_newer_reference():
    last = load_runs(real_data("../reference/tff_run")).iloc[-1]
    assert (last.run, last.status, last.round_num) == ("emnist_2nn_synthetic", "done", 4)
    assert (last["test/loss"], last["train/loss"]) == (2.3950247764587402, 2.511457920074463)


def test_real_runs_of_the_older_reference(cli):
    folder = real_data("tff_runs")
    cifar, emnist = (
        row for _, row in load_runs(folder).groupby("run", observed=True).tail(1).iterrows()
    )
    assert (cifar.status, cifar.round_num) == ("unfinished", 405)
    assert (emnist.status, emnist.round_num) == ("done", 100)
    assert emnist["train/loss"] == 3.503671407699585
    assert emnist["test/avg_accuracy"] == 0.056199999786913396
    assert "record no task" in cli("report", folder, "--noplots").err


def test_a_living_run_loses_only_the_line_that_is_being_written():
    folder = make_run("live", [0.25, 0.5], status="running")
    with (folder / METRICS).open("a") as file:
        file.write("3,0.75,0.75,0.")
    (make_run("starting", status="running") / METRICS).unlink()
    with RunFiles.holding(folder).locked():
        frame = load_runs("runs")
    assert (values(frame.round_num), set(frame.status)) == ([0, 1, 2], {"running"})
    assert frame.attrs["skipped"] == {}
    assert set(load_runs("runs").status) == {"interrupted"}


def resaved(text, delimiter, decimal, shuffle=lambda rows: rows):
    def cell(value):
        return {"False": "FALSE"}.get(value, value.replace(".", decimal))

    header, *rows = ([*map(cell, row)] for row in csv.reader(io.StringIO(text)))
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([header, *shuffle(rows)])
    return saved.getvalue()


@pytest.mark.parametrize(
    "encoding, edit",
    [
        ("utf-8-sig", lambda text: resaved(text, ",", ".").rstrip()),
        ("cp1252", lambda text: "Résultats\r\n\r\n" + resaved(text, ";", ",")),
        ("utf-16", lambda text: resaved(text, "\t", ",")),
        ("utf-8", lambda text: resaved(text, ",", ",")),
        ("utf-8", lambda text: resaved(text, ",", ".", reversed)),
        ("utf-8", lambda text: text.replace("\n", "\r")),
        ("utf-8", lambda text: text.replace("\n", ",,\n") + ",,,\n"),
        ("utf-8", lambda text: text.replace("0.75", "75.00%").replace("0.02", "2.00E-02")),
    ],
)
def test_files_that_went_through_a_spreadsheet(encoding, edit):
    folder = reference_run(NEWER)
    expected = load_runs("runs")
    for name, text in {METRICS: NEWER, "hparams.csv": HPARAMS}.items():
        (folder / name).write_bytes(edit(text).encode(encoding))
    pd.testing.assert_frame_equal(load_runs("runs"), expected, check_like=True)


@given(
    st.lists(st.floats(allow_nan=False) | st.none(), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ",")]),
)
def test_every_float_reads_back_exactly(tmp_path_factory, numbers, form):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    text = atomic.csv_text([("round_num", "train/loss"), *enumerate(numbers)])
    path.write_bytes(resaved(text, *form).encode())
    assert values(sheets.read_numbers(path, "round_num", bool)["train/loss"]) == numbers


def test_settings_read_back_as_they_were_written():
    settings = {"experiment_name": "007", "a": "=1+1", "b": None, "c": True, "d": 1e-07}
    settings |= {"plugin": ["a,b.py"], "devices": "gpu:0,gpu:1", "e": -1, "f": "64,64"}
    tables.write_hparams(Path("hparams.csv"), settings)
    assert sheets.read_settings(Path("hparams.csv")) == settings


@pytest.mark.parametrize(
    "file, damage, message",
    [
        (METRICS, lambda text: text[: text.index("\n3,") + 1], "ends at round 2"),
        (METRICS, lambda text: text[:-5], "ends at round 3"),
        (METRICS, lambda text: "", "empty"),
        (METRICS, lambda text: "\0" * 99, "CSV text was expected"),
        (METRICS, lambda text: text.replace("\n2,0.5", "\n2,#REF!"), "row 4, column train/acc"),
        (METRICS, lambda text: text.replace("\n2,0.5", '\n2,"0,5"'), "holds '0,5'"),
        (METRICS, lambda text: text.replace("\n2,0.5,0.5,", ""), "lacks round 2"),
        (METRICS, lambda text: text.replace("\n2,", "\n1,"), "has round 1 twice"),
        (METRICS, lambda text: text.replace("\n2,", "\n2.5,"), "not a whole number"),
        (METRICS, lambda text: text.replace("\n2,", "\n2,9,9,"), "row 4 has 6 cells"),
        (METRICS, lambda text: text + ",0.5,0.5,0.5\n", "row 7, column round_num is empty"),
        (METRICS, lambda text: text.replace("round_num", "step"), "no column round_num"),
        (METRICS, lambda text: text.replace("eval/", "train/"), "two columns"),
        ("run.json", lambda text: text[:50], "cannot be read"),
        ("run.json", lambda text: "[]", "not a JSON object"),
        ("run.json", lambda text: text.replace('"status"', '"state"'), "it lacks `status`"),
        ("run.json", lambda text: text.replace('"digits"', "{}"), "`task` is of the wrong type"),
        (
            "run.json",
            lambda text: text.replace('"labels": {}', '"labels": 3'),
            "`labels` is of the wrong type",
        ),
        ("run.json", lambda text: text.replace('"done"', '"fine"'), "no status"),
        ("run.json", lambda text: text.replace('version": ', 'version": 99'), "Upgrade"),
    ],
)
def test_a_damaged_run_is_refused_or_skipped_on_request(cli, file, damage, message):
    make_run("sound")
    path = make_run("broken", seed=2) / file
    path.write_text(damage(path.read_text()))
    status, _, err = cli("report", "runs", "--noplots")
    assert status == 2 and message in err and not Path("report").exists()
    assert "without 1 damaged run (broken), add --skip_damaged" in err
    with pytest.raises(fedopt.InputError, match="skip_damaged"):
        load_runs("runs")
    status, _, err = cli("report", "runs", "--noplots", "--skip_damaged")
    assert (status, summary()[0]["seeds"]) == (0, "1")
    assert "Skipped the run broken" in err and message in err
    assert "Skipped the run broken" in Path("report/index.html").read_text()
    assert list(load_runs("runs", skip_damaged=True).attrs["skipped"]) == ["broken"]


def test_a_folder_that_cannot_be_searched_counts_as_damaged(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "closed":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    make_run("sound")
    make_run("closed", seed=2)
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(fedopt.InputError, match="closed cannot be read: Permission denied"):
        load_runs("runs")
    assert set(load_runs("runs", skip_damaged=True).run) == {"sound"}


@pytest.mark.parametrize("row", ["total rounds,2", "task,other", "a,1,2", ",3"])
def test_no_row_of_settings_is_passed_over(row):
    reference_run(NEWER, hparams=HPARAMS.replace("total_rounds,2", row))
    with pytest.raises(fedopt.InputError, match="is not one new name and its value"):
        load_runs("runs")


def test_a_cut_archive_and_an_oversized_one_are_refused(monkeypatch):
    archive = Path(f"{METRICS}.bz2")
    archive.write_bytes(bz2.compress(OLDER.encode())[:-9])
    with pytest.raises(fedopt.InputError, match="cut short"):
        load_runs(".")
    monkeypatch.setattr(sheets, "LARGEST_FILE", 2**20)
    archive.write_bytes(bz2.compress(b"0" * 2**21))
    with pytest.raises(fedopt.InputError, match="more than the 1 MiB"):
        load_runs(archive)


def test_runs_are_found_once_and_named_apart():
    make_run("a")
    shutil.copytree("runs", "copy")
    Path("runs/results/loop").symlink_to("..")
    assert set(load_runs("runs", "./runs/").run) == {"a"}
    assert set(load_runs("runs", "copy").run) == {"runs/results/a", "copy/results/a"}


def test_columns_narrows_the_frame():
    make_run("a", [0.25, 0.5], seed=7)
    frame = load_runs("runs", columns=["seed", "train/accuracy"])
    assert frame.iloc[-1].tolist() == ["a", "FedAvg", "done", 2, 7, 0.5]
    with pytest.raises(fedopt.InputError, match="not in a list"):
        load_runs(["runs"])
    with pytest.raises(fedopt.InputError, match="Did you mean seed"):
        load_runs("runs", columns=["seeds"])
