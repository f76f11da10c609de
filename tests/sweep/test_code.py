"""A sweep and its report, while the user edits a method."""

from pathlib import Path

import pytest

import fedopt
from fedopt.sweep.worker import RequestRunner
from tests.analysis.made_up import report
from tests.sweep.support import results, write_grid

PLUGIN = """
from fedopt import algorithms, trees
from swept_rules import FACTOR

@algorithms.register("scaled")
class Scaled(algorithms.FedAvg):
    def gradient(self, client, params, batch):
        return trees.scale(batch.gradient(params), FACTOR)
"""
GRID = """
seeds = [1, 2]
[flags]
plugin = "mine.py"
total_rounds = 2
clients_per_round = 3
[methods]
Base = {}
Mine = { algorithm = "scaled" }
"""


@pytest.fixture(autouse=True)
def files():
    Path("mine.py").write_text(PLUGIN)
    set_factor(1.0)
    write_grid(GRID)


def set_factor(factor, comment=""):
    """At 1 the method is its baseline, and at 0 it stays at its starting weights."""
    Path("swept_rules.py").write_text(f"FACTOR = {factor}  # {comment}\n")


@pytest.fixture
def sweep(cli, handed_out):
    """Runs the grid, and gives the methods that trained, which a dry run must have foretold."""

    def run(*flags):
        handed_out.clear()
        listed = cli("sweep", "grid.toml", "--dry_run", *flags).out.splitlines()
        finished = cli("sweep", "grid.toml", *flags)
        assert finished.status == 0, finished
        foretold = [line.split()[2] for line in listed if line.startswith("to run")]
        assert sorted(foretold) == sorted(job.name for job in handed_out)
        return [job.labels["method"] for job in handed_out]

    return run


def losses():
    """Each row's mean test loss, and its number of seeds."""
    rows = report(metric="test/loss").summary
    assert rows.method.tolist() == ["Base", "Mine"]
    return list(zip(rows["mean"], rows.seeds, strict=True))


def starting_loss(*seeds):
    starts = {run.hparams["seed"]: run.metrics["eval/loss"][0] for run in results()}
    return pytest.approx(sum(starts[seed] for seed in seeds) / len(seeds), rel=1e-5)


def test_only_the_edited_method_runs_again_and_only_its_newest_version_counts(sweep, cli):
    assert sorted(sweep()) == ["Base", "Base", "Mine", "Mine"]
    (trained, _), mine = losses()
    assert mine == (pytest.approx(trained), 2) and trained != starting_loss(1, 2)
    set_factor(1.0, "A comment is no edit.")
    assert sweep() == []

    set_factor(0.0)
    assert sweep("--seed=1") == ["Mine"]
    assert losses() == [(trained, 2), (starting_loss(1), 1)]
    assert sweep() == ["Mine"]
    assert losses() == [(trained, 2), (starting_loss(1, 2), 2)]
    assert "Left out 2 runs of Mine" in report().warnings[0]
    assert "6 runs: 2 outdated, 4 done." in cli("status").out
    frame = fedopt.analysis.load_runs("runs")
    assert frame.run.nunique() == 4 and len(frame.attrs["skipped"]) == 2

    set_factor(1.0, "The edit is undone.")
    assert sweep() == []
    assert losses() == [(trained, 2), mine]


@pytest.mark.parametrize(("after", "summary"), [("Base", "2 done, 2 failed"), ("Mine", "4 done")])
def test_an_edit_during_the_sweep_is_noticed(sweep, cli, monkeypatch, after, summary):
    def then_edit(runner, job, run=RequestRunner.run):
        outcome = run(runner, job)
        if (job.labels["method"], job.flags["seed"]) == (after, 2):
            set_factor(0.0)
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(RequestRunner, "run", then_edit)
        status, out, _ = cli("sweep", "grid.toml", "--partition_seed=1")
    assert status == 1 and f"4 runs: {summary}." in out
    assert "The code of --algorithm was edited while the sweep ran" in out
    # No run of the old version's name has the new version's numbers.
    assert len({round(run.metrics["test/loss"].iloc[-1], 5) for run in results()}) == 2
    assert sweep("--partition_seed=1") == ["Mine", "Mine"]
    assert losses()[1] == (starting_loss(1, 2), 2)
    assert "failed" not in cli("status").out


@pytest.mark.parametrize("flag", ["restart", "resume"])
@pytest.mark.parametrize("table", ["", "[flags]", "[grid]", "[methods.A]"])
def test_a_grid_cannot_restart_or_resume(cli, flag, table):
    status, _, err = cli("sweep", write_grid(f"{table}\n{flag} = true"))
    assert status == 2 and "line 2" in err and f"{flag} is for `fedopt run`" in err


@pytest.mark.parametrize("flag", ["restart", "resume"])
def test_nor_can_the_flags_beside_it(cli, flag):
    status, _, err = cli("sweep", "grid.toml", f"--{flag}=true")
    assert status == 2 and f"--{flag} is for `fedopt run`" in err
    with pytest.raises(fedopt.InputError, match="is for `fedopt run`"):
        fedopt.sweep.run("grid.toml", **{flag: True})
