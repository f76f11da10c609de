"""Folders of files, workbooks of sheets and split columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedopt import InputError
from fedopt.data import DataSettings, fingerprint
from fedopt.data.clients import join
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout
from fedopt.data.text import corpus
from fedopt.tasks.classification import Classification
from fedopt.tasks.tabular import Tabular
from tests.data import files
from tests.data.files import write
from tests.support import real_data


def table(first=0):
    return "x,y\n" + "".join(f"{x},{x % 2}\n" for x in range(first, first + 5))


def arrays(first=0):
    x = np.arange(first, first + 5)
    return files.npz(x=x, y=x % 2)


def load(contents, task=None):
    for name, content in contents.items():
        write(f"d/{name}", content)
    return (task or Tabular("y")).load(DataSettings("d"))


def held(clients):
    """Each client's values of x."""
    values = (records.get("numbers", records.get("x")).ravel().tolist() for records in clients)
    return dict(zip(clients.ids, values, strict=True))


@pytest.mark.parametrize(
    "form",
    [
        "{split}/{client}.{end}",
        "{client}/{split}.{end}",
        "{client}_{split}.{end}",
        "{split}-{client}.{end}",
        "v1/{split}/{client}/data.{end}",
        "{split}/{client}_{split}.{end}",
    ],
)
@pytest.mark.parametrize(
    ("end", "content", "task"), [("csv", table, Tabular("y")), ("npz", arrays, Classification())]
)
def test_a_file_for_each_client_and_split(form, end, content, task):
    firsts = {("train", "a"): 0, ("train", "b"): 10, ("test", "a"): 20, ("val", "b"): 30}
    names = {form.format(split=s, client=c, end=end): content(n) for (s, c), n in firsts.items()}
    data = load(names, task)
    assert held(data.train) == {"a": [0, 1, 2, 3, 4], "b": [10, 11, 12, 13, 14]}
    assert held(data.test) == {"a": [20, 21, 22, 23, 24]}
    assert held(data.validation) == {"b": [30, 31, 32, 33, 34]}


@pytest.mark.parametrize(
    ("end", "content", "task"), [("csv", table, Tabular("y")), ("npz", arrays, Classification())]
)
class TestTablesAndArraysAlike:
    def test_a_central_test_file(self, end, content, task):
        data = load({f"{name}.{end}": content() for name in ("a", "b", "test")}, task)
        assert (data.train.ids, data.test.ids) == (["a", "b"], ["all"])

    def test_the_test_file_is_never_trained_on(self, end, content, task):
        data = load({f"data.{end}": content(), f"test.{end}": content(10)}, task)
        assert held(data.train) == {"all": [0, 1, 2, 3, 4]} and not data.has_natural_clients

    def test_a_renamed_client_is_other_data(self, end, content, task):
        before = load({f"a.{end}": content(), f"b.{end}": content(5)}, task).fingerprint
        Path(f"d/b.{end}").rename(f"d/c.{end}")
        assert load({}, task).fingerprint != before

    def test_a_client_that_may_be_a_split_is_refused(self, end, content, task):
        with pytest.raises(InputError, match=r"val_verde.* one more client, or be for validation"):
            load({f"{name}.{end}": content() for name in ("a", "b", "val_verde")}, task)

    @pytest.mark.parametrize("broken", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
    def test_no_client_drops_out_unnoticed(self, end, content, task, broken):
        with pytest.raises(InputError, match=rf"c\.{end} is (empty|a Git LFS)"):
            load({f"a.{end}": content(), f"b.{end}": content(), f"c.{end}": broken}, task)


def test_arrays_of_other_types_and_an_empty_file_are_joined():
    wide, none = files.npz(x=[0.5], y=np.uint8([1])), files.npz(x=[], y=[])
    contents = {"train/a.npz": arrays(), "train/b.npz": wide}
    data = load(contents | {"test/a.npz": arrays(), "test/b.npz": none}, Classification())
    assert held(data.train)["b"] == [0.5] and data.test.sizes().tolist() == [5, 0]


def test_leafs_earlier_stages_are_not_taken_for_training_data():
    content = files.leaf({"a": ([[1], [2]], [0, 1])})
    with pytest.raises(InputError, match="nothing with `train` in its name"):
        load({"all_data/1.json": content, "test/1.json": content}, Classification())


def test_each_client_may_write_its_table_in_its_own_way(caplog):
    data = load(
        {
            "train/a.csv": "x,z,y\n1.250,1,no\n",
            "train/b.csv": " Y ;Z;X\nNO;2,5;1.250\n",
            "train/c.jsonl": json.dumps({"x": 1.125, "z": 3, "y": "yes", "id": 1}),
            "test/d.ods": files.workbook({"s": [["x", "z", "y"], [4, 4, "no"]]}),
            "notes.txt": "Collected in spring, by hand.",
            "train/~$d.ods": b"\5lock\0",
        },
        Tabular("y", drop_columns=("id",)),
    )
    assert held(data.train) == {"a": [1.25, 1], "b": [1250, 2.5], "c": [1.125, 3]}
    assert data.class_names == ["no", "yes"] and "notes.txt" in caplog.text


def test_notes_and_copies_beside_one_table_change_nothing(caplog):
    alone = load({"data.csv": table()})
    book = files.workbook({"s": [["column", "meaning"], ["x", "a number"]]})
    data = load(
        {"data.ods": book, "codebook.xlsx": book, "meta.json": '{"a": 1}', "a.names": "x,y"}
    )
    assert data.fingerprint == alone.fingerprint
    assert all(name in caplog.text for name in ("data.ods", "codebook.xlsx", "meta.json"))


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        ({"b.csv": "x,z,y\n1,2,0\n"}, {}, "b.csv has a column z, and a.csv has not"),
        ({"b.csv": table().replace("3", "many")}, {}, r"b\.csv, row 5, column x holds 'many'"),
        ({"b.csv": "x,z\n1,2\n"}, {}, r"no column of d/b\.csv"),
        ({"a.tsv": table(), "b.csv": table()}, {}, "a.csv and a.tsv both have client a"),
        ({"test.csv": table()}, {"test_fraction": 0.5}, "a test split of its own"),
        (
            {"a.csv": "y,s\n0,train\n", "test.csv": "y,s\n0,test\n"},
            {"split_column": "s"},
            "already",
        ),
        ({"a.csv": table() + "1\n", "a.test": table()}, {}, "row 7 has 1 cells"),
    ],
)
def test_tables_that_do_not_fit_together(contents, flags, message):
    with pytest.raises(InputError, match=message):
        load({"a.csv": table()} | contents, Tabular("y", **flags))


