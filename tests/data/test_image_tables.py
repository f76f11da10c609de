"""Images that a table holds or lists. Image n is the only one whose first pixel is 16 n."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fedopt
from fedopt import InputError
from fedopt.data import DataSettings
from fedopt.tasks.classification import Classification
from fedopt.tasks.tabular import Tabular
from tests.data import files
from tests.data.files import IMAGES, picture, write

CLASSES = ["dark", "light"] * 6
WRITERS = [f"w{n // 4}" for n in range(12)]
PATHS = [f"data/{writer}/{n}.png" for n, writer in enumerate(WRITERS)]
RIGHT = dict(enumerate(zip(WRITERS, CLASSES, strict=True)))


def load(path="d", **flags):
    return Classification(**flags).load(DataSettings(path))


def told(data, *splits):
    """Each image's client and class."""
    found = {}
    for split in splits or (data.train, data.test):
        for place, client in enumerate(split.ids):
            records = split[place]
            numbers = data.images.pixels(records["image"])[:, 0, 0, 0] // 16
            for number, y in zip(numbers.tolist(), records["y"], strict=True):
                found[number] = client, data.class_names[y]
    return found


def listing(paths=PATHS, **columns):
    for path, image in zip(paths, IMAGES, strict=True):
        write(f"d/{path}", picture(image))
    return pd.DataFrame({"client_id": WRITERS, "path": paths, "label": CLASSES} | columns)


def save(frame, name="train.csv", **options):
    write(f"d/{name}", frame.to_csv(index=False, **options))


def parquet(path, rows=slice(None), as_pairs=True):
    """As Hugging Face saves it: the classes are numbers, and their names lie beside the table."""
    images = [{"bytes": picture(x), "path": None} if as_pairs else picture(x) for x in IMAGES]
    table = pa.table({"image": images, "label": [1, 0] * 6, "writer_id": WRITERS})[rows]
    features = {"label": {"names": ["light", "dark"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), write(path, b""))
    return path


@pytest.mark.parametrize("as_pairs", [True, False])
def test_images_in_parquet(as_pairs):
    assert told(load(parquet("train-00000-of-00001.parquet", as_pairs=as_pairs))) == RIGHT


def test_shards_are_joined_and_a_test_file_is_held_out():
    parquet("d/train-00000-of-00002.parquet", slice(5))
    parquet("d/train-00001-of-00002.parquet", slice(5, 10))
    parquet("d/test-00000-of-00001.parquet", slice(10, 12))
    data = load()
    assert told(data) == RIGHT and sorted(told(data, data.test)) == [10, 11]


def test_the_tabular_task_points_to_the_one_for_images():
    with pytest.raises(InputError, match="For images, use --task=classification"):
        Tabular("label", "writer_id").load(DataSettings(parquet("t.parquet")))


@pytest.mark.parametrize(
    "spelt",
    [str, lambda path: path.replace("/", "\\"), lambda path: path.rpartition("/")[2]],
    ids=["plain", "Windows", "bare names"],
)
def test_a_table_tells_classes_and_clients_and_not_the_folders(spelt):
    save(listing(path=list(map(spelt, PATHS)), label_id=[0, 1] * 6))
    assert told(load()) == RIGHT


def test_a_listing_may_be_named_itself_or_lie_in_an_archive():
    save(frame := listing())
    members = {path: picture(image) for path, image in zip(PATHS, IMAGES, strict=True)}
    write("d.zip", files.zipped(members | {"train.csv": frame.to_csv(index=False)}))
    assert told(load("d/train.csv")) == told(load("d.zip")) == RIGHT


def test_flags_name_the_columns_of_a_table_without_a_header():
    save(listing(), header=False)
    with pytest.raises(InputError, match="--classification_header=false"):
        load()
    assert told(load(header=False, client_column="1", label_column="3")) == RIGHT


def test_a_split_column_is_obeyed():
    save(listing(split=["train", "train", "train", "test"] * 3), "labels.csv")
    data = load()
    assert told(data) == RIGHT and sorted(told(data, data.test)) == [3, 7, 11]


def test_images_without_a_label_are_left_out_with_a_word(caplog):
    save(listing(label=["", *CLASSES[1:]])[:-1])
    assert told(load()) == {n: RIGHT[n] for n in range(1, 11)}
    assert "1 of the 11 rows have no label" in caplog.text and "data/w2/11.png" in caplog.text


@pytest.mark.parametrize("name", ["test.csv", "test.txt", "south.csv"])
def test_a_table_with_only_a_header_is_left_out_with_a_word(name, caplog):
    save(listing(), "north.csv")
    save(listing()[:0], name)
    write("d/notes.txt", "Scanned in May.")
    assert told(load()) == RIGHT
    assert f"no tables of images: {name}." in caplog.text and "notes" not in caplog.text


def test_a_lone_table_with_only_a_header_is_left_out_with_a_word(caplog):
    save(listing()[:0])
    assert load().class_names == ["w0", "w1", "w2"]
    assert "Not used" in caplog.text and "train.csv" in caplog.text


def test_the_folders_are_the_classes_if_tables_are_ignored():
    save(listing())
    assert load(ignore_tables=True).class_names == ["w0", "w1", "w2"]


def test_the_fingerprint_follows_the_labels():
    save(listing())
    first = load().fingerprint
    save(listing(label=CLASSES[::-1]))
    assert load().fingerprint != first


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"path": [*PATHS[:11], "gone.png"]},
            r"row 13, column path holds 'gone\.png', but no such",
        ),
        ({"path": [*PATHS[:11], ""]}, "row 13, column path is empty"),
        ({"path": [*PATHS[:11], PATHS[0]]}, "row 13 gives .* another label than row 2"),
        ({"mask": PATHS}, "--classification_image_column"),
        ({"target": [0] * 6 + [1] * 6}, "could be the label.*--classification_label_column"),
        ({"site": [0, 1] * 6}, "could be the client.*--classification_client_column"),
    ],
)
def test_a_faulty_or_unclear_table_is_refused(columns, message):
    save(listing(**columns))
    with pytest.raises(InputError, match=message):
        load()


def test_a_column_flag_is_refused_where_there_is_no_table():
    listing()
    with pytest.raises(InputError, match="is set, but d has no table"):
        load(label_column="label")


@pytest.mark.parametrize("path", ["d/train.csv", "t.parquet"])
def test_a_table_is_predicted_row_by_row(path):
    save(listing())
    parquet("t.parquet")
    result = fedopt.run(task="classification", data_path=path, total_rounds=2)
    from_arrays = result.predict(IMAGES).filter(like="probability/")
    from_table = result.predict(path).filter(like="probability/")
    assert list(from_table) == ["probability/dark", "probability/light"]
    np.testing.assert_allclose(from_table, from_arrays, rtol=1e-5)
