"""Other tools' CSV files, alone and beside our runs."""

from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt.analysis import load_runs
from tests.analysis.made_up import make_run, report, summary
from tests.support import ROOT

OWN = ROOT / "tests/fixtures/own-results"
PLAIN = "round,train_loss,val_accuracy\n1,2.5,0.25\n2,1.5,0.75\n"


def write(path, text=PLAIN, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def test_a_folder_of_histories(cli):
    last = load_runs(OWN).groupby("run", observed=True).tail(1)
    assert last[["run", "method", "seed", "round_num", "eval/accuracy"]].to_numpy().tolist() == [
        ["fedavg_seed1", "fedavg", 1, 20, 0.7880],
        ["fedavg_seed2", "fedavg", 2, 20, 0.8045],
        ["fedprox_seed1", "fedprox", 1, 20, 0.8425],
        ["fedprox_seed2", "fedprox", 2, 20, 0.8409],
    ]
    assert cli("report", OWN, "--noplots", "--window=1", "--metric=val_accuracy").status == 0
    means = {row["method"]: float(row["mean"]) for row in summary()}
    assert means == pytest.approx({"fedavg": 0.79625, "fedprox": 0.8417})


@pytest.mark.parametrize(
    "path, place, method, seed",
    [
        ("x/fedavg_seed3.csv", "x", "fedavg", 3),
        ("x/fedavg_seed3.csv", "x/fedavg_seed3.csv", "fedavg", 3),
        ("x/fedavg/seed_3/metrics.csv", "x", "fedavg", 3),
        ("x/fedavg/seed_3/metrics.csv", "x/fedavg/seed_3", "fedavg", 3),
        ("x/results/Fed Avg-run3/LOG.CSV", "x", "Fed Avg", 3),
        ("x/fedprox_mu0.1/seed=3.csv", "x", "fedprox_mu0.1", 3),
        ("x/task=digits/lr=0.1,seed=3/history.csv", "x", "lr=0.1", 3),
        ("x/rerun3/history.csv", "x", "rerun3", None),
        ("x/NA/history.csv", "x", "NA", None),
    ],
)
def test_the_path_names_the_method_and_the_seed(path, place, method, seed):
    write(path)
    row = load_runs(place).iloc[0]
    assert (row.method, row.get("seed")) == (method, seed)


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("Round;Train Loss;Val Acc\r\n1;2,5;0,25\r\n2;1,5;0,75\r\n", "utf-8-sig"),
        ("server_round\tloss/train\taccuracy/valid\n2\t1.5\t75%\n1\t2.5\t25%", "utf-16"),
        (",round,loss,val_loss,val_accuracy,note\n0,1,2.5,9,25,ok\n1,2,1.5,9,75,\n", "utf-8"),
        ("Résultats\n\ncomm round,training_loss,accuracy\n1,2.5,.25\n2,1.5,.75\n", "cp1252"),
        ("round,train_loss,test_acc\n1,2.5,0.25\n2,1.5,0.75\n", "utf-8"),
    ],
)
def test_columns_as_people_name_them(text, encoding):
    write("x/a.csv", text, encoding)
    frame = load_runs("x")[["round_num", "train/loss", "eval/accuracy"]]
    assert frame.to_numpy().tolist() == [[1, 2.5, 0.25], [2, 1.5, 0.75]]


def test_one_file_of_many_runs_keeps_names_that_look_like_gaps():
    names = ["NA", "None", "null"]
    rows = [
        f"{name},{seed},{alpha},{number},{number / 100 + seed / 10 + alpha / 100}"
        for name in names
        for seed in (1, 2)
        for alpha in (1, 10)
        for number in (0, 10)
    ]
    write("x/all.csv", "\n".join(["method,seed,partition_dirichlet_alpha,round,val_acc", *rows]))
    found = report("x", compare="partition_dirichlet_alpha")
    assert found.comparison.method.tolist() == np.repeat(names, 2).tolist()
    np.testing.assert_allclose(found.comparison["mean"], [0.26, 0.35] * 3)
    assert set(found.comparison.seeds) == {2}


