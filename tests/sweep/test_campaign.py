"""Whole sweeps, with their jobs run in this process."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt.algorithms.fedavg import FedAvg
from fedopt.experiment.build import assembly
from fedopt.records.manifest import Manifest
from fedopt.sweep.grid import Grid
from fedopt.sweep.halving import SuccessiveHalving
from fedopt.sweep.ledger import Ledger
from fedopt.sweep.points import expand
from fedopt.sweep.source import DictSource
from tests.analysis.made_up import make_run, report
from tests.support import timeless
from tests.sweep.support import assert_equal_to_lone_runs, results, tripwire_grid, write_grid

_SHORT = "[flags]\ntotal_rounds = 6\nclients_per_round = 3\n"


def test_a_failure_stops_no_other_run_and_is_retried(cli, handed_out):
    grid = tripwire_grid()
    Path("raise_at_0.2").touch()
    status, out, _ = cli("sweep", grid)
    assert status == 1 and "3 runs: 2 done, 1 failed." in out
    assert "RuntimeError: tripped" in cli("status").out
    (note,) = Path("runs/sweeps/grid/failures").iterdir()
    assert "tripwire.py" in note.read_text()
    Path("raise_at_0.2").unlink()
    assert cli("sweep", grid).status == 0
    assert [job.flags["client_learning_rate"] for job in handed_out] == [0.1, 0.2, 0.3, 0.2]
    assert not note.exists()
    assert_equal_to_lone_runs()


def test_only_what_is_new_runs_again(cli, handed_out):
    def sweep(method, rates, *flags):
        handed_out.clear()
        grid = write_grid(f"{_SHORT}[methods.{method}]\nserver_learning_rate = {rates}")
        return cli("sweep", grid, *flags), [job.flags["server_learning_rate"] for job in handed_out]

    first, ran = sweep("Old", [1, 1e30])
    assert first.status == 0 and "2 runs: 1 done, 1 diverged." in first.out and ran == [1, 1e30]
    assert sweep("Old", [1, 1e30])[1] == []
    assert sweep("New", [0.5, 1, 1e30])[1] == [0.5]
    assert [Manifest.read(r.folder / "run.json").labels["method"] for r in results()] == ["New"] * 3
    assert sweep("New", [1, 1e30], "--total_rounds=7")[1] == [1]
    shortened, ran = sweep("New", [1, 2])
    assert shortened.status == 2 and "--total_rounds: 7 there, 6 now" in shortened.err and not ran
    assert "choose another grid name" in shortened.err


def test_methods_that_are_the_same_runs_are_refused(cli):
    grid = write_grid(f"{_SHORT}[methods.A]\n[methods.B]\n[methods.C]\nalgorithm = 'scaffold'")
    status, _, err = cli("sweep", grid, "--dry_run")
    assert status == 2 and "A and B are the same runs" in err


def test_changed_data_is_refused_and_a_damaged_run_fails_alone(cli, handed_out):
    assert cli("sweep", write_grid(f"seeds = [1]\n{_SHORT}")).status == 0
    path = results()[0].folder / "run.json"
    manifest = Manifest.read(path)
    dataclasses.replace(manifest, data={"fingerprint": "other"}).write(path)
    grid = write_grid(f"seeds = [1, 2]\n{_SHORT}")
    status, _, err = cli("sweep", grid)
    assert status == 2 and "the data: fingerprint other there" in err and len(handed_out) == 1
    path.write_text("{")
    status, out, _ = cli("sweep", grid)
    assert status == 1 and "1 done, 1 failed" in out and "run.json cannot be read" in out
    assert "remove the run's folders" in out
    for place in ("results", "checkpoints"):
        shutil.rmtree(Path("runs", place, path.parent.name))
    assert "2 runs: 2 done." in cli("sweep", grid).out


def test_one_sweep_runs_once_at_a_time(cli):
    with Ledger(Path("runs/sweeps/grid")).locked():
        status, _, err = cli("sweep", write_grid(_SHORT))
    assert status == 2 and "Another process is running the sweep" in err


_HALVING = f"""
seeds = [1, 2]
{_SHORT}
[methods.Wide]
client_learning_rate = [0.0001, 0.001, 0.1, 0.2]
server_learning_rate = [1, 1e30]
[methods.Poor]
client_learning_rate = 0.00001
[halving]
rounds = [2, 4]
keep = 0.25
metric = "eval/loss"
"""


def test_halving_keeps_each_methods_best_and_changes_no_result(cli, handed_out):
    grid = write_grid(_HALVING)
    assert "18 runs: 4 done, 6 stopped, 8 diverged." in cli("sweep", grid).out
    halved = {run.name: run for run in results()}
    handed_out.clear()
    assert "18 runs: 4 done, 6 stopped, 8 diverged." in cli("sweep", grid).out
    assert not handed_out

    assert cli("sweep", grid, "--halving_rounds=", "--root_output_dir=full").status == 0
    losses = {}
    for full in (run for run in results("full") if run.status == "done"):
        run, rate = halved[full.name], full.hparams["client_learning_rate"]
        shared = timeless(run.metrics).columns
        assert run.metrics[shared].to_csv() == full.metrics[shared][: run.round_num + 1].to_csv()
        losses[rate] = losses.get(rate, 0) + full.metrics["eval/loss"]
    poor = 0.00001
    after_two = sorted(losses.keys() - {poor}, key=lambda rate: losses[rate][2])
    best, second = sorted(after_two[:2], key=lambda rate: losses[rate][4])
    reached = {
        (run.hparams["client_learning_rate"], run.round_num, run.status)
        for run in halved.values()
        if run.status != "diverged"
    }
    assert reached == {(poor, 6, "done"), (best, 6, "done"), (second, 4, "stopped")} | {
        (rate, 2, "stopped") for rate in after_two[2:]
    }


@pytest.mark.parametrize(
    ("flags", "winner"), [(["--halving_metric=eval/accuracy"], 0.2), (["--halving_goal=max"], 0)]
)
def test_halving_knows_which_end_is_best(cli, handed_out, flags, winner):
    grid = write_grid(f"{_SHORT}[grid]\nclient_learning_rate = [0, 0.2]")
    assert cli("sweep", grid, "--halving_rounds=5", *flags).status == 0
    assert [r.hparams["client_learning_rate"] for r in results() if r.status == "done"] == [winner]


def test_halving_by_an_absent_metric_loses_nothing(cli, handed_out):
    grid = write_grid(f"{_SHORT}[halving]\nrounds = 2\nmetric = 'train/los'\ngoal = 'min'")
    status, _, err = cli("sweep", grid)
    assert status == 2 and "line 6" in err and "Did you mean train/loss?" in err
    assert [run.round_num for run in results()] == [2]


def labels_of(status):
    runs = (run for run in results() if run.status == status)
    return [Manifest.read(run.folder / "run.json").labels for run in runs]


def test_halving_records_its_metric(cli, handed_out):
    grid = write_grid(f"{_SHORT}[grid]\nclient_learning_rate = [0, 0.2]\n[halving]\nrounds = 2")
    for _ in range(2):
        assert cli("sweep", grid).err == ""
        assert [labels["halving_metric"] for labels in labels_of("stopped")] == ["eval/loss"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--validation_fraction=0 --halving_metric=eval/loss", "measured on the test data"),
        ("--algorithm=ditto --halving_metric=train/loss", "most local setting. Drop it"),
        ("--algorithm=ditto --validation_fraction=0", "--validation_fraction is 0, but the grid"),
        ("--rounds_per_eval=3", "starts before the first evaluation"),
        ("--num_clients=1000 --partition=iid", "A grid that tunes holds out a tenth"),
    ],
)
def test_tuning_that_would_mislead_is_refused(cli, flags, message):
    grid = write_grid(f"{_SHORT}[grid]\nclient_learning_rate = [0, 0.2]\n[halving]\nrounds = 2")
    status, _, err = cli("sweep", grid, *flags.split())
    assert status == 2 and message in err and not Path("runs").exists()


def test_a_grid_tunes_on_the_datas_own_validation_rows(cli, handed_out):
    splits = ["train"] * 20 + ["validation"] * 4 + ["test"] * 4
    rows = (f"{site},{i % 2},{i % 5},{split}" for site in "ab" for i, split in enumerate(splits))
    Path("d.csv").write_text("\n".join(["site,y,x,split", *rows]))
    flags = {"task": "tabular", "data_path": "d.csv", "total_rounds": 1}
    flags |= {f"tabular_{k}_column": v for k, v in [("client", "site"), ("label", "y")]}
    grid = {"flags": flags | {"tabular_split_column": "split"}}
    grid["grid"] = {"client_learning_rate": [0.1, 0.2]}
    names = list(fedopt.sweep.run(grid, dry_run=True).run)
    assert list(fedopt.sweep.run(grid).run) == names
    assert [run.metrics["train/num_examples"].iloc[-1] for run in results()] == [40, 40]


def test_seeds_vary_the_data_which_is_loaded_once_for_each(cli, handed_out, monkeypatch):
    loaded, load = [], assembly.load_data
    monkeypatch.setattr(
        assembly, "load_data", lambda c: loaded.append(c.data.partition_seed) or load(c)
    )
    grid = write_grid("seeds = [1, 2]\n[grid]\nclient_learning_rate = [0.1, 0.2]")
    assert cli("sweep", grid, "--total_rounds=1", "--task=synthetic").status == 0
    # Once to check the grid, and once in the worker.
    assert loaded == [1, 2, 1, 2]
    rows = report().summary[["task", "seeds", "selected_by"]]
    assert rows.to_numpy().tolist() == [["synthetic", 2, "eval/accuracy"]]


def test_scenarios_do_not_compete_in_halving(cli, handed_out):
    axes = "client_learning_rate = [0, 0.2]\ndropout_probability = [0, 0.5]"
    assert cli("sweep", write_grid(f"{_SHORT}[grid]\n{axes}"), "--halving_rounds=4").status == 0
    done = [run.hparams for run in results() if run.status == "done"]
    winners = {(run["client_learning_rate"], run["dropout_probability"]) for run in done}
    assert winners == {(0.2, 0), (0.2, 0.5)}


def survivors(axes, losses, **options):
    """`losses` has each point's training loss and its evaluation's."""
    grid = Grid(DictSource({"grid": axes, "halving": {"rounds": 2}}), {})
    points = expand(grid)
    for point, (train, held_out) in zip(points, losses, strict=True):
        options |= {"metric": "loss", "status": "stopped", "evals": [held_out] * 3}
        make_run(point.name, [train] * 2, **options)
    going_on = SuccessiveHalving(grid, points).halve(2, set()).survivors
    return [index for index, point in enumerate(points) if point in going_on]


@pytest.mark.parametrize(("split", "winner"), [("validation", 1), ("test", 0)])
def test_halving_ranks_on_validation_rows_if_there_are_any(split, winner):
    axes, losses = {"client_learning_rate": [0.1, 0.2]}, [(0.1, 0.9), (0.5, 0.6)]
    assert survivors(axes, losses, data={"eval_split": split}) == [winner]


def test_settings_that_tie_in_halving_all_go_on():
    losses = [(1, 0), (1, 0), (2, 0), (1, 0)]
    assert survivors({"client_learning_rate": [0.1, 0.2, 0.3, 0.4]}, losses) == [0, 1, 3]


def test_halving_stops_no_whole_row_of_the_report():
    assert survivors({"algorithm": ["fedavg", "fedprox"]}, [(1, 0), (2, 0)]) == [0, 1]


def test_a_setting_goes_on_with_all_its_partition_seeds_or_none():
    axes = {"client_learning_rate": [0.1, 0.2], "partition_seed": [1, 2]}
    grid = Grid(DictSource({"grid": axes, "halving": {"rounds": 2}}), {})
    points = expand(grid)
    # Each rate is ahead on one partition, and 0.2 on average.
    for point, loss in zip(points, (0.4, 0.9, 0.5, 0.6), strict=True):
        make_run(point.name, [loss] * 2, metric="loss", status="stopped")
    assert SuccessiveHalving(grid, points).halve(2, set()).survivors == set(points[2:])


def test_a_sweep_from_python_is_the_commands(cli, handed_out, capsys):
    grid = {
        "name": "grid",
        "seeds": range(1, 3),
        "flags": {"total_rounds": 6, "clients_per_round": np.int64(3)},
        "methods": {"NA": {"server_learning_rate": np.array([1, 1e30])}},
    }
    assert list(fedopt.sweep.run(grid, dry_run=True).status) == ["to run"] * 4
    assert not Path("runs").exists()
    frame = fedopt.sweep.run(grid)
    assert "4/4" in capsys.readouterr().out
    columns = ["method", "seed", "server_learning_rate", "status"]
    assert frame[columns].to_numpy().tolist() == [
        ["NA", seed, rate, status]
        for seed in (1, 2)
        for rate, status in ((1, "done"), (1e30, "diverged"))
    ]
    expected = fedopt.Result(frame.folder[0]).metrics["test/accuracy"].iloc[-1]
    assert frame["test/accuracy"][0] == expected and np.isnan(frame["test/accuracy"][1])

    handed_out.clear()
    file = write_grid(f"seeds = [1, 2]\n{_SHORT}[methods.NA]\nserver_learning_rate = [1, 1e30]")
    assert cli("sweep", file).status == 0
    assert fedopt.sweep.run(Path(file)).equals(frame) and not handed_out


def test_a_failed_run_is_a_row(handed_out, caplog):
    grid = tripwire_grid()
    Path("raise_at_0.2").touch()
    frame = fedopt.sweep.run(grid, progress=False, total_rounds=4)
    assert list(frame.status) == ["done", "failed", "done"]
    assert "tripped" in frame.reason[1] and "1 of 3 runs failed" in caplog.text


@pytest.mark.parametrize(
    ("grid", "flags", "message"),
    [
        ([1], {}, "a file's path or a dict, not a list"),
        ({"seed": [1]}, {}, "The grid: seed is not a known key"),
        ({"grid": {"seed": [10**5000]}}, {}, "grid.seed has a number of more than 300 digits"),
        ({"methods": {1: {}}}, {}, "methods has a key that is not text"),
        ({"seeds": range(10**30)}, {}, "seeds has too many values"),
        ({}, {"total_round": 3}, "Did you mean --total_rounds"),
        ({}, {"seed": [1, 2]}, "--seed must be a whole number"),
        ({}, {"halving_rounds": [3, 2]}, "must be rising rounds"),
        ({}, {"slurm_cpus": 2}, "--executor is local"),
        ({}, {"algorithm": "here"}, "registered in this process alone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sweeps_from_python(grid, flags, message):
    fedopt.algorithms.register("here")(type("Here", (FedAvg,), {"__module__": "__main__"}))
    with pytest.raises(fedopt.InputError, match=message):
        fedopt.sweep.run(grid, **flags)
    assert not Path("runs").exists()
