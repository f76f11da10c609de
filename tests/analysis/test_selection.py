"""The report's numbers against hand calculations, and its warnings."""

import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedopt.analysis.compare.measures import mean, spread, window_of
from fedopt.records.manifest import Manifest
from tests.analysis.made_up import make_run, summary, text_of

ADAM = {"server_optimizer": "adam", "server_learning_rate": 0.01}


@pytest.fixture
def report(cli):
    def run(*arguments):
        finished = cli("report", "runs", "--noplots", *arguments)
        assert finished.status == 0, finished.err
        return summary(), finished.err

    return run


def test_the_numbers_match_a_hand_calculation(report):
    # 20 rounds, so the last two count. Rate 0.1 scores (0.7 + 0.8 + 0.9) / 3 = 0.8.
    for seed, ending, test, arrival in [
        (1, [0.6, 0.8], 0.70, 4),
        (2, [0.8, 0.8], 0.74, 7),
        (3, [1.0, 0.8], 0.81, 10),
    ]:
        evals = [0.1] * arrival + [0.5] + [0.4] * (20 - arrival)
        make_run(f"a{seed}", [0.2] * 18 + ending, test=test, evals=evals, seed=seed)
    # Rate 0.3 has the best early rounds, last round, seed and test, but scores 0.79.
    for seed, ending in [(1, [1.0, 1.0]), (2, [0.37, 1.0]), (3, [0.37, 1.0])]:
        make_run(f"b{seed}", [1.0] * 18 + ending, test=0.99, seed=seed, client_learning_rate=0.3)
    for seed, peak in [(1, 0.5), (2, 0.49), (3, 0.5)]:
        make_run(f"c{seed}", [peak] * 20, test=0.6, seed=seed, **ADAM)

    (fedavg, fedadam), _ = report("--target=50%")

    assert (fedavg["method"], fedavg["client_learning_rate"]) == ("FedAvg", "0.1")
    # The deviations from 0.75 are -0.05, -0.01 and 0.06.
    expected = {"score": 0.8, "mean": 0.75, "std": (0.0062 / 2) ** 0.5, "min": 0.7, "max": 0.81}
    expected |= {"seeds": 3, "rounds": 20, "rounds_to_target": 7, "settings_tried": 2}
    assert {name: float(fedavg[name]) for name in expected} == pytest.approx(expected, rel=1e-12)
    assert (fedadam["rounds_to_target"], fedadam["seeds_at_target"]) == ("", "2")
    markdown = " ".join(Path("report/summary.md").read_text().split())
    assert "| FedAvg | **75.00 ± 5.57** | 3 | 7 | 0.1 | 1 |" in markdown
    assert "| FedAdam | 60.00 ± 0.00 | 3 | 2 of 3 seeds | 0.1 | 0.01 |" in markdown
    assert "highest mean training accuracy over the last 2 of 20 rounds" in markdown
    latex = " ".join(Path("report/summary.tex").read_text().split())
    assert r"FedAdam & 60.00 $\pm$ 0.00 & 3 & 2 of 3 seeds & 0.1 & 0.01 \\" in latex

    for other_rule in ("--window=1", "--window=20", "--select_by=test/accuracy"):
        assert report(other_rule)[0][0]["client_learning_rate"] == "0.3"


@pytest.mark.parametrize("length, expected", [(1500, 100), (1000, 100), (200, 20), (11, 2), (0, 1)])
def test_the_default_window(length, expected):
    assert window_of(length, None) == expected


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=9))
def test_mean_and_spread_agree_with_the_standard_library(values):
    assert mean(values) == mean(values[::-1]) == statistics.fmean(values)
    assert spread(values) == pytest.approx(statistics.stdev(values), abs=1e-9)


def test_a_task_without_accuracy_takes_the_lowest_loss(report):
    make_run("low", [3, 2, 1], metric="loss", evals=[4, 3, 2, 1], test=1.25)
    make_run("high", [3, 3, 2], metric="loss", test=0.5, client_learning_rate=1)
    (row,), _ = report()
    assert (row["selected_by"], row["metric"], row["mean"]) == ("train/loss", "test/loss", "1.25")
    # 95% of the way from 4 to 1 is 1.15, which is rounded to the easier side.
    assert (row["target"], row["rounds_to_target"]) == ("1.2", "3.0")