@pytest.mark.parametrize("other", ["fedavg ", "Fed Avg.", "ＦｅｄＡｖｇ"])
def test_rows_of_one_run_may_be_spelt_unevenly(other):
    write("x/all.csv", f"Method;Seed;Round;Acc\nFedAvg;0;1;0,25\n{other};0,0;2;0,5\n")
    frame = load_runs("x")[["run", "method", "seed", "eval/accuracy"]]
    assert frame.to_numpy().tolist() == [["all/FedAvg/0", "FedAvg", 0, v] for v in (0.25, 0.5)]


def test_a_baseline_stands_beside_our_runs_on_a_metric_that_both_have():
    make_run("ours", [0.5, 0.6], test=0.9)
    write("theirs/FedAvg_seed7.csv", PLAIN.replace("0.25", "25").replace("0.75", "75"))
    write("theirs/patients.csv", "age,background,loss\n1,2,3\n")
    found = report("runs", "theirs", out="theirs/report")
    assert found.summary[["task", "method", "metric", "mean"]].to_numpy().tolist() == [
        ["digits", "FedAvg", "eval/accuracy", 0.6],
        ["digits", "FedAvg (imported)", "eval/accuracy", 0.75],
    ]
    warnings = " ".join(found.warnings)
    assert "From another tool: FedAvg (imported)" in warnings and "as a percentage" in warnings
    assert "missing seeds" not in warnings
    assert report("runs", "theirs").warnings == found.warnings


def test_among_several_tables_the_path_tells_which():
    for size in (10, 20):
        make_run(str(size), [0.5, 0.6], num_clients=size)
    write("x/task=digits,num_clients=20/placed.csv")
    write("x/lost.csv")
    found = report("runs", "x")
    tables = dict(zip(found.summary.method, found.summary.task, strict=True))
    assert (tables["placed"], tables["lost"]) == ("digits (num_clients=20)", "unknown task")
    assert "Nothing tells which of our tables is for lost" in found.warnings[0]
    assert found.summary.command.isna().sum() == 2


@pytest.mark.parametrize("cell", ["nan", "inf", ""])
def test_a_history_that_ends_in_a_bad_loss_diverged(cell):
    write("x/a.csv", f"{PLAIN}3,{cell},0.1\n")
    assert set(load_runs("x").status) == {"diverged"}


def test_bytes_are_not_added_up_over_rounds_that_are_left_out():
    header = "round,val_acc,bytes_up,bytes_down\n"
    write("x/every.csv", f"{header}1,0.1,1,2\n2,0.9,1,2\n")
    write("x/sparse.csv", f"{header}1,0.1,1,2\n5,0.9,1,2\n")
    found = report("x", x="bytes", target=0.5)
    np.testing.assert_array_equal(found.summary.bytes_to_target, [6, np.nan])


@pytest.mark.parametrize(
    "text, message",
    [
        (f"{PLAIN}2,1,0.5\n", "has round 2 twice"),
        (f"{PLAIN}2.5,1,0.5\n", "not a whole number"),
        (f"{PLAIN}1e300,1,0.5\n", "not a whole number"),
        (f"{PLAIN}3,oops,0.5\n", "holds 'oops'"),
        (f"{PLAIN}3,1", "cut short"),
        ("round,rounds,acc\n1,1,1\n", "--round_column must say whether round or rounds"),
        ("round,val_acc,valid_accuracy\n1,1,1\n", "both mean eval/accuracy"),
        ("round,run,acc\n1,fedavg,1\n1,fedprox,1\n", "which is no seed"),
        ("round,seed,acc\n1,1,1\n2,,1\n", "column seed is empty"),
    ],
)
def test_a_history_that_cannot_be_trusted_is_named(text, message):
    write("x/a.csv", text)
    with pytest.raises(fedopt.InputError, match=message):
        load_runs("x")
