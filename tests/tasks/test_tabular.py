import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedopt
from fedopt.data import DataSettings
from fedopt.data.clients import join
from fedopt.data.partitions import Natural
from fedopt.data.tables import reading
from fedopt.data.tables.fitted import FittedTable
from fedopt.tasks.base import prepare
from fedopt.tasks.tabular import Tabular
from tests.data.files import write
from tests.support import real_data, timeless

FLAGS = {"task": "tabular", "tabular_client_column": "site", "tabular_label_column": "price"}


def prices():
    """A noiseless linear law, in large units; one client has a single row."""
    draws = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": ["solo", *draws.choice(["007", "7", "NA"], 299)],
            "area": draws.normal(90, 20, 300).round(2),
            "kind": draws.choice(["flat", "house"], 300),
        }
    )
    return frame.assign(price=1e6 + 500 * frame.area + 8000 * (frame.kind == "house"))


def test_the_heart_table_trains(cli):
    path = real_data("heart_disease/heart_by_hospital.csv")
    columns = ["--tabular_client_column=hospital", "--tabular_label_column=num"]
    flags = ["--task=tabular", f"--data_path={path}", "--total_rounds=20", "--experiment_name=h"]
    done = cli("run", *flags, *columns)
    assert done.status == 0 and "thal      number: 3 to 7; 486 missing" in done.err
    last = pd.read_csv("runs/results/h/experiment.metrics.csv").iloc[-1]
    shares = pd.read_csv(path)["num"].value_counts(normalize=True)
    assert last["test/loss"] < -(shares * np.log(shares)).sum() - 0.1
    assert last["test/accuracy"] > shares.max()