def test_an_evaluation_metric_is_averaged_where_it_was_measured(report):
    make_run("a", [0.5] * 6, evals=[0.1, None, 0.2, None, 0.4, None, 0.8])
    (row,), _ = report("--metric=eval/accuracy", "--window=4")
    assert float(row["mean"]) == pytest.approx(0.6)


@pytest.mark.parametrize("status", ["diverged", "stopped", "failed", "interrupted", "running"])
def test_a_run_that_is_not_done_never_beats_one_that_is(report, status):
    make_run("done", [0.2] * 4)
    make_run("other", [0.9] * 4, status=status, client_learning_rate=1)
    assert report()[0][0]["first_run"] == "done"


@pytest.mark.parametrize("status", ["diverged", "stopped"])
def test_one_bad_seed_rules_out_its_setting(report, status):
    make_run("lucky", [0.9] * 4)
    make_run("unlucky", [0.9] * 4, seed=2, status=status)
    (row,), warnings = report()
    assert (row["status"], row["mean"], row["command"]) == ("no result", "", "")
    why = (
        ", since unlucky diverged" if status == "diverged" else f": none of its settings ({status})"
    )
    assert f"FedAvg has no result{why}" in warnings


def test_a_diverged_seed_still_counts_when_the_others_are_extended(report):
    make_run("lucky", [0.9] * 6)
    make_run("unlucky", [0.9] * 2, seed=2, status="diverged", total_rounds=4)
    make_run("wild", [0.9] * 2, status="diverged", total_rounds=4, client_learning_rate=9)
    make_run("steady", [0.5] * 6, client_learning_rate=0.01)
    (row,), _ = report()
    assert (row["first_run"], row["settings_tried"]) == ("steady", "3")
    assert row["tuned"] == "client_learning_rate=0.01"


def test_a_seed_that_diverged_later_does_not_count_against_a_shorter_setting(report):
    make_run("short", [0.9] * 4)
    make_run("long", [0.9] * 7, seed=2, status="diverged", total_rounds=9)
    assert report()[0][0]["first_run"] == "short"


def test_a_lone_run_does_not_compete_within_a_sweeps_method(report):
    make_run("swept", [0.5] * 4, method="FedAvg")
    make_run("trial", [0.9] * 4, client_learning_rate=1)
    winners = {row["method"]: row["first_run"] for row in report()[0]}
    assert winners == {"FedAvg": "swept", "FedAvg (outside the sweep)": "trial"}


def test_twin_methods_are_warned_of(report):
    make_run("a", fields={"labels": {"methods": '["A", "B"]'}})
    assert "A and B are the same runs" in report()[1]
    make_run("b", seed=2, method="A")
    assert "the same runs" not in report()[1]


def test_runs_in_progress_give_provisional_figures(report):
    make_run("a", [0.2, 0.4], status="running", total_rounds=50)
    (row,), warnings = report()
    assert (row["status"], row["metric"], row["mean"]) == ("interrupted", "eval/accuracy", "0.4")
    assert "provisional" in warnings
    make_run("b", [3, 2], metric="loss", task="emnist_character")
    make_run(
        "c",
        [3, 2],
        metric="loss",
        task="emnist_character",
        num_validation_examples=9,
        status="running",
    )
    assert "no test/loss, so eval/loss stands in" in report("--metric=loss")[1]
    assert "FedAvg †" in Path("report/summary.md").read_text()


def test_seeds_are_pooled_wherever_and_however_they_ran(cli):
    make_run("a", test=0.2, threads=1, recorded={"data_path": "here/x.csv"})
    make_run("a", test=0.4, seed=2, root="more", engine="tff", recorded={"data_path": "x.csv"})
    older = make_run("nested/b", test=0.6, seed=3, rounds_per_checkpoint=7) / "run.json"
    older.write_text(older.read_text().replace('"client_lr_scale": 1.0,', ""))
    assert cli("report", "runs", "more", "runs/results/a", "--noplots").err == ""
    (row,) = summary()
    assert (row["seeds"], float(row["mean"])) == ("3", pytest.approx(0.4))


