"""A file that has the clients' files over again is no client."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedopt import InputError
from fedopt.data import DataSettings
from fedopt.data.tables.rows import Layout
from fedopt.data.text import corpus
from fedopt.tasks.classification import Classification
from fedopt.tasks.tabular import Tabular
from tests.data import files
from tests.data.files import IMAGES, LABELS, picture, write

ROWS = pd.DataFrame({"a": np.arange(30) * 1.5, "b": np.arange(30) * 7 % 11, "y": [0, 1] * 15})
SITES = {"east": ROWS[:10], "north": ROWS[10:18], "south": ROWS[18:]}


def sizes(data):
    """Each client's examples, in both splits."""
    return dict(zip(data.train.ids, (data.train.sizes() + data.test.sizes()).tolist(), strict=True))


def tables(frames, **flags):
    for name, frame in frames.items():
        write(f"d/{name}.csv", frame.to_csv(index=False))
    return Tabular("y", **flags).load(DataSettings("d"))


def test_the_clients_texts_are_not_trained_on_twice(caplog):
    sums = [{"instruction": f"Add {n} and 1.", "response": f"It is {n + 1}."} for n in range(36)]
    for n in range(3):
        write(f"d/local_training_{n}.json", json.dumps(sums[10 * n : 10 * n + 10]))
    write("d/global_training.json", json.dumps(sums[:30][::-1]))
    write("d/global_test.json", json.dumps(sums[30:]))
    layout = Layout({corpus.TEXT: "response", corpus.PROMPT: "instruction"}, task="text")
    read = corpus.read(Path("d"), layout, finds_split=True)
    training = read.arrays["splits"] == 0
    assert sorted(np.unique(read.arrays["owners"][training], return_counts=True)[1]) == [10] * 3
    assert sorted(read.texts) == sorted(row["response"] for row in sums)
    assert "pooled copy" in caplog.text and "global_training.json" in caplog.text


@pytest.mark.parametrize(
    "pool",
    [
        ROWS.to_csv(index=False),
        ROWS[::-1][["y", "b", "a"]].to_csv(index=False, sep=";", decimal=","),
        ROWS.to_csv(),
        ROWS.assign(site=np.repeat(list(SITES), [10, 8, 12])).to_csv(index=False),
    ],
    ids=["plain", "saved again", "with an index", "with the sites"],
)
def test_a_pooled_table_changes_nothing(caplog, pool):
    without = tables(SITES)
    write("d/all.csv", pool)
    beside = tables({})
    assert sizes(beside) == {"east": 10, "north": 8, "south": 12}
    assert beside.fingerprint == without.fingerprint
    assert "pooled copy of east.csv, north.csv, south.csv: all.csv" in caplog.text


def test_a_table_that_nearly_pools_the_others_needs_a_decision():
    frames = SITES | {"all": pd.concat([ROWS, ROWS[:1].assign(a=0.125)])}
    with pytest.raises(InputError, match=r"all\.csv .* seems to pool .*--tabular_split_duplicates"):
        tables(frames)
    assert list(sizes(tables(frames, skip_other_files=True))) == list(SITES)
    assert sizes(tables(frames, split_duplicates=True))["all"] == 31


def test_a_large_client_with_few_different_rows_is_no_pool():
    draws = np.random.default_rng(0)
    counts = {"east": 20, "north": 30, "south": 400}
    frames = {
        name: pd.DataFrame(draws.integers(2, size=(count, 3)), columns=["a", "b", "y"])
        for name, count in counts.items()
    }
    assert sizes(tables(frames)) == counts


def test_pooled_arrays_are_left_out(caplog):
    write("d/a.npz", files.npz(x=IMAGES[:5], y=LABELS[:5]))
    write("d/b.npz", files.npz(x=IMAGES[5:], y=LABELS[5:]))
    write("d/all.npz", files.npz(x=IMAGES.astype(float), y=LABELS))
    assert sizes(Classification().load(DataSettings("d"))) == {"a": 5, "b": 7}
    assert "pooled copy of a.npz, b.npz: all.npz" in caplog.text


def test_a_pooled_folder_of_images_is_left_out(caplog):
    for n, image in enumerate(IMAGES):
        for client in ("a" if n < 5 else "b", "all"):
            write(f"d/{client}/{n % 2}/{n}.png", picture(image))
    assert sizes(Classification().load(DataSettings("d"))) == {"a": 5, "b": 7}
    assert "pooled copy of a, b: all" in caplog.text
