"""Keras's metrics as columns, and a Keras model from --model."""

import importlib.metadata
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedopt
from tests.support import FIXTURES, assert_agree

pytestmark = pytest.mark.skipif(
    importlib.metadata.version("keras").startswith("2."), reason="needs Keras 3"
)

INPUTS = FIXTURES / "inputs"
NETWORK = """
import keras


def build(input_shape, num_outputs):
    layers = [keras.layers.Dense(64, "relu", name="dense_1")]
    layers += [keras.layers.Dense(num_outputs, name="output")]
    return keras.Sequential([keras.Input(input_shape), keras.layers.Flatten(), *layers])


def too_few(input_shape):
    return build(input_shape, 3)
"""


def test_an_unnamed_metric_has_one_name_in_every_run_of_a_process():
    shutil.copy(INPUTS / "metric-names" / "wards.py", ".")
    for rate in (0.1, 0.3):
        result = fedopt.run(
            plugin="wards.py", task="wards", total_rounds=1, client_learning_rate=rate
        )
        assert {"train/recall", "eval/recall", "test/recall"} <= set(result.metrics)


def test_an_undefined_ratio_is_blank_and_stays_out_of_the_spread():
    result = fedopt.run(
        plugin=INPUTS / "undefined-recall" / "wards.py", task="wards", total_rounds=3
    )
    assert result.client_metrics["recall"].isna().tolist() == [False, False, False, True]
    assert "nan" not in (result.folder / "client_metrics.csv").read_text().lower()
    last = result.metrics.iloc[-1]
    found = [last[f"test/recall{end}"] for end in ("_client_worst", "_client_mean", "")]
    np.testing.assert_allclose(found, [0.2, 0.2796, 0.2857], atol=5e-5)


def test_a_metric_that_does_not_fit_the_labels_is_refused_in_one_message(cli):
    plugin = INPUTS / "precision-integer-labels" / "wards.py"
    status, _, err = cli("run", f"--plugin={plugin}", "--task=wards")
    assert status == 2
    assert "one-hot" in err and "Traceback" not in err
    assert not Path("runs/results").exists()


def test_a_keras_model_takes_the_place_of_the_same_built_in_one():
    Path("net.py").write_text(NETWORK)
    start = fedopt.run(total_rounds=0).folder
    built_in = fedopt.run(total_rounds=2, initial_weights=start)
    assert_agree(fedopt.run(total_rounds=2, initial_weights=start, model="net.py:build"), built_in)
    with pytest.raises(fedopt.InputError, match=r"(?s)(3.*10|10.*3)"):
        fedopt.run(model="net.py:too_few")
