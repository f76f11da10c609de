"""Predictions are scored by scikit-learn, and must give the figures that the run logged."""

import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import log_loss, mean_absolute_error

import fedopt
from fedopt import InputError, xp
from fedopt.data import FederatedData
from fedopt.experiment.build.assembly import load_data
from fedopt.flags.config import Config
from fedopt.tasks import Task
from fedopt.tasks.base import registry
from tests.support import FIXTURES, Linear, as_clients, needs, toy_task

RUN = "runs/results/clinic"


def loss_of(predicted, labels):
    chances = predicted.filter(like="probability/")
    classes = [name.removeprefix("probability/") for name in chances]
    places = [classes.index(str(label)) for label in labels]
    return log_loss(places, chances, labels=range(len(classes)))


def logged(result, name="loss"):
    return pytest.approx(result.metrics[f"test/{name}"].iloc[-1], rel=1e-4)


def test_a_table_is_predicted_by_column_names_after_the_data_is_gone(clinic, tabular, backend, cli):
    result, test = fedopt.run(**tabular, backend=backend), clinic[clinic.part == "test"]
    Path("clinic.csv").unlink()
    test[["dose", "smoker", "age"]].assign(note="new").to_csv("new.csv", index=False, sep=";")
    assert cli("predict", RUN, "--data_path=new.csv", "--out=out/p.csv").status == 0
    written = pd.read_csv("out/p.csv")
    assert list(written) == ["prediction", "probability/ill", "probability/well"]
    assert loss_of(written, test.outcome) == logged(result)
    assert np.mean(written.prediction == test.outcome.values) == logged(result, "accuracy")
    pd.testing.assert_frame_equal(result.predict(test), written.set_index(test.index))
    for row in test.index[:2]:
        alone = result.predict(test.loc[[row]])
        pd.testing.assert_frame_equal(alone, written.set_index(test.index).loc[[row]])


def test_an_id_is_copied_as_it_is_written(clinic, tabular, cli):
    result = fedopt.run(**tabular)
    Path("new.csv").write_text(
        "id,age,smoker,dose,prediction\n007,40,never,400,\n=1,50,never,500,\n"
    )
    cli("predict", RUN, "--data_path=new.csv", "--out=p.csv", "--keep_columns=id")
    assert [line.split(",")[0] for line in Path("p.csv").read_text().split()] == [
        "id",
        "007",
        "'=1",
    ]
    assert result.predict("new.csv", keep_columns="id")["id"].tolist() == ["007", "=1"]
    for name, problem in [("ids", "no column of new.csv"), ("prediction", "as the predictions do")]:
        with pytest.raises(fedopt.InputError, match=problem):
            result.predict("new.csv", keep_columns=[name])


def test_cells_that_the_model_never_met_draw_a_warning(clinic, tabular, caplog):
    clinic.loc[5, "dose"] = np.nan
    clinic.to_csv("clinic.csv", index=False)
    result = fedopt.run(**tabular)
    for row, words in [
        ("50,never,", ""),
        (",never,500", "row 3, column age is empty, where the run had a number"),
        ("50,never,inf", "row 3, column dose holds 'inf'"),
        ("50,pipe,500", "a category that the run never saw"),
        ("50,,500", "row 3, column smoker is empty, a category that the run never saw"),
        ("18250,never,500\n21900,never,500", "most of column age lies far from the run's"),
        ("-,,-", "row 3 has none of the model's inputs"),
    ]:
        caplog.clear()
        Path("new.csv").write_text(f"age,smoker,dose\n40,never,400\n{row}\n")
        assert len(result.predict("new.csv")) == 2 + row.count("\n")
        assert words in caplog.text if words else not caplog.text


def test_a_regression_is_in_the_labels_own_unit(clinic, tabular):
    flags = {"tabular_label_column": "age", "tabular_objective": "regression"}
    result, test = fedopt.run(**tabular | flags), clinic[clinic.part == "test"]
    error = mean_absolute_error(test.age, result.predict(test.drop(columns="age")).prediction)
    assert error == logged(result, "mean_absolute_error")


