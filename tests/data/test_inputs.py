"""Made-up files in the shapes of public data sets, each with the counts that it was made with."""

import logging
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt.data import DataSettings, fingerprint
from fedopt.data.clients import join
from fedopt.tasks.classification import Classification
from fedopt.tasks.tabular import Tabular
from tests.support import FIXTURES, real_data

INPUTS = FIXTURES / "inputs"
CLINIC, CENSUS, FLOWS = ("outcome", "site"), ("income", "region"), ("label", "sensor")


def load(task, name):
    return task.load(DataSettings(str(INPUTS / name)))


def sizes(*splits):
    totals = {}
    for split in splits:
        for client, size in zip(split.ids, split.sizes().tolist(), strict=True):
            totals[client] = totals.get(client, 0) + size
    return totals


def everything(data):
    return join([*data.train, *data.test])


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "fedopt")
    return lambda: caplog.text


@pytest.mark.parametrize(
    ("name", "task", "counts", "message"),
    [
        ("no-header/census.data", Tabular("6", "5", header=False), (120, 4, 2, 4), "no header"),
        ("no-header/heart.data", Tabular("5", header=False), (120, 1, 2, 4), "no header"),
        ("label-dot/census.csv", Tabular(*CENSUS), (160, 4, 2, 4), "'>50K.' as '>50K'"),
        ("label-case/clinic.csv", Tabular(*CLINIC), (120, 4, 2, 4), "'yes', 'YES' as 'Yes'"),
        ("csv-per-client", Tabular("outcome"), (140, 4, 2, 4), "named after the tables"),
        ("xlsx/clinic.xlsx", Tabular(*CLINIC), (120, 4, 2, 4), "spreadsheet"),
        ("arff/clinic.arff", Tabular(*CLINIC), (120, 4, 2, 4), "body mass .* 3 missing"),
        ("space-separated/motion.txt", Tabular("activity", "subject"), (90, 3, 3, 5), "spaces"),
        ("ip-as-number/flows.csv", Tabular(*FLOWS), (120, 4, 2, 4), "source_ip +category: 6 v"),
        ("ip-as-number/flows.csv", Tabular(*FLOWS), (120, 4, 2, 4), "number: 2.719 to 7.727"),
        ("infinity/flows.csv", Tabular(*FLOWS), (120, 4, 2, 3), "(?s)4 missing.*missing: 3 in"),
        ("repeated-header/joined.csv", Tabular(*CLINIC), (120, 4, 2, 4), "32, 63 and 94 repeat"),
        ("quoted-lines/clinic.csv", Tabular(*CLINIC), (120, 4, 2, 4), "whole line in quotes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_clients_classes_and_features(said, name, task, counts, message):
    data = load(task, name)
    rows = everything(data)
    features = rows["numbers"].shape[1] + rows["categories"].shape[1]
    assert (len(rows["y"]), len(data.train), len(data.class_names), features) == counts
    assert re.search(message, said())


def test_merged_labels_have_all_their_rows_and_the_flag_keeps_them_apart():
    assert np.bincount(everything(load(Tabular(*CENSUS), "label-dot"))["y"]).tolist() == [86, 74]
    assert np.bincount(everything(load(Tabular(*CLINIC), "label-case"))["y"]).tolist() == [62, 58]
    written = load(Tabular(*CLINIC, categorical_columns=("outcome",)), "label-case")
    assert written.class_names == ["NO", "No", "YES", "Yes", "no", "yes"]


@pytest.mark.parametrize(
    ("name", "columns"), [("train-test-tables", CLINIC), ("trains-on-test-file", CENSUS)]
)
def test_a_folders_test_table_is_the_test_split(name, columns):
    data = load(Tabular(*columns), name)
    assert (data.train.sizes().tolist(), data.test.sizes().tolist()) == ([30] * 4, [10] * 4)
    (test_file,) = (INPUTS / name).glob("*test*")
    alone = everything(load(Tabular(*columns), test_file))
    assert sorted(join(data.test)["numbers"].tolist()) == sorted(alone["numbers"].tolist())


def test_clients_are_named_after_their_files():
    data = load(Tabular("outcome"), "csv-per-client")
    expected = {"north": 50, "south": 40, "east": 30, "west": 20}
    assert sizes(data.train, data.test) == {f"hospital_{k}": n for k, n in expected.items()}
    data = load(Classification(), "npz-per-client/plain")
    assert sizes(data.train) == {"0": 30, "1": 24, "2": 18}
    assert sizes(data.test) == {"0": 9, "1": 9, "2": 6}
    assert len(data.class_names) == 3 and data.has_natural_clients
    np.testing.assert_equal(
        data.test[1]["x"], np.load(INPUTS / "npz-per-client/plain/test/1.npz")["x"]
    )


@pytest.mark.parametrize(
    ("name", "clients"),
    [("by-class", {"all": 30}), ("by-client", {"east": 15, "north": 15, "south": 15})],
)
def test_folders_of_images(name, clients):
    data = load(Classification(), f"image-folder/{name}")
    assert sizes(data.train, data.test) == clients and data.images.shape == (8, 8, 1)
    assert data.class_names == ["cross", "horizontal", "vertical"]
    assert data.has_natural_clients == (name == "by-client")


CLINIC_FLAGS = "--task=tabular --tabular_client_column=site --tabular_label_column=outcome"


@pytest.mark.parametrize(
    ("name", "flags", "messages"),
    [
        (
            "no-header/census.data",
            "--task=tabular --tabular_client_column=north '--tabular_label_column=<=50K'",
            ["row 1 looks like data", "--tabular_header=false"],
        ),
        (
            "no-header/heart.data",
            "--task=tabular --tabular_label_column=5 --partition=iid --num_clients=4",
            ["no header", "--tabular_header=false"],
        ),
        (
            "one-of-many-tables/by-name",
            CLINIC_FLAGS,
            ["cohort_2021.csv", "cohort_2022.csv", "external_validation.csv"],
        ),
        (
            "one-of-many-tables/by-format",
            CLINIC_FLAGS,
            ["pilot.csv (40 rows)", "cohort.xlsx (120 rows)"],
        ),
        ("lfs-pointer/clinic.csv", CLINIC_FLAGS, ["48,211,904 bytes", "git lfs pull"]),
        ("lfs-pointer", "--task=classification", ["48,211,904 bytes", "git lfs pull"]),
        (
            "npz-per-client/pickled",
            "--task=classification",
            [
                "data is a pickled",
                'd = np.load(f, allow_pickle=True)["data"].item()',
                'np.savez(f, x=d["x"], y=d["y"])',
            ],
        ),
    ],
)
def test_refusals_name_the_cause(cli, name, flags, messages):
    done = cli("run", f"--data_path={INPUTS / name}", *shlex.split(flags))
    assert done.status == 2 and not [text for text in messages if text not in done.err]


def test_the_advice_on_joining_cohorts_works():
    for path in (INPUTS / "one-of-many-tables/by-name").iterdir():
        shutil.copy(path, path.name.replace("cohort", "part-cohort"))
    data = load(Tabular(*CLINIC), Path().resolve())
    assert (len(everything(data)["y"]), data.validation.sizes().sum()) == (200, 40)


def test_regression_converges_at_its_default_rate():
    flags = {
        "task": "tabular",
        "data_path": INPUTS / "regression-default-diverges/voice.csv",
        "tabular_client_column": "site",
        "tabular_label_column": "score",
        "tabular_objective": "regression",
    }
    result = fedopt.run(**flags, total_rounds=10)
    assert result.metrics["test/loss"].iloc[-1] < 1


def test_a_renamed_column_changes_the_inputs_names():
    first, renamed = (
        load(Tabular(*CLINIC), f"warm-start-renamed/{name}.csv") for name in ("first", "renamed")
    )
    assert first.input_names == ["age", "bmi", "glucose", "smoker=current", "smoker=never"]
    assert renamed.input_names[:3] == ["bmi", "glucose", "patient_age"]


@pytest.mark.parametrize(
    ("name", "task", "digests"),
    [
        ("warm-start-renamed/first.csv", Tabular(*CLINIC), "6c59202b3aa5c311 01d282b29b875693"),
        ("train-test-tables/test.csv", Tabular(*CLINIC), "736e0a84bfeafa27 68daf467093e0152"),
        ("npz-per-client/plain/train/0.npz", Classification(), "26f12ec6af063ac1 e1f74149edb7a378"),
        (
            "school/school.csv",
            Tabular("score", "school", keep_columns=("*",)),
            "694b41bae75cb71d 08370be2ddfe25a9",
        ),
    ],
)
def test_fingerprints_and_rows_stay_as_stored_runs_know_them(name, task, digests):
    data = load(task, name if (INPUTS / name).exists() else real_data(name))
    rows = fingerprint.of_clients(data.train, data.test)
    assert f"{data.fingerprint[:16]} {rows[:16]}" == digests


def test_a_warm_start_onto_a_renamed_column_is_refused_with_both_names():
    flags = {"task": "tabular", "tabular_label_column": "outcome", "tabular_client_column": "site"}
    first = fedopt.run(**flags, data_path=INPUTS / "warm-start-renamed/first.csv", total_rounds=0)
    with pytest.raises(fedopt.InputError, match=r": age only there; patient_age only here\."):
        renamed = INPUTS / "warm-start-renamed/renamed.csv"
        fedopt.run(**flags, data_path=renamed, initial_weights=first.folder)


@pytest.mark.parametrize(
    ("header", "message"),
    [("a,age,b,c", r": age only here\."), ("b,c", r": a only there\.")],
)
def test_a_warm_start_names_only_the_columns_that_differ(header, message, tmp_path):
    def run(columns, **flags):
        path, numbers = tmp_path / f"{columns}.csv", range(columns.count(",") + 1)
        rows = [",".join(str((i + j) % 7 / 2) for j in numbers) + f",{i % 2},s" for i in range(20)]
        path.write_text("\n".join([f"{columns},y,site", *rows]))
        flags |= {"tabular_label_column": "y", "tabular_client_column": "site"}
        return fedopt.run(task="tabular", data_path=path, total_rounds=0, **flags)

    with pytest.raises(fedopt.InputError, match=message):
        run(header, initial_weights=run("a,b,c").folder)
