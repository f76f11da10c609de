"""Files as other tools write them: read where they mean one thing, and otherwise refused."""

from pathlib import Path

import pytest

import fedopt
from fedopt.analysis import load_runs
from tests.analysis.made_up import report, text_of

FLOWER = """
    round,loss_centralized,loss_distributed,accuracy_centralized,accuracy_distributed
    0,2.3,,0.1,
    1,1.0,1.1,0.6,0.55
    2,0.8,0.9,0.7,0.65
"""
WANDB = """
    "Step","fedavg - Test/Acc","fedavg - Test/Acc__MIN","moon - Test/Acc","moon - Test/Acc__MAX"
    "1","0.31","0.30","0.335","0.34"
    "2","0.64","0.60","0.665","0.70"
"""
TOP_K = "round,val_top5_acc,val_top1_acc | 1,0.8,0.4 | 2,0.9,0.5"
TWO_COUNTERS = "epoch,step,train_loss,val_acc | 0,9,2, | 0,9,,0.5 | 1,19,1, | 1,19,,0.6"


def write(**files):
    """A bar stands for a line's end."""
    Path("x").mkdir(exist_ok=True)
    for name, text in files.items():
        lines = text.strip().replace("|", "\n").splitlines()
        Path("x", f"{name}.csv").write_text("".join(f"{line.strip()}\n" for line in lines))


def results(**flags):
    rows = report("x", **flags).summary
    return dict(zip(rows.method, rows["mean"].round(6), strict=True))


@pytest.mark.parametrize(
    "text, metric, expected",
    [
        (
            "round,centralized_loss,centralized_accuracy | 1,1.9,0.31 | 2,1.1,0.64",
            "eval/centralized_accuracy",
            {"a": 0.64},
        ),
        (
            "round,fedavg_accuracy_percent,fedprox_accuracy_percent | 1,31.0,33.5 | 2,64.0,66.5",
            "eval/accuracy",
            {"fedavg": 0.64, "fedprox": 0.665},
        ),
        (WANDB, "test/accuracy", {"fedavg": 0.64, "moon": 0.665}),
        (WANDB.replace("Step", "Round"), "test/accuracy", {"fedavg": 0.64, "moon": 0.665}),
        (
            "Epochs,Train Loss,Test Loss,Test accuracy | 0,2.0,1.9,0.31 | 1,1.2,1.1,0.64",
            "test/accuracy",
            {"a": 0.64},
        ),
        ("method,round,test_error | A,1,0.5 | B,1,0.1", "test/error", {"A": 0.5, "B": 0.1}),
        (
            "round,train_loss,val_acc | 1,2.0, | 1,,0.5 | 2,1.0, | 2,,0.6",
            "eval/accuracy",
            {"a": 0.6},
        ),
        (
            "round,train_loss,val_loss,val_acc | 1,2,nan,nan | 2,1,1.1,0.6 | 3,0.9,nan,nan",
            "eval/accuracy",
            {"a": 0.6},
        ),
    ],
)
def test_columns_that_mean_one_thing(text, metric, expected):
    write(a=text)
    assert results() == expected
    assert set(report("x", plots=True).summary.metric) == {metric}


@pytest.mark.parametrize(
    "text, named, flags, expected",
    [
        (FLOWER, ["centralized", "distributed"], {"metric": "accuracy_distributed"}, 0.65),
        (FLOWER, ["--metric=eval/accuracy_centr"], {"metric": "eval/accuracy_centralized"}, 0.7),
        (TOP_K, ["top5", "top1"], {"metric": "val_top1_acc"}, 0.5),
        ("round,score | 1,2 | 2,3", ["round, score"], {"metric": "max:score"}, 3),
        ("round,test_skill | 1,0.2 | 2,0.3", ["skill"], {"metric": "max:test_skill"}, 0.3),
        ("t,acc | 1,0.2 | 2,0.3", ["a.csv", "t, acc"], {"round_column": "t"}, 0.3),
        (TWO_COUNTERS, ["epoch or step"], {"round_column": "epoch"}, 0.6),
    ],
)
def test_otherwise_the_columns_and_the_flag_that_decides_are_named(
    cli, text, named, flags, expected
):
    write(a=text)
    status, _, err = cli("report", "x")
    assert status == 2 and not Path("report").exists()
    assert all(part in err for part in [*named, *(f"--{flag}" for flag in flags)]), err
    assert results(**flags) == {"a": expected}


def test_a_round_column_that_no_file_has_is_refused():
    write(a=TOP_K)
    with pytest.raises(fedopt.InputError, match="'turn', but no file of another tool has that"):
        report("x", round_column="turn")