@pytest.mark.parametrize(
    ("flags", "needs_rows"),
    [
        ({"personal_weights": ":head", "server_sgd_momentum": 0.5}, False),
        ({"algorithm": "ditto", "clients_per_round": 2, "backend": "torch"}, False),
        ({"algorithm": "local", "backend": "torch"}, False),
        ({"algorithm": "ifca", "backend": "torch"}, True),
        ({"finetune_epochs": 2, "client_lr_schedule": "cosine"}, True),
    ],
    ids=str,
)
def test_each_row_gets_its_clients_model(clinic, tabular, flags, needs_rows):
    pytest.importorskip(flags.get("backend", "numpy"))
    result, test = fedopt.run(**tabular, **flags), clinic[clinic.part == "test"]
    Path("clinic.csv").rename("moved.csv")
    if needs_rows:
        with pytest.raises(InputError, match=r"own rows.*--training_data"):
            result.predict(test)
    where = {"training_data": "moved.csv"} if needs_rows else {}
    predicted = result.predict(test, **where)
    for client in result.client_metrics.itertuples():
        own = test.ward == client.client_id
        assert loss_of(predicted[own], test.outcome[own]) == pytest.approx(client.loss, rel=1e-4)
    west = test[test.ward == "west"]
    chosen = result.predict(west.drop(columns="ward"), client="west", **where)
    pd.testing.assert_frame_equal(chosen, predicted.loc[west.index])


def test_the_shared_model_is_used_only_with_a_word(clinic, tabular, caplog):
    result, test = fedopt.run(**tabular, algorithm="ditto"), clinic[clinic.part == "test"]
    for rows, words in [
        (
            test.drop(columns="ward"),
            "shared model. Name a client with --client, or give the data the",
        ),
        (test.assign(ward="south"), "no model for 'south'"),
    ]:
        assert loss_of(result.predict(rows), test.outcome) == logged(result, "loss_global")
        assert words in caplog.text
    with pytest.raises(InputError, match="Did you mean 'west'"):
        result.predict(test, client="wets")


def test_clients_that_were_files_are_known_by_a_folders_files(clinic, tabular):
    Path("wards").mkdir()
    for ward, rows in clinic.groupby("ward"):
        rows.drop(columns="ward").to_csv(f"wards/{ward}.csv", index=False)
    del tabular["tabular_client_column"]
    result = fedopt.run(**tabular | {"data_path": "wards"}, algorithm="local")
    with pytest.raises(InputError, match="folder of tables"):
        result.predict(clinic)
    predicted = result.predict("wards")
    west = predicted[predicted.file == "wards/west.csv"].drop(columns="file")
    alone = result.predict("wards/west.csv", client="west")
    pd.testing.assert_frame_equal(west.reset_index(drop=True), alone)


def test_without_a_shared_model_a_stranger_is_refused(clinic, tabular):
    result = fedopt.run(**tabular, algorithm="local")
    for rows in (clinic.drop(columns="ward"), clinic.assign(ward="south")):
        with pytest.raises(InputError, match="no shared model"):
            result.predict(rows)


def test_mistakes_are_named_and_nothing_is_overwritten(clinic, tabular, cli):
    fedopt.run(**tabular)
    clinic.drop(columns="dose").to_csv("short.csv", index=False)
    clinic.assign(age="old").to_csv("words.csv", index=False)
    Path("mine.csv").write_text("mine")
    data, out = "--data_path=clinic.csv", "--out=p.csv"
    for arguments, words in [
        ([RUN, "--data_path=short.csv", out], "dose"),
        ([RUN, "--data_path=words.csv", out], "'old'"),
        ([RUN, "--data_path=absent.csv", out], "does not exist"),
        ([RUN, data, "--out=mine.csv"], "--overwrite"),
        ([RUN, data, "--out=clinic.csv", "--overwrite"], "the data itself"),
        ([RUN, data, f"--out={RUN}/hparams.csv", "--overwrite"], "the runs' own files"),
        ([RUN, data, "--out=p.xlsx"], ".csv"),
        ([RUN, data], "--out is required"),
        ([RUN, data, out, "--client=west"], "one model for all clients"),
        (["runs", data, out], RUN),
        (["clinic", data, out], f"Did you mean {RUN}?"),
        ([RUN, "clinic.csv", out], "go in --data_path"),
    ]:
        status, _, err = cli("predict", *arguments)
        assert (status, words in err) == (2, True), err
    assert Path("mine.csv").read_text() == "mine"
    assert not Path("p.csv").exists()
    assert cli("predict", RUN, data, "--out=mine.csv", "--overwrite").status == 0
    assert len(pd.read_csv("mine.csv")) == len(clinic)