def test_regression_finds_the_law_and_a_resaved_table_resumes_the_same_run():
    prices().to_csv("plain.csv", index=False)
    prices().to_csv("excel.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    flags = FLAGS | {"tabular_objective": "regression", "total_rounds": 30}
    flags["client_learning_rate"] = 0.1
    whole = fedopt.run(**flags, data_path="plain.csv")
    first, last = whole.metrics.iloc[0], whole.metrics.iloc[-1]
    assert first["eval/mean_absolute_error"] > 1000 and last["test/mean_absolute_error"] < 1
    units = first["eval/mean_squared_error"] / first["eval/loss"]
    assert units == pytest.approx(prices().price.var(), rel=0.1)
    fedopt.run(**flags | {"total_rounds": 5}, data_path="plain.csv", experiment_name="r")
    resumed = fedopt.run(**flags, data_path="excel.csv", experiment_name="r")
    pd.testing.assert_frame_equal(
        timeless(resumed.metrics), timeless(whole.metrics), check_exact=True
    )


def test_held_out_rows_have_no_say_in_the_inputs():
    task = Tabular("price", "site", "regression", keep_columns=("a",))

    def prepared(frame):
        frame.to_csv("t.csv", index=False)
        data = prepare(task, DataSettings("t.csv", validation_fraction=0.25), Natural())
        return data, task.preprocessor(data)

    frame = prices().assign(a=range(300))
    data, examples = prepared(frame)
    assert data.train.ids == ["007", "7", "NA", "solo"] and data.train.size(3) == 1
    train, *held = (join(s)["numbers"][:, 0] for s in (data.train, data.test, data.validation))
    assert sorted([*train, *held[0], *held[1]]) == list(range(300))
    x, y = examples(join(data.train), None)
    np.testing.assert_allclose(
        [x[:, 1].mean(), x[:, 1].std(), y.mean(), y.std()], [0, 1] * 2, atol=1e-6
    )

    frame.loc[held[0].astype(int), ["area", "kind", "price"]] = np.nan, "castle", 1e12
    frame.loc[held[1].astype(int), ["area", "kind"]] = 1e9, "yurt"
    data, examples = prepared(frame)
    np.testing.assert_equal(examples(join(data.train), None), (x, y))
    assert not examples(join(data.test), None)[0][:, 1:].any()


def test_gaps_and_categories_become_inputs_as_by_hand():
    write("t.csv", "site,x,c,y\n" + "a,1,p,0\nb,3,,1\nc,?,q,0\n" * 5)
    task = Tabular("y", "site", model_id="mlp")
    data = prepare(task, DataSettings("t.csv"), Natural())
    x, y = task.preprocessor(data)(join(data.test), None)
    assert x.tolist() == [[-1, 0, 0, 1, 0], [1, 0, 1, 0, 0], [0, 1, 0, 0, 1]]
    assert y.tolist() == [0, 1, 0] and task.model(data).widths == (5, 64, 64, 2)
    assert data.input_names == ["x", "x is missing", "c=", "c=p", "c=q"]
    compact = task.fitted(data).encoding.compact(join(data.test))
    assert compact["numbers"].tolist() == [[-1, 0], [1, 0], [0, 1]]
    assert compact["ones"].tolist() == [[3], [2], [4]]
    assert (compact["numbers"].dtype, compact["ones"].dtype) == (np.float32, np.int32)


def test_a_stored_encoding_applies_to_another_table_by_name(caplog):
    write("t.csv", "site,x,c,B,y\n" + "a,1,red,u,10\nb,3,,u,30\n" * 5)
    task = Tabular("y", "site", "regression")
    data = prepare(task, DataSettings("t.csv"), Natural())
    saved = json.dumps(task.fitted(data).to_json(), sort_keys=True, allow_nan=False)
    fitted = FittedTable.from_json(json.loads(saved))
    assert (fitted.target.mean.item(), fitted.target.spread.item()) == (20, 10)
    assert fitted.input_names == data.input_names == ["x", "b=u", "c=", "c=red"]
    write("new.csv", "C;more;b;X\nRED;1;u;2,5\nblue;2;u;\nNA;3;;4\n")
    table = reading.gathered(Path("new.csv"), fitted.layout()).table
    records = fitted.records(table)
    assert fitted.encoding(records).tolist() == [[0.5, 1, 0, 1], [0, 1, 0, 0], [2, 0, 1, 0]]
    assert fitted.encoding.compact(records)["ones"].tolist() == [[1, 3], [1, 4], [4, 2]]
    assert "holds 'blue', a category that the run never saw" in caplog.text
    with pytest.raises(fedopt.InputError, match="needs one column x, which the model was trained"):
        reading.gathered(pd.DataFrame({"c": ["red"], "b": ["u"]}), fitted.layout())


def test_many_categories_are_never_one_hot_in_bulk():
    codes = np.random.default_rng(0).integers(1000, size=(10_000, 5))
    frame = pd.DataFrame(np.char.add("v", codes.astype(str))).add_prefix("c")
    frame.assign(site=codes[:, 0] % 2, y=codes[:, 1] % 2).to_csv("t.csv", index=False)
    task = Tabular("y", "site")
    tracemalloc.start()
    try:
        data = prepare(task, DataSettings("t.csv"), Natural())
        encoding = task.fitted(data).encoding
        encoding.compact(data.train[0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    dense_bytes = data.train.size(0) * encoding.width * 4
    assert peak < dense_bytes / 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--tabular_client_column is required, unless you set --partition"),
        (["--partition=iid", "--num_clients=241"], "there are 240 examples"),
        (["--partition=dirichlet", "--num_clients=3"], "this task has no classes"),
        (["--tabular_client_column=price"], "names the label's column"),
        (["--tabular_test_fraction=0.001"], "none is left for testing"),
    ],
)
def test_impossible_requests(cli, flags, message):
    prices().drop(columns="site").to_csv("t.csv", index=False)
    table = ["--data_path=t.csv", "--tabular_label_column=price", "--tabular_objective=regression"]
    done = cli("run", "--task=tabular", *table, *flags)
    assert done.status == 2 and message in done.err
