"""What only `fedopt.run` has: objects in place of files, a callback, and a notebook's display."""

import base64
import io
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedopt
from fedopt import InputError
from fedopt.analysis.render.display import run_curves
from fedopt.data import cache
from fedopt.tasks.tabular import Tabular
from tests.support import assert_same_run, toy_task

TABULAR = {"task": "tabular", "tabular_label_column": "y", "tabular_client_column": "site"}
TOY = {"task": toy_task({"a": ([[1, 0], [0, 2]], [1, 2])}), "total_rounds": 3}


@pytest.fixture
def frame():
    draws, rows = np.random.default_rng(0), 60
    columns = {
        "site": np.resize([7, 8, 9], rows),
        "dose": np.where(np.arange(rows) % 9, draws.normal(size=rows), np.nan),
        "stage": pd.Categorical(draws.choice([10, 20, 30], rows)),
        "band": pd.cut(draws.random(rows), [0, 0.5, 1]),
        "visits": pd.array([None, *draws.integers(5, size=rows - 1)], "Int64"),
        "mixed": np.resize(np.array(["one", "two", "three", None, 4], object), rows),
        "y": draws.random(rows) < 0.5,
    }
    return pd.DataFrame(columns).set_index("site")


def test_a_dataframe_keeps_its_types_and_is_known_by_its_contents(frame):
    result = fedopt.run(data=frame, total_rounds=1, **TABULAR)
    direct = Tabular(label_column="y", client_column="site").load_table(frame, 1)
    facts = json.loads((result.folder / "run.json").read_text())["data"]
    assert (facts["fingerprint"], facts["inputs"]) == (direct.fingerprint, direct.input_names)
    shutil.rmtree(cache.folder() / "given")
    assert result.predict(frame).index.equals(frame.index)
    rounds = []
    longer = fedopt.run(data=frame.copy(), total_rounds=2, on_round=rounds.append, **TABULAR)
    assert (longer.name, [row["round_num"] for row in rounds]) == (result.name, [2])
    grid = {"seeds": [1], "flags": TABULAR}
    names = [fedopt.sweep.run(grid, data=d, dry_run=True).run[0] for d in (frame, frame[1:])]
    assert names[0] != names[1]


def test_mistakes_are_named_before_a_run_is_written(frame):
    for arguments, words in [
        ({"data": frame}, "data= is set, but --task=digits"),
        ({"data": frame, "data_path": ".", **TABULAR}, "Drop one"),
        ({"data": "table.csv"}, "use data_path="),
        ({"data": frame.to_numpy(), **TABULAR}, "not a ndarray"),
        ({"data": frame[:0], **TABULAR}, "no rows"),
        ({"data": frame[["dose", "dose", "y"]], **TABULAR}, "dose"),
        ({"data": frame.drop(columns="y"), **TABULAR}, "tabular_label_column.* the DataFrame"),
        ({"initial_weights": {"w": "heavy"}, **TOY}, "see 'w'"),
        ({"initial_weights": {"w": [1, 2, 3]}, **TOY}, r"w is \(3,\) there"),
        ({"on_round": [], **TOY}, "must be a function"),
    ]:
        with pytest.raises(InputError, match=words):
            fedopt.run(**arguments)
    assert not Path("runs").exists()


def test_the_callback_gets_each_row_and_cannot_change_it(capsys):
    rows = []

    def note(row):
        rows.append(json.loads(json.dumps(row)))
        row.clear()

    result = fedopt.run(on_round=note, **TOY)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), result.metrics, check_like=True)
    assert not capsys.readouterr().out
    fedopt.run(progress=True, **TOY | {"total_rounds": 4})
    assert "round 4/4" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("stop", "error"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda: 1 / 0, Exception)],
)
def test_a_run_that_is_stopped_in_the_callback_resumes(stop, error):
    with pytest.raises(error):
        fedopt.run(on_round=lambda row: row["round_num"] == 2 and stop(), **TOY)
    rows = []
    assert_same_run(
        fedopt.run(on_round=rows.append, **TOY), fedopt.run(experiment_name="whole", **TOY)
    )
    assert [row["round_num"] for row in rows] == [3]


def test_initial_weights_from_a_result_or_a_dict():
    first = fedopt.run(**TOY)
    whole = fedopt.run(experiment_name="whole", **TOY | {"total_rounds": 6})
    for start in (first, first.params):
        np.testing.assert_equal(fedopt.run(initial_weights=start, **TOY).params, whole.params)
    exact = fedopt.run(initial_weights={"w": [1, 1]}, **TOY)
    assert exact.metrics["eval/loss"].tolist() == [0] * 4


def test_a_result_shows_its_curves():
    result = fedopt.run(**TOY)
    (axes,) = run_curves(result.metrics).axes
    drawn = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert drawn == {s: list(result.metrics[f"{s}/loss"].dropna()) for s in ("train", "eval")}
    result.name = "<script>"
    page = result._repr_html_()
    assert "&lt;script&gt;</b>: done at round 3, test/loss" in page
    assert Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*)"', page)[1]))).width > 300
    (result.folder / "experiment.metrics.csv").unlink()
    assert "is missing" in fedopt.Result(result)._repr_html_()