def test_a_class_that_looks_like_a_formula_stays_text(clinic, tabular, cli):
    clinic.replace({"ill": "=1+1", "well": "@a"}).to_csv("clinic.csv", index=False)
    fedopt.run(**tabular)
    cli("predict", RUN, "--data_path=clinic.csv", "--out=p.csv")
    assert set(pd.read_csv("p.csv").prediction) <= {"'=1+1", "'@a"}


def test_arrays_are_scaled_as_in_training(backend):
    draws = np.random.default_rng(0)
    x, y = draws.normal(50, 10, (60, 5)), draws.choice([3, 7, 11], 60)
    np.savez("a.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    flags = {"partition": "iid", "num_clients": 2, "total_rounds": 2, "backend": backend}
    result = fedopt.run(task="classification", data_path="a.npz", **flags)
    assert list(result.predict("a.npz").split) == ["train"] * 40 + ["test"] * 20
    Path("a.npz").unlink()
    np.save("new.npy", x[40:])
    for data in ("new.npy", x[40:], {"x": x[40:]}):
        predicted = result.predict(data)
        assert loss_of(predicted, y[40:]) == logged(result)
        assert np.mean(predicted.prediction == y[40:]) == logged(result, "accuracy")
    with pytest.raises(InputError, match=r"shape \(4,\)"):
        result.predict(x[:, :4])


def test_images_are_predicted_from_a_folder_or_alone():
    for split in ("train", "test"):
        shutil.copytree(FIXTURES / "inputs/image-folder/by-class", f"images/{split}")
    flags = {"partition": "iid", "num_clients": 2, "total_rounds": 2}
    result = fedopt.run(task="classification", data_path="images", **flags)
    Path("images/test").rename("new")
    shutil.rmtree("images")
    predicted = result.predict("new")
    assert loss_of(predicted, predicted.file.str.split("/").str[0]) == logged(result)
    Image.open(f"new/{predicted.file[0]}").convert("RGB").save("one.bmp")
    alone = result.predict("one.bmp").drop(columns="file")
    pd.testing.assert_frame_equal(alone, predicted.drop(columns="file")[:1], rtol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        {"task": "digits"},
        {"task": "synthetic"},
        {"task": "emnist_character", "emnist_character_model_id": "2nn"},
        {"task": "cifar100_image", "total_rounds": 0, "backend": "torch"},
    ],
    ids=lambda flags: flags["task"],
)
def test_built_in_classifiers(flags):
    pytest.importorskip(flags.get("backend", "numpy"))
    made_up = {} if flags["task"] in ("digits", "synthetic") else {"use_synthetic_data": True}
    flags = {"total_rounds": 1, **flags, **made_up}
    result, test = fedopt.run(**flags), list(load_data(Config.from_flags(flags)).test)
    x, y = (np.concatenate([client[name] for client in test]) for name in "xy")
    assert loss_of(result.predict(x), y) == logged(result)


def test_the_autoencoder_gives_its_outputs():
    result = fedopt.run(task="emnist_autoencoder", use_synthetic_data=True, total_rounds=0)
    test = list(registry["emnist_autoencoder"]().synthetic().test)
    x = np.concatenate([client["x"] for client in test])
    errors = result.predict(x).to_numpy() - (1 - x.reshape(len(x), -1))
    assert np.mean(errors**2) == logged(result, "mean_squared_error")