@pytest.mark.parametrize(
    "other, name",
    [
        ({"task": "emnist_character"}, "emnist_character"),
        ({"partition_dirichlet_alpha": 0.1}, "digits (partition_dirichlet_alpha=0.1)"),
        ({"partition_seed": 2}, "digits (partition_seed=2)"),
        ({"num_clients": 12}, "digits (num_clients=12)"),
        ({"max_eval_clients": 3}, "digits (max_eval_clients=3)"),
        ({"recorded": {"corrupted_fraction": 0.2}}, "digits (corrupted_fraction=0.2)"),
        ({"recorded": {"digits_of_a_plugin": 2}}, "digits (digits_of_a_plugin=2)"),
        ({"data": {"fingerprint": "e" * 64}}, "digits (data eeeeeeeeee)"),
    ],
)
def test_other_data_is_another_table(report, other, name):
    make_run("usual", test=0.25)
    make_run("other", test=0.75, seed=2, **other)
    means = {row["task"]: row["mean"] for row in report()[0]}
    assert means.pop(name) == "0.75"
    assert list(means.values()) == ["0.25"]


def test_privacy_budgets_and_flags_named_by_the_user_do_not_compete(report):
    for noise in (10, 2):
        make_run(f"dp{noise}", clip_norm=1, dp_noise_multiplier=noise)
        make_run(f"prox{noise}", algorithm="fedprox", fedprox_mu=noise)
    private = ["DP-FedAvg (dp_noise_multiplier=2)", "DP-FedAvg (dp_noise_multiplier=10)"]
    assert [row["method"] for row in report()[0]] == [*private, "FedProx"]
    rows, _ = report("--by=fedprox_mu")
    assert [row["method"] for row in rows[2:]] == [f"FedProx (fedprox_mu={mu})" for mu in (2, 10)]


@pytest.mark.parametrize(
    "flags, name",
    [
        ({"algorithm": "heterofl", "heterofl_rolling": True}, "FedRolex"),
        ({"algorithm": "heterofl", "heterofl_rolling": True, "method": "FedRolex"}, "FedRolex"),
        ({"preset": "fedbabu"}, "FedBABU"),
        ({"preset": "fedbabu", "freeze": "*/bias"}, "FedBABU (freeze=*/bias)"),
        ({"preset": "diloco"}, "DiLoCo"),
        ({"freeze": ":head"}, "FedAvg (freeze=:head)"),
    ],
)
def test_a_row_does_not_repeat_what_its_name_says(report, flags, name):
    make_run("plain", **ADAM)
    make_run("named", **flags)
    assert {row["method"] for row in report()[0]} == {"FedAdam", name}


@pytest.mark.parametrize(
    "flags, name",
    [
        ({"server_sgd_momentum": 0.9}, "FedAvgM"),
        (ADAM, "FedAdam"),
        ({"client_optimizer": "adam", "client_learning_rate": 0.1}, "FedAvg (client Adam)"),
        ({"algorithm": "scaffold", **ADAM}, "SCAFFOLD (server Adam)"),
        ({"algorithm": "fedsgd"}, "FedSGD"),
        ({"aggregator": "trimmed_mean"}, "FedAvg (trimmed mean)"),
        ({"method": "Ours", **ADAM}, "Ours"),
        *(
            ({"recorded": {"algorithm": name.lower().replace("-", "")}}, name)
            for name in (
                *("FedDyn", "FedExP", "FedSAM", "MOON", "FedLC", "q-FFL"),
                *("Ditto", "pFedMe", "FedRep", "IFCA", "Local", "Central"),
            )
        ),
        ({"recorded": {"personal_weights": [], "finetune_epochs": 0}}, "FedAvg"),
        ({"recorded": {"personal_weights": ["head/*"]}}, "FedAvg (personal head/*)"),
        ({"recorded": {"personal_weights": ["head/*"], "preset": "fedper"}}, "FedPer"),
        ({"recorded": {"finetune_epochs": 2}, **ADAM}, "FedAdam (fine-tuned)"),
        ({"recorded": {"protocol": "fedbuff"}, **ADAM}, "FedBuff (server Adam)"),
        ({"recorded": {"protocol": "fedasync"}, "algorithm": "fedprox"}, "FedProx (FedAsync)"),
    ],
)
def test_method_names(report, flags, name):
    make_run("a", **flags)
    assert report()[0][0]["method"] == name


