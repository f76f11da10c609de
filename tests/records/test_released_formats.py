"""What a release has stored opens, whole, in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedopt
from tests.support import FIXTURES, ROOT, assert_agree, timeless

FLAGS = {
    "task": "synthetic",
    "num_clients": 3,
    "clients_per_round": 2,
    "algorithm": "scaffold",
    "client_learning_rate": 0.01,
    "server_optimizer": "adam",
    "server_learning_rate": 0.01,
    "server_adam_epsilon": 0.001,
    "experiment_name": "frozen",
}


@pytest.fixture
def frozen():
    shutil.copytree(FIXTURES / "format_1", "runs")
    return fedopt.Result("runs/results/frozen")


def test_format_1_opens(frozen):
    assert (frozen.status, frozen.round_num) == ("done", 2)
    assert FLAGS.items() <= frozen.hparams.items()
    assert frozen.metrics["test/loss"][2] == 2.7609837271950464
    assert frozen.client_metrics["num_examples"].sum() == 44
    assert frozen.params["output/kernel"].shape == (60, 10)
    assert fedopt.analysis.load_runs(frozen.folder)["train/loss"].max() == 2.0395454008948994


def test_format_1_resumes_with_the_state_of_server_and_clients(frozen):
    stored = frozen.metrics["time/train_seconds"]
    resumed = fedopt.run(resume=frozen.folder, total_rounds=5)
    straight = fedopt.run(**FLAGS, total_rounds=5, root_output_dir="straight")
    # The old timings show that the first rounds were read, not trained again.
    np.testing.assert_array_equal(resumed.metrics["time/train_seconds"][:3], stored)
    # That release also sent each client one byte that SCAFFOLD no longer needs.
    columns = timeless(frozen.metrics).columns.drop("train/bytes_down")
    pd.testing.assert_frame_equal(resumed.metrics[columns], straight.metrics[columns], rtol=1e-5)


def test_format_1_resumes_with_the_frozen_weights_in_its_checkpoint(frozen):
    pytest.importorskip("keras", minversion="3")
    shutil.copy(ROOT / "experiments" / "plugins" / "keras_digits.py", ".")
    flags = {"plugin": "keras_digits.py", "task": "keras_digits", "server_sgd_momentum": 0.5}
    flags |= {"experiment_name": "keras", "total_rounds": 3}
    before = fedopt.Result("runs/results/keras")
    stored, weights = before.metrics["time/train_seconds"], before.params
    resumed = fedopt.run(resume=before, total_rounds=3)
    np.testing.assert_array_equal(resumed.metrics["time/train_seconds"][:3], stored)
    assert resumed.params.keys() == weights.keys()
    assert any(np.array_equal(resumed.params[name], weights[name]) for name in weights)
    assert_agree(resumed, fedopt.run(**flags, root_output_dir="straight"))


def test_format_2_opens_and_predicts_without_its_data():
    shutil.copytree(FIXTURES / "format_2", "runs")
    stored = fedopt.Result("runs/results/buffered")
    assert (stored.status, stored.round_num) == ("done", 3)
    assert stored.metrics["clock/seconds"][3] == 8.117272568620631
    assert stored.client_metrics["updates_used"].tolist() == [3, 2, 1, 0]
    assert stored.params.keys() == {"output/bias", "output/kernel"}
    rows = FIXTURES / "inputs" / "csv-per-client" / "hospital_east.csv"
    probabilities = stored.predict(rows, client="hospital_east")["probability/no"]
    assert probabilities[:2].tolist() == pytest.approx([0.605234, 0.730924], abs=1e-6)


def test_format_2_resumes_with_personal_models_and_clients_at_work():
    shutil.copytree(FIXTURES / "format_2", "runs")
    flags = {
        "task": "tabular",
        "data_path": FIXTURES / "inputs" / "csv-per-client",
        "tabular_label_column": "outcome",
        "protocol": "fedbuff",
        "clients_per_round": 2,
        "concurrency": 3,
        "algorithm": "ditto",
        "freeze": "output/bias",
        "server_sgd_momentum": 0.5,
        "experiment_name": "buffered",
        "total_rounds": 6,
    }
    stored = fedopt.Result("runs/results/buffered").metrics["time/train_seconds"]
    resumed = fedopt.run(
        resume="runs/results/buffered", data_path=flags["data_path"], total_rounds=6
    )
    np.testing.assert_array_equal(resumed.metrics["time/train_seconds"][:4], stored)
    assert_agree(resumed, fedopt.run(**flags, root_output_dir="straight"))


def test_a_run_on_a_table_that_the_release_misread_opens_but_cannot_go_on(frozen):
    assert fedopt.Result("runs/results/misread").params["output/bias"].shape == (4,)
    census = FIXTURES / "inputs" / "label-dot" / "census.csv"
    with pytest.raises(fedopt.InputError, match="the data: fingerprint"):
        fedopt.run(resume="runs/results/misread", data_path=census)


def test_format_1_predicts(frozen):
    x = np.random.default_rng(0).normal(size=(5, 60)).astype(np.float32)
    logits = x @ frozen.params["output/kernel"] + frozen.params["output/bias"]
    assert frozen.predict(x)["prediction"].astype(int).tolist() == logits.argmax(1).tolist()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_report_reads_every_stored_run(version):
    folder = FIXTURES / f"format_{version}"
    stored = {path.name for path in (folder / "results").iterdir()}
    shutil.copytree(folder / "results", "runs/results")
    assert {Path(name).name for name in fedopt.analysis.load_runs("runs")["run"]} == stored
    fedopt.analysis.report("runs", out="report", plots=False)
    page = Path("report/index.html").read_text()
    assert all(name in page for name in stored)


EXPECTED = {
    (version, name): expected
    for version in (2, 3)
    for path in [FIXTURES / f"format_{version}" / "expected.json"]
    for name, expected in json.loads(path.read_text()).items()
}


def unpack(version):
    shutil.copytree(FIXTURES / f"format_{version}", "runs")
    shutil.copy(FIXTURES / "format_2" / "clinic.csv", ".")
    shutil.copy(FIXTURES / "format_2" / "lion.txt", "lion.py")


@pytest.mark.parametrize(("version", "name"), EXPECTED)
def test_a_run_predicts_and_goes_on_as_under_its_own_release(version, name, cli):
    unpack(version)
    expected, folder = EXPECTED[version, name], f"runs/results/{name}"
    predicted = fedopt.Result(folder).predict("clinic.csv")["probability/yes"]
    assert predicted[:3].tolist() == pytest.approx(expected["predicted"], rel=1e-4)
    for rounds in (3, 4):  # The second time, from today's format.
        assert cli("run", f"--resume={folder}", f"--total_rounds={rounds}").status == 0
    last = fedopt.Result(folder).metrics.iloc[-1]
    assert last[list(expected["round_4"])].to_dict() == pytest.approx(expected["round_4"], rel=1e-4)


def test_a_command_that_now_means_other_settings_leaves_the_stored_run_alone():
    unpack(2)
    flags = EXPECTED[2, "epochs"]["flags"] | {"total_rounds": 2}
    with pytest.raises(fedopt.InputError, match=r"across_epochs there(?s:.*)--resume=.*epochs"):
        fedopt.run(**flags, experiment_name="epochs")
    name = fedopt.run(**flags, root_output_dir="other").name
    for part in ("results", "checkpoints"):
        Path("runs", part, "epochs").rename(Path("runs", part, name))
    assert fedopt.run(**flags).name == f"{name}_2"
    assert fedopt.Result(f"runs/results/{name}").hparams["client_batching"] == "across_epochs"


def test_format_2_does_not_go_on_with_an_edited_plugin():
    unpack(2)
    Path("lion.py").write_text(Path("lion.py").read_text().replace("xp.sign", "xp.abs"))
    with pytest.raises(fedopt.InputError, match=r"lion\.py: its code has changed"):
        fedopt.run(resume="runs/results/plugin", total_rounds=3)


def test_format_2_keeps_a_modules_layout_and_its_frozen_buffer():
    pytest.importorskip("torch")
    unpack(2)
    shutil.copy(FIXTURES / "format_2" / "net.txt", "net.py")
    shutil.copy(FIXTURES / "format_2" / "squares.npz", ".")
    predicted = fedopt.Result("runs/results/module").predict(np.load("squares.npz")["x"][2:4])
    assert predicted["probability/0"].tolist() == pytest.approx([0.542912, 0.509779], abs=1e-6)
    for rounds in (3, 4):
        resumed = fedopt.run(resume="runs/results/module", total_rounds=rounds)
    assert resumed.metrics["test/loss"].iloc[-1] == pytest.approx(0.710358, abs=1e-6)
