"""Nothing that gives a held-out row away reaches training: ids, splits, copies and the future."""

import logging

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import fedopt
from fedopt import InputError
from fedopt.data import DataSettings, copies, fingerprint
from fedopt.data.clients import join
from fedopt.data.partitions import Dirichlet, Iid, Natural
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout
from fedopt.data.text import corpus
from fedopt.tasks.base import prepare
from fedopt.tasks.classification import Classification
from fedopt.tasks.tabular import Tabular
from tests.data import files
from tests.data.files import write


def coins(rows=120):
    """Inputs that say nothing of the label."""
    draws = np.random.default_rng(0)
    frame = pd.DataFrame(draws.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    return frame.assign(y=draws.integers(2, size=rows), site=np.arange(rows) % 4)


def prepared(frame, partition=None, validation=0.0, **flags):
    frame.to_csv("t.csv", index=False)
    source = DataSettings("t.csv", validation_fraction=validation)
    return prepare(Tabular("y", "site", **flags), source, partition or Natural())


def held(data, feature="numbers"):
    splits = filter(None, (data.train, data.validation, data.test))
    return [{row.tobytes() for row in join(split)[feature]} for split in splits]


def shared(parts):
    return sum(map(len, parts)) - len(set().union(*parts))


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", np.arange(120) + 1000, True),
        ("n", np.random.default_rng(0).permutation(120), True),
        ("n", [np.nan, *range(119)], True),
        ("n", [f"P-{n}" for n in range(120)], True),
        ("patient_id", np.arange(120) * 7919 % 100_003, True),
        ("n", np.arange(120) * 7919 % 100_003, False),
        ("n", np.arange(120) % 50, False),
        ("patient_id", np.arange(120) // 3, True),
        ("PatientID", [f"P-{n // 3}" for n in range(120)], True),
        ("ward_id", [f"W-{n % 6}" for n in range(120)], False),
    ],
)
def test_an_id_is_no_input_unless_it_is_kept(caplog, name, values, is_id):
    caplog.set_level(logging.INFO, "fedopt")
    frame = coins().assign(**{name: values})
    assert (prepared(frame).fingerprint == prepared(coins()).fingerprint) == is_id
    assert ("left out: it is an id" in caplog.text) == is_id
    assert len(prepared(frame, keep_columns=(name,)).input_names) > 3


def test_a_measurement_that_happens_not_to_repeat_is_an_input():
    values = np.random.default_rng(0).permutation(250)[:30]
    assert "n" in prepared(coins(30).assign(n=values)).input_names


def test_ids_that_were_copied_or_start_anew_in_each_file():
    assert "n" not in prepared(pd.concat([coins().assign(n=range(120))] * 3)).input_names
    for site, rows in coins().groupby("site"):
        write(f"d/{site}.csv", rows.drop(columns="site").assign(n=range(30)).to_csv(index=False))
    assert Tabular("y").load(DataSettings("d")).input_names == ["a", "b", "c"]


def test_a_split_column_is_obeyed_unless_it_is_kept():
    frame = coins().assign(part=["train"] * 80 + ["Test"] * 40)
    data = prepared(frame)
    assert data.fingerprint == prepared(frame, split_column="part").fingerprint
    assert data.test.sizes().sum() == 40 and data.input_names == ["a", "b", "c"]
    kept = prepared(frame, keep_columns=("*",))
    assert kept.test.sizes().sum() == 24 and "part=test" in kept.input_names
    assert prepared(frame.assign(part=["train", "bus"] * 60)).test.sizes().sum() == 24


def test_a_split_column_that_is_unclear_is_refused():
    parts = ["train"] * 80 + ["test"] * 40
    with pytest.raises(InputError, match=r"p, q .* Choose one with --tabular_split_column"):
        prepared(frame := coins().assign(p=parts, q=parts[::-1]))
    assert prepared(frame, split_column="q").input_names == ["a", "b", "c"]
    with pytest.raises(InputError, match=r"row 2, column p is empty.*--tabular_drop_columns=p"):
        prepared(coins().assign(p=["", *parts[1:]]))
    for name in ("train", "test"):
        write(f"d/{name}.csv", coins().assign(p=parts).to_csv(index=False))
    with pytest.raises(InputError, match="for train by column p, but for test by the file's name"):
        Tabular("y", "site").load(DataSettings("d"))


