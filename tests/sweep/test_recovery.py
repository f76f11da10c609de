"""A sweep over damaged, interrupted or older runs ends as a fresh one does."""

import pytest

import fedopt
from fedopt.errors import Interrupted
from fedopt.experiment.loop import execute
from fedopt.flags.config import Config
from tests.experiment.test_recovery import Stop
from tests.support import assert_same_run
from tests.sweep.support import results

FLAGS = {"clients_per_round": 3, "total_rounds": 4, "validation_fraction": 0.1}
GRID = {"name": "grid", "flags": FLAGS, "grid": {"client_learning_rate": [0.001, 0.2]}}

pytestmark = pytest.mark.usefixtures("handed_out")


def assert_as_fresh(**flags):
    fedopt.sweep.run(GRID, root_output_dir="fresh", **flags)
    for run, fresh in zip(results(), results("fresh"), strict=True):
        assert (run.status, run.round_num) == (fresh.status, fresh.round_num)
        assert_same_run(run, fresh)


def test_halving_does_not_trust_a_cut_table():
    fedopt.sweep.run(GRID)
    table = results()[1].folder / "experiment.metrics.csv"
    table.write_text("".join(table.read_text().splitlines(True)[:2]))
    flags = {"total_rounds": 6, "halving_rounds": [4], "halving_metric": "eval/loss"}
    fedopt.sweep.run(GRID, **flags)
    worse, better = results()
    assert (worse.round_num, better.round_num, better.status) == (4, 6, "done")
    assert list(better.metrics["round_num"]) == list(range(7))


def test_a_sweep_mends_the_table_of_a_finished_run():
    fedopt.sweep.run(GRID)
    table = results()[0].folder / "experiment.metrics.csv"
    table.write_text("".join(table.read_text().splitlines(True)[:3]))
    (results()[1].folder / "client_metrics.csv").unlink()
    fedopt.sweep.run(GRID)
    assert_as_fresh()


@pytest.mark.parametrize("total", [4, 8])
def test_a_sweep_finishes_an_interrupted_extension(total):
    fedopt.sweep.run(GRID)
    flags = {"client_learning_rate": 0.2, "experiment_name": results()[1].name}
    with pytest.raises(Interrupted):
        execute(Config.from_flags(FLAGS | flags | {"total_rounds": 1000}), Stop(6))
    fedopt.sweep.run(GRID, total_rounds=total)
    assert_as_fresh(total_rounds=total)
