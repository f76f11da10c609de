"""`--engine=tff` against `--engine=native`."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import fedopt
from fedopt import aggregators, algorithms, tf
from fedopt.errors import FedoptError
from tests.support import Linear, timeless, toy_task, with_needs

pytestmark = pytest.mark.usefixtures("tff")

DRAWS = np.random.default_rng(0)
PAIRS = {str(n): (DRAWS.normal(size=(n, 3)), DRAWS.normal(size=n) + n / 4) for n in range(1, 9)}
SMALL = {"task": toy_task(PAIRS), "total_rounds": 4, "clients_per_round": 6, "client_batch_size": 3}
ADAM = {"server_optimizer": "adam", "server_learning_rate": 0.1, "server_adam_epsilon": 1e-3}
REFUSED = {"feddf": "algorithm", "heterofl": "algorithm", "fltrust": "aggregator"}


def assert_alike(first, second):
    assert first.status == second.status == "done"
    pd.testing.assert_frame_equal(
        timeless(first.metrics), timeless(second.metrics), check_exact=False, rtol=0, atol=1e-5
    )
    for name, weights in first.params.items():
        np.testing.assert_allclose(weights, second.params[name], rtol=0, atol=1e-5)


def on_both(**flags):
    """The metrics of the run on TFF, once it is found to be the native one."""
    native, tff = (fedopt.run(**flags, engine=e, experiment_name=e) for e in ("native", "tff"))
    assert json.loads((tff.folder / "run.json").read_text())["engine"] == "tff"
    assert_alike(native, tff)
    assert tff.metrics["eval/loss"].nunique() > 1
    return tff.metrics


@pytest.mark.parametrize("name", sorted({*algorithms.names()} - {*REFUSED}))
def test_every_algorithm(name):
    algorithm = algorithms.get(name)
    flags = {"total_rounds": 3, "algorithm": name}
    flags |= ADAM if algorithm.uses_server_optimizer else {}
    on_both(**flags | ({} if name in ("central", "local") else {"clients_per_round": 4}))


@pytest.mark.parametrize(("name", "flag"), REFUSED.items())
def test_rows_on_the_server_and_several_widths_are_refused(name, flag):
    with pytest.raises(FedoptError, match=r"--engine(=| is )tff"):
        fedopt.run(**with_needs({flag: name}), engine="tff", total_rounds=1)


@pytest.mark.parametrize("name", sorted({*aggregators.names()} - {*REFUSED}))
def test_every_aggregator(name):
    on_both(**SMALL | {"clients_per_round": 7}, aggregator=name, corrupted_fraction=0.25)


def test_compression_and_a_moving_clip_norm():
    metrics = on_both(**SMALL, compression="quantize", clip_norm=0.2, clip_quantile=0.5)
    assert metrics["train/clip_norm"].nunique() > 1


def test_noise_and_empty_cohorts():
    flags = SMALL | {"clients_per_round": 1, "total_rounds": 6}
    metrics = on_both(**flags, clip_norm=1.0, dp_noise_multiplier=1.0, dp_seed=1)
    assert {n > 0 for n in metrics["train/num_examples"][1:]} == {True, False}


def test_a_client_that_is_not_finite_is_dropped_and_keeps_its_memory():
    task = toy_task(PAIRS | {"bad": ([[1, 1, 1]], [np.nan])}, PAIRS)
    flags = {"task": task, "clients_per_round": 9, "divergence_dropped_fraction": 1}
    metrics = on_both(**SMALL | flags, algorithm="scaffold")
    assert (metrics["train/dropped_clients"][1:] == 1).all()


@pytest.mark.parametrize("task", ["emnist_character", "shakespeare_character"])
def test_convolutions_dropout_and_lstms(task):
    on_both(task=task, use_synthetic_data=True, total_rounds=1, max_elements_per_client=2)


def test_a_run_resumes_on_the_other_engine_in_both_directions():
    flags = SMALL | ADAM | {"algorithm": "scaffold"}
    for engine, rounds in (("native", 1), ("tff", 3), ("native", 4)):
        mixed = fedopt.run(**flags | {"total_rounds": rounds}, engine=engine, experiment_name="mix")
    assert_alike(mixed, fedopt.run(**flags))


def test_the_number_of_threads_changes_no_digit():
    one, three = (
        fedopt.run(total_rounds=2, engine="tff", threads=n, experiment_name=str(n)) for n in (1, 3)
    )
    pd.testing.assert_frame_equal(timeless(one.metrics), timeless(three.metrics), check_exact=True)


def test_a_cohort_too_large_to_send_is_refused(monkeypatch):
    monkeypatch.setattr("fedopt.engines.tff.engine.MOST_MESSAGE_BYTES", 100)
    with pytest.raises(FedoptError, match="round 1 has over 100 bytes"):
        fedopt.run(**SMALL, engine="tff")


@dataclass(frozen=True)
class CallsPython(Linear):
    def apply(self, params, x, key, training):
        same = tf.ensure_shape(tf.numpy_function(lambda rows: rows, [x], x.dtype), x.shape)
        return super().apply(params, same, key, training)


def test_a_model_that_the_worker_cannot_run_gives_an_error_not_a_hang():
    with pytest.raises(FedoptError, match=r"(?s)TFF could not run the round.*PyFunc"):
        fedopt.run(task=toy_task(PAIRS, model=CallsPython(3)), engine="tff")