@pytest.mark.parametrize("partition", [Natural(), Iid(5), Dirichlet(20, 0.3)])
def test_copies_stay_on_one_side_across_clients(partition):
    frame = pd.concat([coins().assign(site=lambda f, n=n: (f.site + n) % 5) for n in range(3)])
    frame["id"] = range(360)
    data = prepared(frame, partition, 0.25)
    parts = held(data)
    assert shared(parts) == 0 and sum(map(len, parts)) == 120 and data.train.sizes().all()
    assert [len(part) for part in parts] == pytest.approx([72, 24, 24], abs=4)
    assert shared(held(prepared(frame, partition, 0.25, split_duplicates=True))) > 60


def test_a_client_with_nothing_but_a_copy_keeps_it_to_train_on():
    lone = coins().assign(site=[f"z{n}" for n in range(120)])[:40]
    data = prepared(pd.concat([coins(), lone]))
    assert data.train.sizes().all() and shared(held(data)) == 0


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("columns", [2, 6, 9])
def test_rows_that_are_alike_by_chance_are_split_as_any(columns, one_hot):
    draws = np.random.default_rng(columns)
    frame = pd.DataFrame(draws.integers(3, size=(600, columns))).add_prefix("x")
    frame = pd.get_dummies(frame.astype(str), dtype=int) if one_hot else frame
    frame = frame.assign(y=draws.integers(2, size=600), site=0)
    assert frame.duplicated().any()
    ours, plain = prepared(frame), prepared(frame, split_duplicates=True)
    assert fingerprint.of_clients(ours.test) == fingerprint.of_clients(plain.test)


@pytest.mark.parametrize("shape", [(3,), (20, 20)])
def test_copies_in_arrays(shape):
    x = np.tile(np.random.default_rng(0).random((60, *shape)), (3, *[1] * len(shape)))
    np.savez("d.npz", x=x, y=np.arange(180) % 2, client=np.arange(180) % 7)
    source, task = DataSettings("d.npz", validation_fraction=0.2), Classification()
    data = prepare(task, source, Iid(3))
    assert shared(held(data, "x")) == 0 and set(task.kept(data)["features"]) == {"x", "y"}
    assert shared(held(prepare(Classification(split_duplicates=True), source, Iid(3)), "x"))


def test_copies_of_an_image():
    for number in range(60):
        path = write(f"d/{number % 2}/{number}.png", b"")
        PIL.Image.new("L", (4, 4), number % 20).save(path)
    data = Classification().load(DataSettings("d"))
    assert not shared([set(data.images.keys()[s[0]["image"]]) for s in (data.train, data.test)])


def test_long_texts_are_copies_and_stock_phrases_are_not():
    texts = [f"This is review number {n}, of a film that I saw." for n in range(30)] * 3
    frame = pd.DataFrame({"t": texts + ["Thanks!"] * 8, "part": ["train"] * 90 + ["test"] * 8})
    layout = Layout({corpus.TEXT: "t"}, task="text")
    rows = corpus.read(frame, layout, finds_split=False)
    assert (rows.arrays[copies.COPY_GROUP] == copies.ALONE).tolist() == [False] * 90 + [True] * 8
    splits = reading.divided(rows.arrays, [], 0.2, 1, "text").values()
    assert not shared([set(rows.texts[split[0]["text"]]) - {"Thanks!"} for split in splits])
    rows = corpus.read(frame, layout, finds_split=True)
    assert reading.divided(rows.arrays, [], 0.2, 1, "text")["test"].size(0) == 8


DAYS = pd.date_range("2023-11-01", periods=120)