def test_a_run_that_two_methods_share_counts_for_both(report):
    path = make_run("shared", method="A") / "run.json"
    manifest = Manifest.read(path)
    manifest.labels["methods"] = '["A", "B"]'
    manifest.write(path)
    make_run("worse", [0.1] * 4, method="B", client_learning_rate=1)
    rows = [(row["method"], row["first_run"], row["settings_tried"]) for row in report()[0]]
    assert rows == [("A", "shared", "1"), ("B", "shared", "2")]


def grid(best, rates=(0.01, 0.1, 1.0), **options):
    for rate in rates:
        for seed in (1, 2):
            train = [0.9 if rate == best else 0.5] * 4
            make_run(f"{rate}_{seed}", train, seed=seed, client_learning_rate=rate, **options)


def test_a_sound_grid_draws_no_warning(report):
    grid(0.1, data={"eval_split": "validation"})
    assert report()[1] == report("--select_by=eval/accuracy")[1] == ""


@pytest.mark.parametrize("best, side", [(0.01, "lower"), (1.0, "higher")])
def test_a_winner_on_the_edge(report, best, side):
    grid(best)
    warning = f"best client_learning_rate, {best:g}, is on the grid's edge. Try {side} values."
    assert warning in report()[1]
    assert warning in Path("report/summary.md").read_text()


def test_a_diverged_neighbour_closes_the_edge(report):
    grid(1.0)
    make_run("beyond", status="diverged", client_learning_rate=10)
    assert report()[1] == ""


def test_selection_on_test_data_has_to_be_asked_for_by_name(report, cli):
    grid(0.1)
    status, _, err = cli("report", "runs", "--select_by=eval/accuracy")
    assert status == 2 and "measured on the test data" in err
    assert "selected on test data" in report("--select_by=test/accuracy")[1]
    assert "averaged over seeds, which flatters the results." in text_of("summary.tex")


@pytest.mark.parametrize(
    "losses, winner, why", [((2, 2), "0.01", "comes first"), ((2, 1), "0.1", "has the lowest loss")]
)
def test_a_tie_is_reported_and_owes_nothing_to_names(report, losses, winner, why):
    for name, rate, loss in zip("za", (0.01, 0.1), losses, strict=True):
        make_run(name, client_learning_rate=rate, columns={"train/loss": [None] + [loss] * 4})
    (row,), warnings = report()
    assert (row["client_learning_rate"], row["settings_tied"]) == (winner, "1")
    assert "ties on train/accuracy" in warnings and why in warnings
    assert "Settings of FedAvg tie" in Path("report/summary.tex").read_text()


def test_an_easy_seed_does_not_win_for_a_setting_that_lacks_the_others(report):
    make_run("a1", [0.9] * 4)
    make_run("a2", [0.5] * 4, seed=2)
    make_run("b1", [0.8] * 4, client_learning_rate=1)
    assert report()[0][0]["first_run"] == "a1"


def test_the_best_round_is_each_seeds_own(report):
    make_run("a", evals=[0.1, 0.9, 0.5, 0.6, 0.7], test=0.7)
    make_run("b", evals=[0.1, 0.2, 0.5, 0.8, 0.3], test=0.3, seed=2)
    ((row,), _) = report("--best_round")
    assert (float(row["mean"]), row["metric"]) == (pytest.approx(0.85), "eval/accuracy")
    assert "Test accuracy in each run's best round, which flatters" in text_of("summary.md")


