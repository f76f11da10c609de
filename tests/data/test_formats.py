import bz2
import csv
import gzip
import json
import lzma
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedopt import InputError, tf
from fedopt.data.clients import join
from fedopt.data.io import example, reading
from fedopt.data.io.sources import open_dataset
from tests.data import files
from tests.data.files import IMAGES, LABELS, TINY, labels_of, write, zipped
from tests.support import real_data

TINY_TRAIN = {"f0000_14": [10, 17], "f0001_41": [20, 27, 34, 41], "f0002_01": [0, 7, 14]}
TWO_USERS = {"a": ([[0.5, 1], [2, 3]], [0, 1]), "b": ([[4, 5]], [1])}


def test_the_database_that_tff_wrote_reads_back():
    data = open_dataset("emnist", TINY)
    assert list(labels_of(data.train).items()) == list(TINY_TRAIN.items())
    assert labels_of(data.test) == {"f0003_42": [30], "f0004_09": [40, 47]}
    assert data.train.sizes().tolist() == [2, 4, 3]
    expected = np.ones((4, 28, 28), np.float32)
    expected[range(4), 2, range(1, 5)], expected[:, 27, 0] = 0, 0.25
    np.testing.assert_array_equal(data.train[1]["pixels"], expected, strict=True)


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: lzma.compress(data, preset=0),
        lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
        gzip.compress,
        bz2.compress,
        lambda data: files.tar({"./deep/db": data}, "w:gz"),
        lambda data: zipped({"db": data, "__MACOSX/._db": b"\0", "README": b"Hello"}),
    ],
)
def test_packing_and_names_change_nothing(pack):
    data = open_dataset("emnist", write("misnamed.csv", pack(TINY.read_bytes())))
    assert labels_of(data.train) == TINY_TRAIN
    assert data.fingerprint == open_dataset("emnist", TINY).fingerprint


@pytest.mark.parametrize("columns", ["", "client_id", "split_name, client_id", "split_name"])
def test_scattered_rows_are_found_from_many_threads_and_the_file_is_untouched(columns):
    script = """
        INSERT INTO examples SELECT split_name, 'f0002_01', serialized_example_proto
            FROM examples WHERE client_id = 'f0000_14';
        UPDATE client_metadata SET num_examples = 5 WHERE client_id = 'f0002_01';
        PRAGMA journal_mode = WAL;"""
    index = f"CREATE INDEX i ON examples ({columns})" if columns else ""
    path = files.altered_database("odd ?#% name/db", script + index)
    before = path.read_bytes()
    train = open_dataset("emnist", path).train
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: tuple(train[2]["label"]), range(40)))
    assert found == {(0, 7, 14, 10, 17)}
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_a_benchmark_takes_its_own_splits_and_files():
    copies = {"digits_only_train": "f0001_41", "digits_only_test": "f0003_42"}
    script = "".join(
        f"""INSERT INTO examples SELECT '{split}', client_id, serialized_example_proto
                FROM examples WHERE client_id = '{client}';
            INSERT INTO client_metadata SELECT client_id, '{split}', num_examples
                FROM client_metadata WHERE client_id = '{client}';"""
        for split, client in (copies | {"heldout": "f0004_09"}).items()
    )
    folder = files.altered_database("tff/emnist_all.sqlite", script).parent
    files.altered_database("tff/cifar100.sqlite", "DROP TABLE examples")
    write("tff/stackoverflow.tag_count", '{"user": 1}')
    assert open_dataset("emnist_digits", folder).train.ids == ["f0001_41"]
    data = open_dataset("emnist", folder)
    assert labels_of(data.train) == TINY_TRAIN
    assert labels_of(data.validation) == {"f0004_09": [40, 47]}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DROP TABLE client_metadata", "not TFF's: no client_metadata"),
        ("UPDATE client_metadata SET num_examples = 7", "has 2 examples; client_metadata says 7"),
        ("UPDATE examples SET serialized_example_proto = x'0aff'", "tf.train.Example"),
        ("UPDATE examples SET serialized_example_proto = 'text'", "tf.train.Example"),
    ],
)
def test_an_unsound_database_is_named(script, message):
    with pytest.raises(InputError, match=f"bad.db.*{message}"):
        open_dataset("emnist", files.altered_database("bad.db", script)).train[0]


@given(
    st.lists(
        st.tuples(
            st.binary(max_size=200),
            st.lists(st.integers(-(2**63), 2**63 - 1), min_size=3, max_size=3),
            st.floats(width=32, allow_nan=False, allow_subnormal=False),
        ),
        min_size=1,
    )
)
def test_examples_decode_as_tensorflow_encodes_them(rows):
    serialized = []
    for text, integers, number in rows:
        message = tf.train.Example()
        message.features.feature["text"].bytes_list.value.append(text)
        message.features.feature["integers"].int64_list.value.extend(integers)
        message.features.feature["number"].float_list.value.append(number)
        serialized.append(message.SerializeToString())
    records = example.decode(serialized)
    columns = (records[name].tolist() for name in ("text", "integers", "number"))
    assert list(zip(*columns, strict=True)) == rows


