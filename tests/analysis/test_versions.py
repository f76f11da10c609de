"""Which of a folder's runs count, where the user's code has had several versions."""

import json
from pathlib import Path

import pytest

from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.render.plots import clients
from fedopt.records import tables
from fedopt.records.layout import RunFiles
from tests.analysis.made_up import make_run, report, text_of


def versioned(name, digest, day, *, flag="algorithm", **options):
    fields = {"code": {flag: digest}, "started": f"2025-01-{day:02}T00:00:00+00:00"}
    return make_run(name, fields=fields, **options)


def rows(*columns):
    return report().summary[list(columns)].to_numpy().tolist()


def test_runs_by_hand_count_in_their_newest_version():
    mine = {"recorded": {"algorithm": "mine"}}
    versioned("a", "new", 2, test=0.2, **mine)
    versioned("b", "old", 1, test=0.9, seed=2, **mine)
    versioned("c", "new", 3, test=0.4, seed=3, **mine)
    versioned("d", "other", 1, test=0.7, recorded={"algorithm": "other"})
    assert rows("method", "mean", "seeds") == [["Mine", pytest.approx(0.3), 2], ["Other", 0.7, 1]]


def test_two_versions_that_began_at_once_are_not_averaged():
    versioned("a", "one", 1, test=0.2)
    versioned("b", "two", 1, test=0.9, seed=2)
    assert rows("mean", "seeds") == [[0.2, 1]]


def test_a_newest_version_that_diverged_has_no_result():
    versioned("a", "old", 1, test=0.9, method="Mine")
    versioned("b", "new", 2, status="diverged", method="Mine")
    assert rows("status", "seeds") == [["no result", 0]]


def test_methods_on_two_versions_of_a_task_are_not_compared():
    versioned("a", "old", 1, flag="task", method="A")
    versioned("b", "old", 1, flag="task", method="B")
    versioned("c", "new", 2, flag="task", method="B")
    assert sorted(rows("first_run", "task")) == [
        ["a", "digits (task=digits, older code old)"],
        ["c", "digits (task=digits)"],
    ]


@pytest.mark.parametrize("place", [".", "runs"])
def test_a_run_that_restart_replaced_is_passed_over(cli, place):
    make_run("a", test=0.9, seed=2)
    with (files := RunFiles(Path("runs"), "a")).locked():
        aside = files.move_aside()
    make_run("b", test=0.2)
    assert report(place, out=None).summary[["mean", "seeds"]].to_numpy().tolist() == [[0.2, 1]]
    assert "1 run: 1 done." in cli("status").out
    assert report(aside.root).summary["mean"].tolist() == [0.9]


def test_a_run_from_before_a_flag_has_its_tasks_default():
    flags = {"task": "emnist_character", "use_synthetic_data": True}
    path = make_run("old", test=0.2, **flags) / "run.json"
    make_run("new", test=0.4, seed=2, **flags)
    stored = json.loads(path.read_text()) | {"format_version": 2}
    assert stored["settings"].pop("client_batching") == "across_epochs"
    path.write_text(json.dumps(stored))
    assert rows("mean", "seeds") == [[pytest.approx(0.3), 2]]


@pytest.mark.parametrize(
    ("is_personal", "scores_all", "expected"),
    [(True, False, [0.8, 0.9]), (True, True, [0.1, 0.8, 0.9]), (False, False, [0.1, 0.8, 0.9])],
)
def test_the_plot_of_clients_has_those_that_the_result_has(is_personal, scores_all, expected):
    recorded = {"score_corrupted_clients": scores_all}
    folder = make_run("a", data={"personal": is_personal}, recorded=recorded)
    scores = [
        {"client_id": str(score), "num_examples": 5, "accuracy": score, "corrupted": corrupted}
        for score, corrupted in ((0.9, 0), (0.1, 1), (0.8, 0))
    ]
    tables.write_client_metrics(folder / "client_metrics.csv", scores)
    assert clients.client_scores(read_runs(["runs"])[0], "accuracy").tolist() == expected


@pytest.mark.parametrize("status", ["done", "diverged", "interrupted", "failed"])
def test_a_caption_says_where_the_tuning_has_not_finished(status):
    make_run("a", client_learning_rate=0.1)
    make_run("b", client_learning_rate=0.3, status=status)
    report()
    is_said = "Other settings of FedAvg have not finished" in text_of("summary.tex")
    assert is_said == (status in ("interrupted", "failed"))


def test_a_caption_says_where_the_rows_are_not_on_equal_terms():
    for seed in (1, 2):
        make_run(f"a{seed}", seed=seed, method="A")
    make_run("b1", [0.5] * 8, method="B")
    report(compare="task")
    for name in ("summary.tex", "comparison.tex"):
        caption = "The runs differ in length: 4 rounds for A; 8 rounds for B. Some of the seeds"
        assert f"{caption} are missing for B." in text_of(name)