def test_the_quickest_setting_and_its_speedup_match_a_hand_calculation(report, cli):
    # The best value so far stays at 0.6 in round 3, so it crosses 0.7 at 3 + 0.1 / 0.4.
    make_run("slow", evals=[0.1, 0.2, 0.6, 0.3, 1.0], **ADAM)
    make_run("ends_best", [0.9] * 4, evals=[0.1, 0.2, 0.7, 0.9, 0.9])
    make_run("quick", evals=[0.1, 0.3, 0.8, 0.5, 0.5], client_learning_rate=0.3)
    for rate, train in ((0.1, 0.4), (0.3, 0.5)):
        make_run(f"never{rate}", [train] * 4, algorithm="fedprox", client_learning_rate=rate)
    flags = ("--target=70%", "--select_by=target", "--interpolate", "--baseline=FedAdam")

    rows, warnings = report(*flags)

    fedavg, fedadam, fedprox = (
        {r["method"]: r for r in rows}[f"Fed{n}"] for n in ("Avg", "Adam", "Prox")
    )
    assert (fedavg["client_learning_rate"], fedavg["selected_by"]) == ("0.3", "target")
    figures = (fedadam["rounds_to_target"], fedavg["rounds_to_target"], fedavg["speedup"])
    assert list(map(float, figures)) == pytest.approx([3.25, 1.8, 3.25 / 1.8])
    assert (fedprox["client_learning_rate"], fedprox["speedup"]) == ("0.3", "")
    markdown = text_of("summary.md")
    assert "| 1.8 (1.8×) |" in markdown and "| > 4 |" in markdown
    assert "lowest mean number of rounds to 70% test accuracy, which flatters" in markdown
    assert "selected on test data" in warnings
    assert cli("report", "runs", *flags).status == 0  # With the plots.


@pytest.mark.parametrize("name", ["accuracy", "acc"])
def test_a_users_accuracy_in_percent_is_read_as_such(report, name):
    own = {"metric": name, "fields": {"code": {"evaluate": "e" * 64}}}
    make_run("a", evals=[10, 50, 75, 80, 86], test=86.22, **own)
    make_run("poor", evals=[0.5] * 5, test=0.5, algorithm="fedprox", **own)
    (fedavg, fedprox), warnings = report("--target=70%")
    assert (fedavg["metric"], fedavg["rounds_to_target"]) == (f"test/{name}", "2.0")
    assert (fedprox["seeds_at_target"], float(fedprox["mean"])) == ("0", 0.005)
    assert "| **86.22** |" in text_of("summary.md") and "read as a percentage" in warnings


def test_the_caption_says_what_epsilon_does_not_cover(report):
    private = {"clip_norm": 1, "dp_noise_multiplier": 1, "columns": {"privacy/epsilon": range(5)}}
    for rate in (0.1, 0.3):
        make_run(f"a{rate}", client_learning_rate=rate, **private)
    report()
    assert "does not cover tuning" in text_of("summary.md")
    assert "personalized" not in text_of("summary.md")
    make_run("b", finetune_epochs=1, data={"personal": True}, **private)
    report()
    assert "and not the personalized ones" in text_of("summary.md")


def test_a_task_names_its_headline_metric(report):
    for rate, accuracy, f1 in ((0.1, 0.9, 0.3), (0.2, 0.8, 0.4)):
        columns = {"train/macro_f1": [None] + [f1] * 4, "test/macro_f1": [None] * 4 + [f1]}
        facts = {"headline_metric": "macro_f1"}
        make_run(str(rate), [accuracy] * 4, client_learning_rate=rate, columns=columns, data=facts)
    (row,), _ = report()
    assert (row["selected_by"], row["metric"], row["mean"]) == (
        "train/macro_f1",
        "test/macro_f1",
        "0.4",
    )