@needs("torch")
@pytest.mark.parametrize(
    ("name", "feature", "flags"),
    [
        ("shakespeare_character", "snippets", {}),
        ("stackoverflow_word", "tokens", {"stackoverflow_word_vocab_size": 20}),
    ],
)
def test_the_next_token_is_what_the_model_gives_in_evaluation(name, feature, flags, each_xp):
    made_up = {"use_synthetic_data": True, "total_rounds": 0, "backend": "torch"}
    result = fedopt.run(task=name, **flags, **made_up)
    task = registry[name](**{flag.removeprefix(f"{name}_"): v for flag, v in flags.items()})
    data = task.synthetic()
    x, _ = task.preprocessor(data)(data.test[0], None)
    weights = {name: xp.asarray(values) for name, values in result.params.items()}
    logits = task.model(data).apply(weights, xp.asarray(x[:1]), xp.random.as_key([0, 0]), False)
    text = data.test[0][feature][0].decode()
    tokens, gap = (text.split(), " ") if feature == "tokens" else (text, "")
    pd.DataFrame({feature: [gap.join(tokens[:n]) for n in (1, 3)]}).to_csv("t.csv", index=False)
    expected = softmax(xp.to_numpy(logits)[0, [1, 3]].astype(float), 1).max(1)
    predicted = result.predict("t.csv", backend=each_xp)
    np.testing.assert_allclose(predicted.probability, expected, rtol=1e-6)


def test_tags_have_the_probabilities_of_the_weights():
    result = fedopt.run(task="stackoverflow_tag", use_synthetic_data=True, total_rounds=1)
    task = registry["stackoverflow_tag"]()
    data = task.synthetic()
    x, _ = task.preprocessor(data)(data.test[0], None)
    kernel, bias = sorted(result.params.values(), key=np.ndim, reverse=True)
    predicted = result.predict({name: data.test[0][name] for name in ("tokens", "title")})
    expected = 1 / (1 + np.exp(-(x @ kernel + bias)))
    np.testing.assert_allclose(predicted.filter(like="probability/"), expected, atol=1e-6)


def test_a_task_given_as_an_object_is_remembered_or_asked_for():
    task = toy_task({"a": ([[1, 0], [0, 2]], [1, 2])})
    result, x = fedopt.run(task=task, total_rounds=2), np.array([[3, 4], [0.5, 1]])
    np.testing.assert_allclose(result.predict(x).prediction, x @ result.params["w"], rtol=1e-6)
    elsewhere = pickle.loads(pickle.dumps(result))  # noqa: S301
    with pytest.raises(InputError, match=r"task=\.\.\."):
        elsewhere.predict(x)
    assert elsewhere.predict(x, task=task).equals(result.predict(x))


def test_a_preprocessor_fitted_by_a_plugin_is_fitted_to_the_real_rows_again():
    @dataclass(frozen=True)
    class Centred(Task):
        def load(self, source):
            clients = as_clients({"a": ([[10], [14]], [1, 2])})
            return FederatedData(clients, clients)

        def preprocessor(self, data):
            mean = data.train[0]["x"].mean()
            return lambda records, rng: (records["x"] - mean, records["y"])

        def model(self, data):
            return Linear(1)

    result = fedopt.run(task=Centred(), total_rounds=1)
    expected = 3 * result.params["w"].item()
    assert result.predict([[15]]).prediction.item() == pytest.approx(expected)


def test_a_run_that_kept_nothing_reads_its_data_and_refuses_other_data(clinic, tabular):
    result = fedopt.run(**tabular)
    expected = result.predict(clinic)
    Path("runs/checkpoints/clinic/task.json").unlink()
    assert result.predict(clinic).equals(expected)
    clinic[1:].to_csv("clinic.csv", index=False)
    with pytest.raises(InputError, match="not what it was trained on"):
        result.predict(clinic)