@pytest.mark.parametrize(
    "times",
    [DAYS, *map(DAYS.strftime, ["%d.%m.%Y", "%m/%d/%Y %H:%M", "%b %d, %Y"]), np.arange(120) / 2],
)
def test_each_clients_latest_rows_are_held_out(times):
    frame = coins().assign(a=np.arange(120) + 0.5, when=times).sample(frac=1, random_state=0)
    data = prepared(frame, validation=0.25, time_column="when")
    days = [
        sorted(join(s)["numbers"][:, 0] - 0.5) for s in (data.train, data.validation, data.test)
    ]
    assert days == [list(range(72)), list(range(72, 96)), list(range(96, 120))]
    assert data.input_names == ["a", "b", "c"]


def test_rows_of_one_moment_stay_together():
    data = prepared(coins().assign(site=0, t=np.arange(120) // 20), time_column="t")
    assert data.test.size(0) == 20


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "row 2, .* whose day or month may come first"),
        (["2024-01-02", "soon"], "row 3, column t holds 'soon', which is no time"),
        (["2024-01-02", ""], "row 3, column t is empty. Every row needs its time"),
        (["2024-01-02"] * 2, "one time"),
    ],
)
def test_times_without_an_order_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        prepared(coins().assign(t=times * 60), time_column="t")


@pytest.mark.parametrize("header", [True, False])
def test_predictions_need_no_id_split_or_time(header):
    frame = coins().assign(part=["train"] * 80 + ["test"] * 40, when=DAYS, n=range(120))
    pd.concat([frame] * 2).to_csv("t.csv", index=False, header=header)
    (frame if not header else coins())[80:].to_csv("new.csv", index=False, header=header)
    label, client, time = ("y", "site", "when") if header else "457"
    result = fedopt.run(
        task="tabular",
        data_path="t.csv",
        tabular_header=header,
        tabular_label_column=label,
        tabular_client_column=client,
        tabular_time_column=time,
        validation_fraction=0.2,
        total_rounds=1,
    )
    right = result.predict("new.csv")["prediction"].astype(int).to_numpy() == frame.y[80:]
    assert right.mean() == pytest.approx(result.metrics["test/accuracy"].iloc[-1])


def test_no_table_of_examples_is_passed_over_unasked():
    frame = coins()
    for name, rows in {"train": frame[:80], "test": frame[80:100], "all": frame[:100]}.items():
        write(f"d/{name}.csv", rows.to_csv(index=False))
    source = DataSettings("d")
    before = Tabular("y", "site").load(source).fingerprint
    write("d/all.csv", frame.to_csv(index=False))
    with pytest.raises(InputError, match=r"all\.csv holds examples.*--tabular_skip_other_files"):
        Tabular("y", "site").load(source)
    assert Tabular("y", "site", skip_other_files=True).load(source).fingerprint == before


def test_a_clients_table_with_a_fault_is_not_taken_for_notes():
    write("d/a.csv", coins().to_csv(index=False))
    write("d/b.tsv", coins().to_csv(index=False, sep="\t") + "1\n")
    with pytest.raises(InputError, match=r"b\.tsv, row 122 .*--tabular_skip_other_files"):
        Tabular("y").load(DataSettings("d"))
    assert Tabular("y", skip_other_files=True).load(DataSettings("d")).train.size(0) == 96


def test_no_arrays_or_images_are_passed_over_unasked():
    for name in ("train", "extra"):
        write(f"arrays/{name}.npz", files.npz(x=files.IMAGES, y=files.LABELS))
    for number in range(6):
        PIL.Image.new("L", (4, 4), number).save(write(f"images/{number % 2}/{number}.png", b""))
    write("images/0/phone.HEIC", b"\0\0\0\x18ftypheic")
    for folder in ("arrays", "images"):
        with pytest.raises(InputError, match="--classification_skip_other_files"):
            Classification().load(DataSettings(folder))
        assert Classification(skip_other_files=True).load(DataSettings(folder)).train.size(0)


def test_spellings_of_a_label_in_arrays_are_one_class():
    np.savez("d.npz", x=files.IMAGES, y=["cat", "dog", "Cat", "cat"] * 3)
    data = Classification().load(DataSettings("d.npz"))
    assert data.class_names == ["cat", "dog"]
    assert np.bincount(join([*data.train, *data.test])["y"]).tolist() == [9, 3]
    assert len(Classification(exact_labels=True).load(DataSettings("d.npz")).class_names) == 3
