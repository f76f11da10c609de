"""A sweep over the runs that release 0.2.0 stored for the same grid."""

import shutil
from pathlib import Path

import pytest

import fedopt
from tests.analysis.made_up import report
from tests.support import FIXTURES

STORED = FIXTURES / "format_2_sweep"


@pytest.fixture
def old():
    """Each method's stored run."""
    shutil.copytree(STORED / "results", "runs/results")
    shutil.copy(STORED / "grid.toml", "grid.toml")
    return {folder.name.split("-")[2]: folder for folder in Path("runs/results").iterdir()}


def final_accuracy(folder):
    return fedopt.Result(folder).metrics["test/accuracy"].iloc[-1]


def test_a_run_of_other_defaults_gets_a_new_one_beside_it(old, handed_out):
    before = {path: path.read_bytes() for folder in old.values() for path in folder.iterdir()}
    planned = fedopt.sweep.run("grid.toml", dry_run=True)
    assert list(planned.status) == ["done", "to run", "to run"]
    assert list(planned.run[:2]) == [old["Once"].name, f"{old['Twice'].name}_2"]
    swept = fedopt.sweep.run("grid.toml").set_index("method")
    assert list(swept.run) == list(planned.run) and set(swept.status) == {"done"}
    relabelled = old["Once"] / "run.json"
    assert all(path.read_bytes() == was for path, was in before.items() if path != relabelled)
    # Two whole-client epochs were one step, and now are two.
    assert swept["test/accuracy"]["Twice"] > final_accuracy(old["Twice"])

    rows = report().summary
    assert list(rows.seeds) == [1, 1, 1] and list(rows.settings_tried) == [1, 1, 2]
    assert list(rows["mean"]) == list(swept["test/accuracy"][["Once", "Private", "Twice"]])

    shutil.rmtree(old["Twice"])
    assert list(fedopt.sweep.run("grid.toml").run) == list(planned.run) and len(handed_out) == 2


def test_runs_of_equal_settings_share_a_row_whatever_their_format(old, handed_out):
    stored = final_accuracy(old["Once"])
    (new,) = fedopt.sweep.run("grid.toml", seed=2).query("method == 'Once'")["test/accuracy"]
    rows = report().summary.set_index("method")
    assert set(rows.task) == {"digits"}
    assert rows.loc["Once", ["mean", "seeds"]].tolist() == [pytest.approx((stored + new) / 2), 2]
    assert rows.loc["Twice", ["settings_tried", "seeds"]].tolist() == [2, 1]