def test_cifars_flat_integers_become_images():
    image, message = np.arange(3072) % 256, tf.train.Example()
    message.features.feature["image"].int64_list.value.extend(image)
    blob = message.SerializeToString().hex()
    script = f"UPDATE examples SET serialized_example_proto = x'{blob}'"
    images = open_dataset("cifar100", files.altered_database("db", script)).train[0]["image"]
    np.testing.assert_array_equal(images, np.uint8([image.reshape(32, 32, 3)] * 2), strict=True)


def test_hdf5_features_of_unequal_lengths_are_refused():
    path = write("d.h5", files.hdf5({"a": {"pixels": IMAGES, "label": LABELS[:5]}}))
    with pytest.raises(InputError, match=r"d\.h5, examples/a must be .* equally long"):
        reading.read(path).splits["unsplit"][0]


@pytest.mark.parametrize("name", ["tff_shakespeare", "tff_shakespeare/shakespeare.tar.bz2"])
def test_real_shakespeare(name):
    data = open_dataset("shakespeare", real_data(name))
    assert len(data.train) == 715 and data.train.ids == data.test.ids
    found = []
    for split in (data.train, data.test):
        texts = join(split)["snippets"].tolist()
        found.append((split.sizes().sum(), sum(map(len, texts)), texts.count(b"")))
    assert found == [(16_068, 2_359_315, 150), (2_356, 339_752, 45)]


def test_real_femnist():
    data = open_dataset("emnist", real_data("femnist_leaf"))
    assert len(data.train) == 105 and data.train.ids == data.test.ids
    spans = [(s.sum(), s.min(), s.max()) for s in (data.train.sizes(), data.test.sizes())]
    assert spans == [(14_640, 7, 164), (1_677, 1, 19)]
    assert set(join(data.test)["y"]) == set(range(62))
    with real_data("emnist_client_sizes/emnist_train_num_examples.csv").open() as file:
        assert set(data.train.ids) <= {row["client_id"] for row in csv.DictReader(file)}


def test_another_projects_leaf_file():
    folder = real_data("leaf_user_made/fedprox_synthetic_1_1")
    (clients,) = reading.read(folder).splits.values()
    assert (len(clients), join(clients)["x"].shape) == (30, (1084, 60))
    written = json.loads((folder / "test/mytest.json").read_text())["user_data"]
    for client, records in zip(clients.ids, clients, strict=True):
        np.testing.assert_array_equal(records["x"], np.float32(written[client]["x"]))
        np.testing.assert_array_equal(records["y"], np.int64(written[client]["y"]), strict=True)


def test_leaf_with_texts_empty_clients_other_keys_and_earlier_stages():
    tweets = {"10": ([["1", "héllo"], ["2", ""]], ["a", "b"]), "2": ([], [])}
    write("d/train/1.json", files.leaf(tweets, user=[10, 2], num_samples=[81, 0], hierarchies=[]))
    write("d/train/2.json", files.leaf({"1": ([["3", "x"]], ["c"])}).encode("utf-16"))
    write("d/test/1.json", gzip.compress(files.leaf({"1": ([["4", "y"]], ["d"])}).encode()))
    write("d/all_data/1.json", files.leaf(tweets))
    data = open_dataset("shakespeare", Path("d"))
    assert labels_of(data.train, "y") == {"1": [b"c"], "10": [b"a", b"b"], "2": []}
    assert data.train[1]["x"].tolist() == [[b"1", "héllo".encode()], [b"2", b""]]
    assert data.train[2]["x"].shape == (0, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (files.leaf({"c": ([[1, 2], [3]], [0, 1])}), "x of client 'c' has entries of different"),
        (files.leaf({"c": ([[1, 2], [3, "oops"]], [0, 1])}), "holds 'oops'"),
        (files.leaf({"c": ([[1, None]], [0])}), "holds None"),
        (files.leaf({"c": ([[1, 2]], [0, 1])}), "1 x but 2 y"),
        (files.leaf({"c": ([[1, 2, 3]], [0])}), "earlier ones are float32 of shape"),
        (files.leaf({"c": ([[1, 2]], [0])}, users=["c", "d"]), "'d' is in only one"),
        (files.leaf(TWO_USERS), "'a' is in .*1.json and again"),
        ('{"user_data": {"c": {}, "c": {}}}', "occurs twice"),
        ('{"rows": []}', "not LEAF"),
        ("", "is empty"),
        ("<html>Not found</html>", "is text"),
    ],
)
def test_one_bad_leaf_file_among_good_ones_is_named(content, message):
    write("d/train/1.json", files.leaf(TWO_USERS))
    write("d/train/2.json", content)
    with pytest.raises(InputError, match=message) as caught:
        reading.read(Path("d"))
    assert "2.json" in str(caught.value)