def test_missing_seeds_unequal_lengths_and_repeats(report):
    grid(0.1)
    make_run("third", seed=3, status="failed")
    make_run("longer", [0.1] * 9, client_learning_rate=0.5)
    make_run("twin", test=0.0, fields={"started": "2020-01-01T00:00:00+00:00"})
    (row,), warnings = report()
    assert (row["seeds"], row["mean"]) == ("2", "0.5")
    assert "its best setting lacks seed 3." in warnings
    assert "missing or unfinished seeds in 3 other settings" in warnings
    assert (
        "unequal length are compared: 4 rounds (0.01_1 and 5 more), 9 rounds (longer)" in warnings
    )
    assert "repeats another run's setting and seed: twin (as 0.1_1)" in warnings


def test_each_task_may_have_its_own_metric_and_target(report):
    make_run("a", [0.2, 0.6])
    make_run("b", [9, 3], evals=[9, 9, 3], metric="loss", task="emnist_character")
    rows, warnings = report("--metric=accuracy", "--target=0.2", "--target=emnist_character=5")
    assert [(row["target"], row["rounds_to_target"]) for row in rows] == [
        ("0.2", "1.0"),
        ("5.0", "2.0"),
    ]
    assert "have no test/accuracy, so test/loss stands in" in warnings


def test_a_metric_of_ones_own_needs_a_direction(report):
    make_run("a", [5], metric="regret")
    make_run("b", [2], metric="regret", client_learning_rate=1)
    assert report("--select_by=min:regret", "--metric=min:regret")[0][0]["first_run"] == "b"
    assert report("--select_by=max:regret", "--metric=max:regret")[0][0]["first_run"] == "a"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "Name a folder"),
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "empty holds no run"),
        (["runs", "--metrik=loss"], "Did you mean --metric?"),
        (["runs", "--metric=test/acc"], "Did you mean test/accuracy?"),
        (["runs", "--metric=acuracy"], "Did you mean accuracy?"),
        (["runs", "--select_by=valid/accuracy"], "no run has that metric. Did you mean eval/acc"),
        (["runs", "--select_by=target"], "so add --target"),
        (["runs", "--baseline=fedavg"], "Did you mean FedAvg?"),
        (["runs", "--window=0"], "--window must be at least 1"),
        (["runs", "--target=90"], "Write 0.9 for 90%"),
        (["runs", "--target=nan"], "--target must be like"),
        (["runs", "--target=0.1", "--target=0.2"], "given twice"),
        (["runs", "--target=digit=0.9"], "Did you mean digits?"),
        (["runs", "--by=clip_nom"], "Did you mean clip_norm?"),
        (["runs", "--by=seed"], "--by"),
        (["runs", "--compare=num_client"], "Did you mean num_clients?"),
        (["runs", "--compare="], "no run has that setting"),
        (["runs", "--compare=seed"], "seeds are pooled"),
        (["runs", "--compare=clip_norm", "--by=clip_norm"], "and so does --compare"),
        (["runs", "--replicate=partition_sed"], "Did you mean partition_seed?"),
        (["runs", "--replicate=task"], "tasks cannot be pooled"),
        (["runs", "--x=time"], "must be one of round, bytes, clock"),
        (["runs", "--x=clock"], "no run has clock/seconds. Run with --client_speeds"),
        (["runs", "--x=bytes"], "no run has train/bytes_down and train/bytes_up"),
        (["runs", "--methods=fedavg"], "Did you mean FedAvg?"),
        (["runs", "--methods=FedAvg,"], "There are FedAvg"),
        (["runs", "--rename=FedAvg"], "must be like OLD=NEW"),
        (["runs", "--rename=FedAvg= "], "gives FedAvg no name"),
        (["runs", "--rename=FedAgv=A"], "Did you mean FedAvg?"),
        (["runs", "--rename=FedAvg=A", "--rename=FedAvg=B"], "given twice for FedAvg"),
        (["runs", "--out="], "--out must be a path"),
        (["runs", "--out=runs/results/a/run.json/x"], "to be a writable folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, arguments, message):
    make_run("a")
    Path("empty").mkdir()
    status, _, err = cli("report", *arguments)
    assert (status, message in err, Path("report").exists()) == (2, True, False), err
