"""--resume, and a run's files kept apart from those of others."""

import shutil
from pathlib import Path

import pytest

import fedopt
from fedopt import InputError
from tests.support import FIXTURES, assert_same_run

SMALL = {"task": "synthetic", "num_clients": 3, "client_learning_rate": 0.01}
TABLES = {"task": "tabular", "data_path": "tables", "tabular_label_column": "outcome"}


@pytest.fixture
def tables():
    shutil.copytree(FIXTURES / "inputs" / "csv-per-client", "tables")


@pytest.mark.parametrize(
    "flags",
    [
        {"server_optimizer": "yogi", "server_learning_rate": 0.01, "client_epochs_per_round": 2},
        {"algorithm": "local"},
        {"algorithm": "central"},
        {"preset": "noam", "protocol": "fedbuff", "clients_per_round": 2, "concurrency": 3},
        {"clip_norm": 1, "dp_noise_multiplier": 1, "dp_seed": 4},
    ],
    ids=str,
)
def test_resume_needs_no_flag_of_the_run(flags):
    short = fedopt.run(**SMALL, **flags, total_rounds=1)
    resumed = fedopt.run(resume=short.folder, total_rounds=3)
    assert (resumed.folder, resumed.name) == (short.folder, short.name)
    assert_same_run(resumed, fedopt.run(**SMALL, **flags, total_rounds=3, root_output_dir="other"))


def test_resume_finds_the_data_from_elsewhere_or_is_told_where(tables, cli, monkeypatch):
    folder = fedopt.run(**TABLES, total_rounds=1).folder
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("run", f"--resume={folder}", "--total_rounds=2", "--threads=1").status == 0
    shutil.move("../tables", "moved")
    gone = cli("run", f"--resume={folder}", "--total_rounds=3")
    assert gone.status == 2 and "tables, which is gone" in gone.err
    assert cli("run", f"--resume={folder}", "--total_rounds=3", "--data_path=moved").status == 0
    assert fedopt.Result(folder).round_num == 3 and not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"seed": 2}, "--seed is set, but --resume goes on under the run's own"),
        ({"root_output_dir": "other"}, "--root_output_dir is set"),
        ({"restart": True}, "--restart is set, and so is --resume"),
        ({"total_rounds": 2}, "--client_lr_total_steps: 1 there, 2 now"),
    ],
)
def test_resume_changes_no_setting(flags, message):
    stored = fedopt.run(**SMALL, total_rounds=1, client_lr_schedule="cosine")
    with pytest.raises(InputError, match=message):
        fedopt.run(resume=stored, **flags)


def test_another_runs_checkpoints_are_refused():
    ours = fedopt.run(**SMALL, total_rounds=2, experiment_name="ours")
    fedopt.run(**SMALL, total_rounds=2, experiment_name="theirs", seed=2)
    table = (ours.folder / "experiment.metrics.csv").read_bytes()
    shutil.copytree("runs/checkpoints/theirs", "runs/checkpoints/ours", dirs_exist_ok=True)
    for use in (
        lambda: fedopt.run(**SMALL, total_rounds=2, experiment_name="ours"),
        lambda: fedopt.run(**SMALL, total_rounds=3, experiment_name="ours"),
        lambda: fedopt.run(**SMALL, total_rounds=1, initial_weights=ours),
        lambda: ours.params,
        lambda: ours.export("weights.npz"),
    ):
        with pytest.raises(InputError, match="a checkpoint of another run"):
            use()
    assert (ours.folder / "experiment.metrics.csv").read_bytes() == table


def test_overwrite_spares_what_the_run_was_made_from(tables, cli):
    fedopt.run(**TABLES, total_rounds=0).export("start.npz")
    run = fedopt.run(**TABLES, total_rounds=1, initial_weights="start.npz").folder
    shutil.copy("tables/hospital_east.csv", "new.csv")
    sources = [Path("start.npz"), Path("tables/hospital_west.csv")]
    before = [path.read_bytes() for path in sources]
    for command in (
        ("export", run, "--out=start.npz"),
        ("predict", run, "--data_path=new.csv", "--out=tables/hospital_west.csv"),
    ):
        status, _, err = cli(*command, "--overwrite")
        assert status == 2 and "was made from" in err
    assert [path.read_bytes() for path in sources] == before


def test_a_warm_start_from_other_classes_is_refused(tables):
    first = fedopt.run(**TABLES, total_rounds=1)
    for path in Path("tables").iterdir():
        path.write_text(path.read_text().replace("yes", "ill").replace(",no\n", ",well\n"))
    with pytest.raises(InputError, match="trained on other classes: no, yes only there"):
        fedopt.run(**TABLES, initial_weights=first)


@pytest.mark.parametrize("content", ["[]", "{}", '{"format_version": 3, "status": 1}', "\0"])
def test_a_damaged_manifest_gets_one_message(content, cli):
    folder = fedopt.run(**SMALL, total_rounds=0).folder
    (folder / "run.json").write_text(content)
    for command in (("run", f"--resume={folder}"), ("export", folder, "--out=w.npz")):
        status, _, err = cli(*command)
        assert status == 2 and "run.json cannot be read" in err
