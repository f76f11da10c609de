"""Differences between methods, costs to the target, personal models and halving."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.analysis.made_up import make_run, report, text_of


def seeds_of(method, results, first=1):
    for seed, result in enumerate(results, first):
        make_run(f"{method}{seed}", test=float(result), method=method, seed=seed)


@pytest.mark.parametrize("count", [2, 3, 10])
@pytest.mark.parametrize("is_paired", [True, False])
def test_an_interval_ends_where_scipys_test_gives_five_percent(count, is_paired):
    draws = np.random.default_rng(count)
    best, other = draws.uniform(0.6, 0.9, count), draws.uniform(0.2, 0.4, count + 1)
    seeds_of("A", best)
    seeds_of("B", other, first=1 if is_paired else 50)
    (row,) = report().differences.itertuples()
    assert (row.method, row.best, row.pairs) == ("B", "A", count * is_paired)
    for end in (row.low, row.high):
        if is_paired:
            test = stats.ttest_rel(other[:count] - end, best)
        else:
            test = stats.ttest_ind(other - end, best, equal_var=False)
        assert test.pvalue == pytest.approx(0.05, rel=1e-6)
    assert row.low < row.difference < row.high


def test_pairing_sees_a_small_steady_gap_and_not_a_large_unsteady_one(cli):
    seeds_of("Best", [0.50, 0.70, 0.90])
    seeds_of("Steady", [0.49, 0.689, 0.891])
    seeds_of("Unsteady", [0.55, 0.50, 0.80])
    seeds_of("Lone", [0.1])
    out = cli("report", "runs", "--noplots", "--compare=task").out
    assert "Best is not significantly better than Unsteady." in out
    # The gaps are -1, -1.1 and -0.9, and t is 4.303, so the margin is 4.303 × 0.1 / √3 = 0.25.
    assert "| Steady | −1.00 | −1.25 to −0.75 | 3 | worse |" in text_of("differences.md")
    assert "| Lone | −60.00 | – | – | one seed |" in text_of("differences.md")
    assert "| Steady | 69.00 ± 20.05 | | Unsteady | *61.67 ± 16.07* |" in text_of("comparison.md")


def test_the_lowest_loss_is_the_best():
    for seed in (1, 2, 3):
        make_run(f"a{seed}", metric="loss", test=seed, seed=seed, method="A")
        make_run(f"b{seed}", metric="loss", test=seed + 2, seed=seed, method="B")
    (row,) = report().differences.itertuples()
    assert (row.best, row.difference, row.low, row.distinct) == ("A", 2, 2, True)


def costs(up, clock):
    columns = {"train/bytes_up": [None, *up], "train/bytes_down": [None] + [1000] * len(up)}
    return columns | {"clock/seconds": [None, *clock]}


def test_bytes_and_seconds_to_the_target():
    spent = costs([500, 1500, 0, 9000], [2, 5, 9, 20])
    make_run("a1", [0.2, 0.6, 0.7, 0.8], columns=spent, method="A")
    make_run("a2", [0.2, 0.3, 0.7, 0.8], columns=spent, method="A", seed=2)
    make_run("never", [0.2] * 4, columns=spent, method="B")
    make_run("unrecorded", [0.9] * 4, method="C")
    found = report(x="bytes", target=0.5)
    # The seeds get there in rounds 2 and 3, with 4,000 and 5,000 bytes.
    np.testing.assert_array_equal(found.summary.bytes_to_target, [4500, math.nan, math.nan])
    assert found.summary.rounds_to_target[0] == 2.5
    table = text_of("summary.md")
    assert all(cell in table for cell in ("kB to 50%", "| 2 | 4.50 |", "| > 15.0 |", "| 1 | – |"))
    assert any("C has no curve and no bytes to the target" in text for text in found.warnings)
    assert report(x="clock", target=0.5).summary.seconds_to_target[0] == 7
    assert "Seconds to 50%" in text_of("summary.md")


def personal_grid(split):
    """A small λ fits the training rows best, and a large one the held-out rows."""
    for method, is_personal in (("Ditto", True), ("FedProx", False)):
        for weight, train, held_out in ((0.01, 0.99, 0.6), (1, 0.8, 0.7)):
            make_run(
                f"{method}{weight}",
                [train] * 2,
                evals=[0.1, held_out, held_out],
                test=held_out,
                method=method,
                data={"personal": is_personal, "eval_split": split},
                recorded={"weight": weight},
                columns={"test/accuracy_global": [None, None, weight / 2]} if is_personal else {},
            )


def test_a_personal_method_is_tuned_on_validation_rows():
    personal_grid("validation")
    found = report(compare="task", select_by="train/accuracy")
    assert found.summary[["selected_by", "tuned"]].to_numpy().tolist() == [
        ["eval/accuracy", "weight=1"],
        ["train/accuracy", "weight=0.01"],
    ]
    np.testing.assert_array_equal(found.summary.global_mean, [0.5, math.nan])
    assert not any("test data" in text for text in found.warnings)
    table = text_of("summary.md")
    assert "| Ditto | **70.00** | 50.00 | 1 |" in table and "| FedProx | 60.00 | – | 1 |" in table
    assert "For Ditto, it is the one with the highest mean validation" in table
    assert "| Ditto, shared model | 50.00 |" in text_of("comparison.md")


@pytest.mark.parametrize("flags", [{}, {"select_by": "accuracy"}])
def test_every_method_is_tuned_on_validation_rows_if_there_are_any(flags):
    personal_grid("validation")
    rows = report(**flags).summary[["selected_by", "tuned", "mean"]]
    assert rows.to_numpy().tolist() == [["eval/accuracy", "weight=1", 0.7]] * 2


def test_a_personal_method_is_never_tuned_without_validation_rows():
    personal_grid("test")
    found = report()
    assert dict(found.summary[["method", "mean"]].to_numpy()) == {
        "Ditto (weight=0.01)": 0.6,
        "Ditto (weight=1)": 0.7,
        "FedProx": 0.6,
    }
    assert sum("Ditto has a row for each setting" in text for text in found.warnings) == 1


@pytest.mark.parametrize(
    "metric, split, is_flattered",
    [
        ("eval/loss", "test", True),
        ("eval/loss", "validation", False),
        ("train/loss", "test", False),
    ],
)
def test_the_caption_tells_of_halving(metric, split, is_flattered):
    facts = {"method": "A", "data": {"eval_split": split}}
    make_run("won", **facts)
    labels = {"labels": {"method": "A", "halving_metric": metric}}
    make_run("lost", status="stopped", client_learning_rate=1, fields=labels, **facts)
    found = report(compare="task")
    ending = " on the test data, which flatters the results." if is_flattered else "."
    for file in ("summary.tex", "comparison.tex"):
        assert f"stopped 1 of 2 settings early, ranking them by {metric}{ending}" in text_of(file)
    assert any("Halving ranked settings on test" in w for w in found.warnings) == is_flattered