def test_beside_test_columns_bare_ones_are_training_metrics():
    write(a="round,loss,accuracy,test_loss,test_accuracy | 1,1,0.9,2,0.5 | 2,0.5,0.99,1.9,0.6")
    row = report("x", target=0.85).summary.iloc[0]
    assert (row["mean"], row.seeds_at_target) == (0.6, 0)
    assert load_runs("x")["train/accuracy"].tolist() == [0.9, 0.99]


@pytest.mark.parametrize("cell", ["", "nan"])
def test_a_seed_whose_loss_ends_blank_is_not_averaged(cli, cell):
    start = "round,test_loss,test_accuracy | 1,2.0,20"
    write(
        fedavg_seed_1=f"{start} | 2,1.0,60 | 3,0.8,70",
        fedavg_seed_2=f"{start} | 2,1.1,61 | 3,0.8,72",
        fedavg_seed_3=f"{start} | 2,{cell},10 | 3,{cell},10",
    )
    status, out, err = cli("report", "x", "--noplots")
    assert (
        status == 0 and "2 done, 1 diverged" in out and "fedavg diverged" in " ".join(out.split())
    )
    assert "since fedavg_seed_3 diverged" in err and "test accuracy of 71.00 ± 1.41" in err


@pytest.mark.parametrize(
    "text, status, last_round",
    [
        ("round,test_mse | 1,2 | 2,90 | 3, | 4,", "diverged", 4),
        ("round,train_loss,test_loss | 1,2, | 2,1,1 | 3,1, | 4,1,1 | 5,1,", "done", 5),
        ("round,train_loss,test_loss | 1,2, | 2,1, | 3,,0.9", "done", 3),
        ("round,train_loss,test_loss | 1,2,2 | 2,9,inf", "diverged", 2),
        ("round,test_acc | 1,0.2 | 2,0.5 | 3, | 4,", "done", 2),
    ],
)
def test_a_gap_is_told_from_a_lost_loss(text, status, last_round):
    write(a=text)
    last = load_runs("x").iloc[-1]
    assert (last.status, last.round_num) == (status, last_round)


def test_the_seeds_of_a_method_have_one_unit():
    write(a_seed1="round,val_acc | 1,0.4 | 2,0.9", a_seed2="round,val_acc | 1,0.7 | 2,1.4")
    assert results() == {"a": 0.0115}
    write(a_seed2="round,val_acc | 1,45 | 2,88")
    with pytest.raises(fedopt.InputError, match="may be shares beside percentages"):
        results()


def test_a_seed_that_ends_early_counts_only_on_request():
    write(a_seed1="round,test_acc | 1,0.2 | 2,0.9", a_seed2="round,test_acc | 1,0.3")
    write(b_seed1="round,test_acc | 1,0.4")
    assert results() == {"a": 0.9, "b": 0.4}
    assert any("a_seed2 is left out" in warning for warning in report("x").warnings)
    assert results(count_short_seeds=True) == {"a": 0.6, "b": 0.4}


@pytest.mark.parametrize(
    "rows, message", [("1,0.2 | 2,tensor(nan)", "'tensor(nan)'"), ("1, | 2,", "has no figure")]
)
def test_a_seed_that_cannot_be_read_is_not_passed_over(cli, rows, message):
    write(a_seed1="round,test_acc | 1,0.2 | 2,0.9", a_seed2=f"round,test_acc | {rows}")
    status, _, err = cli("report", "x")
    assert status == 2 and message in err and "--skip_damaged" in err
    assert results(skip_damaged=True) == {"a": 0.9}


def test_nor_is_a_link_to_a_seed_that_is_gone():
    write(a_seed1="round,test_acc | 1,0.9")
    Path("x/a_seed2.csv").symlink_to("gone.csv")
    with pytest.raises(
        fedopt.InputError, match=r"a_seed2\.csv cannot be read: it is a broken link"
    ):
        results()
    assert results(skip_damaged=True) == {"a": 0.9}


def test_a_table_that_is_no_history_stops_no_report():
    write(a="round,test_acc | 1,0.9", final="method,accuracy | a,0.9", times="round,seconds | 1,7")
    assert results() == {"a": 0.9}
    assert "final.csv has no column of rounds" in report("x").warnings[0]


def test_a_caption_says_where_test_rows_stand_beside_validation_rows():
    write(a="round,test_acc | 1,0.2 | 2,0.3", b="round,val_acc | 1,0.2 | 2,0.4")
    assert results() == {"a": 0.3, "b": 0.4}
    assert "on test rows for a, and on validation rows for b" in text_of("summary.tex")
