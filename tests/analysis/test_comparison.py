"""The table of methods by scenarios, and the control of its rows."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedopt
from tests.analysis.made_up import make_run, report, summary, text_of

ALPHA = "partition_dirichlet_alpha"


def cells(found, flag):
    frame = found.comparison.astype(object).where(found.comparison.notna(), None)
    return {(row["method"], row[flag]): row["mean"] for _, row in frame.iterrows()}


def test_every_cell_equals_a_pandas_calculation(cli):
    draws = np.random.default_rng(0)
    grid = itertools.product("ABCDE", (10, 0.1, 1), (0.1, 0.3), (1, 2, 3))
    for number, (method, alpha, rate, seed) in enumerate(grid):
        flags = {ALPHA: alpha, "client_learning_rate": rate, "data": {"fingerprint": str(alpha)}}
        train, test = draws.random(20).tolist(), draws.random()
        make_run(str(number), train, test=test, method=method, seed=seed, **flags)
    assert cli("report", "runs", f"--compare={ALPHA}", "--noplots").status == 0

    rounds, setting = fedopt.analysis.load_runs("runs"), ["method", ALPHA, "client_learning_rate"]
    by_setting = rounds[rounds.round_num > 18].groupby(setting, observed=True)
    winners = by_setting["train/accuracy"].mean().groupby(setting[:2], observed=True).idxmax()
    expected = by_setting["test/accuracy"].agg(["mean", "std", "count"]).loc[winners].reset_index()
    assert expected.groupby("method", observed=True).client_learning_rate.nunique().max() == 2
    written = pd.read_csv("report/comparison.csv")
    assert list(written.columns) == ["method", ALPHA, "mean", "std", "seeds"]
    assert list(written.method) == list(expected.method)
    columns = [ALPHA, "mean", "std"]
    np.testing.assert_allclose(written[[*columns, "seeds"]], expected[[*columns, "count"]], 1e-12)

    latex = Path("report/comparison.tex").read_text()
    printed = re.findall(r"(textbf\{)?([\d.]+) \$\\pm\$ ([\d.]+)", latex)
    best = expected["mean"] == expected.groupby(ALPHA)["mean"].transform("max")
    assert printed == [
        ("textbf{" * is_best, f"{100 * mean:.2f}", f"{100 * std:.2f}")
        for is_best, mean, std in zip(best, expected["mean"], expected["std"], strict=True)
    ]
    assert r"Method & 0.1 & 1 & 10 \\" in latex


def test_all_columns_have_one_target():
    make_run("hard", [0.3, 0.5, 0.6, 0.6], **{ALPHA: 0.1})
    make_run("easy", [0.6, 0.7, 0.9, 0.9], **{ALPHA: 10})
    assert report().summary.target.tolist() == [0.57, 0.86]
    found = report(compare=ALPHA)
    assert found.summary[["target", "rounds_to_target"]].to_numpy().tolist() == [
        [0.57, 3],
        [0.57, 1],
    ]
    assert "Rounds to 57%" in text_of("to_target.md")
    assert "| FedAvg | 3 | 1 |" in text_of("to_target.md")


def test_privacy_budgets_across_keep_a_method_in_one_row():
    make_run("open", test=0.9)
    for epsilon in (8, 1):
        make_run(str(epsilon), test=epsilon / 10, clip_norm=1, dp_target_epsilon=epsilon)
    found = report(compare="dp_target_epsilon", rename={"dp_target_epsilon": "ε"})
    expected = {("FedAvg", 1): 0.1, ("FedAvg", 8): 0.8, ("FedAvg", None): 0.9}
    assert cells(found, "dp_target_epsilon") == expected
    assert "| Method | 1 | 8 | unset |" in text_of("comparison.md")
    assert r"\multicolumn{3}{c}{$\varepsilon$}" in text_of("comparison.tex")


def test_a_flag_that_does_not_apply_is_not_its_default():
    make_run("plain", test=0.1)
    make_run("default", test=0.2, compression="quantize")
    make_run("coarse", test=0.3, compression="quantize", compression_bits=2)
    assert cells(report(compare="compression_bits"), "compression_bits") == {
        ("FedAvg", None): 0.1,
        ("FedAvg (quantize)", 2): 0.3,
        ("FedAvg (quantize)", 8): 0.2,
    }


def test_each_attack_gets_a_table_with_the_clean_runs_in_it():
    make_run("clean", test=0.9)
    for attack, share in itertools.product(("scale", "flip_labels"), (0.1, 0.3)):
        make_run(f"{attack}{share}", test=share, corruption=attack, corrupted_fraction=share)
    frame = report(compare="corrupted_fraction").comparison
    assert frame.groupby("table")["mean"].apply(list).to_dict() == {
        f"digits (corruption={attack}) by corrupted_fraction": [0.9, 0.1, 0.3]
        for attack in ("scale", "flip_labels")
    }


def test_tasks_across_have_their_own_metrics_and_gaps():
    make_run("a", [0.2, 0.6], test=0.75, method="A")
    make_run("b", [0.2, 0.6], method="B", status="diverged")
    make_run("c", [3, 2], evals=[4, 3, 2], test=1.5, metric="loss", method="A", task="synthetic")
    frame = report(compare="task").comparison
    assert frame.metric.tolist() == ["test/accuracy", "test/loss", "test/accuracy"]
    assert "| A | 75.00 | 1.500 | | B | diverged | – |" in text_of("comparison.md")
    assert "Column synthetic: Test loss." in text_of("comparison.md")
    assert "digits (to 57%) | synthetic (to 2.1)" in text_of("to_target.md")


def test_columns_that_differ_in_more_than_the_flag_say_so():
    make_run("a", num_clients=10, **{ALPHA: 0.1})
    make_run("b", num_clients=20, **{ALPHA: 1})
    assert "The columns also differ in num_clients." in str(report(compare=ALPHA)).replace(
        "\n ", ""
    )


def test_other_data_is_another_table_or_a_column():
    for file, alpha in itertools.product("ab", (0.1, 1)):
        facts = {"data": {"fingerprint": f"{file}{alpha}"}, "recorded": {"data_path": file}}
        make_run(f"{file}{alpha}", test=alpha, **facts, **{ALPHA: alpha})
    tables = report(compare=ALPHA).comparison.table
    assert tables.tolist() == [f"digits (data_path={file}) by {ALPHA}" for file in "aabb"]
    assert report(compare="data_path").comparison.data_path.tolist() == list("abab")


def test_a_row_has_one_name_in_all_columns():
    make_run("a", dropout_probability=0.5, **{ALPHA: 0.1})
    make_run("b", dropout_probability=0.5, **{ALPHA: 1})
    make_run("c", **{ALPHA: 1})
    methods = report(compare=ALPHA).comparison.method
    assert methods.tolist().count("FedAvg (dropout_probability=0.5)") == 2


def test_a_plugins_declared_scenario_gets_tables_of_its_own():
    make_run("earlier", test=0.25, recorded={"noisy_level": 1})
    make_run("later", test=0.75, recorded={"noisy_level": 2})
    assert len(report().summary) == 1
    roles = {"roles": {"noisy_level": "scenario"}}
    make_run("declared", test=0.5, recorded={"noisy_level": 3}, fields=roles)
    assert report().summary.task.tolist() == [f"digits (noisy_level={n})" for n in (1, 2, 3)]


def test_partition_seeds_can_count_as_seeds(cli):
    for split, method in itertools.product((1, 2, 3), "AB"):
        options = {"partition_seed": split, "method": method, "data": {"fingerprint": str(split)}}
        make_run(f"{method}{split}", test=split / 10 + (method == "A") / 2, **options)
    assert "--replicate=partition_seed" in cli("report", "runs", "--noplots").err
    assert len(summary()) == 6
    found = report(replicate="partition_seed")
    figures = found.summary[["mean", "std", "seeds"]]
    np.testing.assert_allclose(figures, [[0.7, 0.1, 3], [0.2, 0.1, 3]])
    assert found.differences.pairs.tolist() == [3] and found.warnings == []

    make_run("edited", partition_seed=1, seed=2, method="A", data={"fingerprint": "other"})
    with pytest.raises(fedopt.InputError, match="the data of digits changed"):
        report(replicate="partition_seed")


def test_methods_are_chosen_ordered_and_renamed(cli):
    adam = {f"{side}_optimizer": "adam" for side in ("client", "server")}
    rates = {f"{side}_learning_rate": 0.1 for side in ("client", "server")}
    make_run("best", test=0.9)
    make_run("scaffold", test=0.3, algorithm="scaffold", recorded=adam | rates)
    for mu in (1, 2):
        make_run(f"prox{mu}", test=mu / 10, algorithm="fedprox", fedprox_mu=mu)

    def rows(*flags):
        finished = cli("report", "runs", "--noplots", "--by=fedprox_mu", *flags)
        return [row["method"] for row in summary()] if finished.status == 0 else finished.err

    scaffold, prox = "SCAFFOLD (server Adam, client Adam)", "FedProx (fedprox_mu={})".format
    assert rows(f"--methods={scaffold}, FedProx") == [scaffold, prox(1), prox(2)]
    assert "**30.00**" in text_of("summary.md") and "FedAvg" not in text_of("summary.md")
    renames = [f"--rename={prox(2)}=Ours, μ=2", "--rename=FedProx=Prox"]
    assert rows(*renames) == ["FedAvg", "Prox (fedprox_mu=1)", "Ours, μ=2", scaffold]
    assert rows(*renames, "--methods=Ours, μ=2,FedAvg") == ["Ours, μ=2", "FedAvg"]
    assert "two rows called FedAvg" in rows(f"--rename={scaffold}=FedAvg")