def test_pieces_of_one_table_are_no_clients():
    data = load({f"{site}/part-{n}.csv": table(5 * n) for site in "ab" for n in range(2)})
    assert data.train.ids == ["a", "b"] and data.train.sizes().tolist() == [8, 8]


def test_sheets_are_like_files():
    rows = [["x", "y"], [1, 0], [2, 1], [3, 0]]
    book = files.workbook({"Train": rows, "Test": rows[:2], "About": [["Made", "up"]]})
    data = load({"book.ods": book})
    assert (held(data.train), held(data.test)) == ({"all": [1, 2, 3]}, {"all": [1]})
    book = files.workbook({"north": rows, "south": rows})
    assert load({"book.ods": book}).train.ids == ["north", "south"]
    with pytest.raises(InputError, match="Name one with --tabular_sheet"):
        load({}, Tabular("y", "x"))
    assert load({}, Tabular("y", sheet="South")).train.sizes().tolist() == [2]


SPLIT = "c,x,s,y\na,1,train,0\nb,2,Train,1\na,3,TEST,1\nb,4,val,0\na,5,train,1\n"


def test_a_split_column(caplog):
    data = load({"t.csv": SPLIT}, Tabular("y", "c", split_column="s"))
    splits = [held(clients) for clients in (data.train, data.validation, data.test)]
    assert splits == [{"a": [1, 5], "b": [2]}, {"b": [4]}, {"a": [3]}]
    assert data.input_names == ["x"]
    moved = load({"t.csv": SPLIT.replace("val", "test")}, Tabular("y", "c", split_column="s"))
    assert moved.fingerprint != data.fingerprint


def test_flambys_split_of_the_heart_table():
    path = real_data("heart_disease/flamby_split.csv")
    data = Tabular("label", "hospital", split_column="split").load(DataSettings(str(path)))
    assert (data.train.sizes().sum(), data.test.sizes().sum()) == (486, 254)


def test_texts_come_as_written_with_their_clients_and_splits():
    write("d/train/a.jsonl", '{"text": " NA\\n", "label": 1}\n{"text": "é", "label": "x"}\n')
    write("d/train/b.csv", 'Text,label\n"007, he said",2\n')
    write("d/test/a.csv", "text,label\n1.0,\n")
    layout = Layout({"text_column": "text", "text_label_column": "label"}, task="text")
    rows, ids, _ = corpus.cells_of(Path("d"), layout, finds_split=True)
    splits = reading.divided(rows, ids, 0.2, 1, "text")
    found = {name: files.labels_of(clients, "text_column") for name, clients in splits.items()}
    assert found == {"train": {"a": [" NA\n", "é"], "b": ["007, he said"]}, "test": {"a": ["1.0"]}}
    layout = layout._replace(columns={"text_column": "text"})
    before = corpus.read(Path("d"), layout, finds_split=True).fingerprint
    write("d/test/a.csv", "text,label\n1.00,\n")
    assert corpus.read(Path("d"), layout, finds_split=True).fingerprint != before
    with pytest.raises(InputError, match="--text_client_column is 'who'"):
        corpus.read(Path("d"), layout._replace(client="who"), finds_split=True)


def test_real_texts_equal_what_pandas_reads():
    path = real_data("persuasion/acts.csv")
    layout = Layout({"text_column": "text"}, "client", task="text")
    rows, ids, _ = corpus.cells_of(path, layout, finds_split=True)
    frame = pd.read_csv(path, keep_default_na=False)
    assert rows["text_column"].tolist() == frame.text.tolist()
    assert np.take(ids, rows["owners"]).tolist() == frame.client.tolist()


def test_a_dataframe_is_the_same_data_as_its_csv():
    frame = pd.DataFrame(
        {
            "c": [7, "b"] * 5,
            "x": pd.array([1, None] * 5, "Int64"),
            3: np.arange(10) / 3,
            "k": pd.Categorical(["p", None] * 5),
            "y": [0, 1] * 5,
        }
    ).set_index("c")
    task, before = Tabular("y", "c"), frame.copy()
    data, saved = task.load_table(frame, 1), load({"t.csv": frame.to_csv()}, task)
    assert data.fingerprint == saved.fingerprint != task.load_table(frame[::-1], 1).fingerprint
    assert fingerprint.of_clients(data.train) == fingerprint.of_clients(saved.train)
    assert join(data.train)["numbers"].shape == (8, 2)
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(InputError, match="must be a pandas DataFrame, not a dict"):
        task.load_table({"y": [1]}, 1)