def test_idx_plain_beside_gzipped_and_in_other_types():
    for name, values in [("train-images-idx3-ubyte", IMAGES), ("train-labels-idx1-ubyte", LABELS)]:
        write(f"raw/{name}", files.idx(values))
        write(f"raw/{name}.gz", gzip.compress(files.idx(values)))
    write("raw/t10k-a.gz", gzip.compress(files.idx((IMAGES / 4).astype(">f4"), 0x0D)))
    write("raw/t10k-b.gz", gzip.compress(files.idx(LABELS.astype(">i4"), 0x0C)))
    data = open_dataset("emnist", Path("raw"))
    assert not data.has_natural_clients
    np.testing.assert_array_equal(data.train[0]["x"], IMAGES, strict=True)
    np.testing.assert_array_equal(data.test[0]["x"], np.float32(IMAGES / 4), strict=True)
    np.testing.assert_array_equal(data.test[0]["y"], np.int32(LABELS), strict=True)
    with pytest.raises(InputError, match="one file of images and one of labels"):
        reading.read(Path("raw/t10k-a.gz"))


@pytest.mark.parametrize("form", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("X_{}", "{}_Y")])
def test_npz_under_the_usual_names(form):
    parts = {"train": slice(8), "test": slice(8, 10), "val": slice(10, 12)}
    arrays = {
        name.format(split): values[rows]
        for split, rows in parts.items()
        for name, values in zip(form, (IMAGES, LABELS), strict=True)
    }
    data = open_dataset("emnist", write("d.npz", files.npz(**arrays)))
    pooled = join([data.train[0], data.test[0], data.validation[0]])
    np.testing.assert_array_equal(pooled["x"], IMAGES, strict=True)
    np.testing.assert_array_equal(pooled["y"], LABELS, strict=True)


def test_npz_clients_keep_their_rows_in_order():
    content = files.npz(x=IMAGES[:4], y=np.arange(4), client_ids=["7", "007", "é", "7"])
    (clients,) = reading.read(write("d.npz", content)).splits.values()
    assert labels_of(clients, "y") == {"007": [1], "7": [0, 3], "é": [2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (files.npz(x=np.array([{}, {}]), y=[0, 1]), "pickled Python objects"),
        (files.npz(x=IMAGES, y=LABELS[:5]), "differ in length: x 12, y 5"),
        (files.npz(arr_0=IMAGES, arr_1=LABELS), "its arrays are: arr_0, arr_1"),
        (files.hdf5({}), "no group `examples`"),
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "is binary"),
        (b"a,b\n1,2\n", "use --task=tabular"),
        (zipped({"[Content_Types].xml": ""}), "use --task=tabular"),
        (files.tar({"notes.txt": b"words"}), "holds notes.txt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_wrong_file_gets_status_2_and_its_name(cli, content, message):
    done = cli("run", "--task=classification", f"--data_path={write('given', content)}")
    assert done.status == 2 and message in done.err and "given" in done.err
    assert not Path("runs").exists()


_HDF5 = files.hdf5({"a": {"pixels": IMAGES, "label": LABELS}})
WHOLE = {
    "sqlite": TINY.read_bytes(),
    "xz": lzma.compress(TINY.read_bytes(), preset=0),
    "hdf5": _HDF5,
    "tar.bz2": files.tar({"train.h5": _HDF5, "test.h5": _HDF5}, "w:bz2"),
    "tar": files.tar({"train.h5": _HDF5, "test.h5": _HDF5}).rstrip(b"\0"),
    "zip": zipped({"train.h5": _HDF5}),
    "json": files.leaf(TWO_USERS).encode(),
    "json.gz": gzip.compress(files.leaf(TWO_USERS).encode()),
    "npz": files.npz(x=IMAGES, y=LABELS),
    "idx": files.idx(IMAGES),
}


@pytest.mark.parametrize("form", WHOLE)
def test_a_file_cut_anywhere_is_refused_by_name(form):
    size = len(WHOLE[form])
    for length in {1, 3, 5, 17, *range(size // 9, size, size // 9), size - 1}:
        with pytest.raises(InputError, match=r"cut\.bin"):
            reading.read(write("cut.bin", WHOLE[form][:length]))


def test_a_tar_cut_between_two_members_is_refused():
    first = files.tar({"train/1.json": files.leaf(TWO_USERS).encode()})[:1024]
    with pytest.raises(InputError, match=r"cut\.tar is cut short"):
        reading.read(write("cut.tar", first))


@pytest.mark.parametrize("pack", [files.tar, zipped])
@pytest.mark.parametrize("name", ["../../../out", "a/../../../../out", "..\\..\\..\\out", "{}/out"])
def test_an_archive_cannot_write_outside_the_cache(tmp_path, monkeypatch, pack, name):
    monkeypatch.setenv("FEDOPT_CACHE_DIR", str(tmp_path / "cache"))
    path = write("bad", pack({"fine": b"1", name.format(tmp_path): b"2"}))
    with pytest.raises(InputError, match=r"bad holds .* leads outside"):
        reading.read(path)
    assert {p.name for p in tmp_path.rglob("*") if p.is_file() and p.suffix != ".lock"} == {"bad"}


def test_an_archive_cannot_write_through_a_link(tmp_path):
    with pytest.raises(InputError, match="a link"):
        reading.read(write("bad", files.tar({"door": tmp_path, "door/out": b"2"})))
    assert not (tmp_path / "out").exists()
