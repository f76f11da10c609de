"""Unreliable and corrupted clients, and fairness over clients."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fedopt
from fedopt import tf
from fedopt.data import InMemoryClients
from fedopt.experiment.build import assembly
from fedopt.experiment.build.sampling import cohorts_of
from fedopt.flags.config import Config
from fedopt.models import Score
from fedopt.protocols.cohorts import corrupted_clients
from fedopt.rounds.loader import ClientLoader, Job
from tests.algorithms.papers import CLIENTS, FLAGS
from tests.support import Linear, toy_task


def loader_of(clients, rows, batch_size=2):
    records = {"x": np.arange(rows), "y": np.arange(rows)}
    data = InMemoryClients({f"{i:04}": records for i in range(clients)})
    return ClientLoader(data, lambda r, _: (r["x"], r["y"]), 1, None, 1, 1, 1, batch_size)


def draw(round_num=1, **flags):
    """The jobs of those that do not drop out."""
    config = Config.from_flags({"clients_per_round": 1000} | flags)
    cohorts = cohorts_of(config, loader_of(2000, 10).clients)
    jobs = [cohorts.job(round_num, client) for client in cohorts.draw(round_num)]
    return [job for job in jobs if not cohorts.drops_out(round_num, job)]


def test_dropouts_and_stragglers_come_at_their_rates_from_the_same_cohort():
    jobs = draw(dropout_probability=0.3, straggler_probability=0.5)
    assert {job.client for job in jobs} < {job.client for job in draw()}
    assert len(jobs) == pytest.approx(700, abs=45)
    sizes = [loader_of(1, 10).size(job._replace(client=0)) for job in jobs]
    assert set(sizes) == {2, 4, 6, 8, 10}
    assert sum(size < 10 for size in sizes) == pytest.approx(len(jobs) / 2, abs=40)


def test_a_row_counts_dropouts_stragglers_and_attackers():
    flags = {"dropout_probability": 0.3, "straggler_probability": 0.5, "corrupted_fraction": 0.2}
    config = Config.from_flags(flags)
    cohorts = cohorts_of(config, assembly.load_data(config).train)
    jobs = [cohorts.job(1, client) for client in cohorts.draw(1)]
    jobs = [job for job in jobs if not cohorts.drops_out(1, job)]
    row = fedopt.run(total_rounds=1, **flags).metrics.iloc[1]
    assert (row["train/num_clients"], row["train/dropouts"]) == (len(jobs), 10 - len(jobs))
    assert row["train/stragglers"] == sum(job.progress is not None for job in jobs)
    assert row["train/corrupted_clients"] == sum(job.is_corrupted for job in jobs)


@given(st.integers(1, 30), st.integers(1, 8), st.floats(0, 1, exclude_max=True))
def test_a_straggler_does_the_first_of_its_whole_steps(rows, batch_size, progress):
    loader, job = loader_of(1, rows, batch_size), Job(0, progress=progress)
    x = loader.load(1, job).x
    assert x.tolist() == list(range(loader.size(job)))
    assert len(x) == rows if rows <= batch_size else 0 < len(x) < rows and len(x) % batch_size == 0


def test_the_same_clients_are_corrupted_in_every_round():
    corrupted = corrupted_clients(2000, 0.2, 1)
    assert corrupted.sum() == 400
    for round_num in (1, 2):
        jobs = draw(round_num, corrupted_fraction=0.2)
        assert [job.is_corrupted for job in jobs] == [corrupted[job.client] for job in jobs]


@pytest.mark.parametrize(("corruption", "factor"), [("scale", 3), ("flip_sign", -3)])
def test_corruption_multiplies_the_update(corruption, factor):
    flags = FLAGS | {"task": toy_task(CLIENTS), "total_rounds": 1}
    bad = fedopt.run(**flags, corrupted_fraction=1, corruption=corruption, corruption_scale=3)
    assert_allclose(bad.params["w"], factor * fedopt.run(**flags).params["w"], rtol=1e-6)


def test_flipped_labels_count_down_from_the_last_class():
    config = Config.from_flags({"corrupted_fraction": 1, "corruption": "flip_labels"})
    loader = assembly.prepared(config, assembly.load_data(config)).loader
    job = cohorts_of(config, loader.clients).job(1, 0)
    bad, good = loader.load(1, job), loader.load(1, Job(job.client))
    assert np.array_equal(bad.x, good.x)
    assert np.array_equal(bad.y, 9 - good.y)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"corrupted_fraction": 0.01}, "none of 5 clients"),
        ({"corrupted_fraction": 1, "corruption": "flip_labels"}, "not one class each"),
    ],
)
def test_corruption_that_cannot_be_done_is_refused(flags, reason, tmp_path):
    with pytest.raises(fedopt.InputError, match=reason):
        fedopt.run(task=toy_task(CLIENTS), **FLAGS, **flags)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("aggregator", ["mean", "median"])
def test_a_round_that_nobody_attends_changes_nothing(aggregator):
    flags = FLAGS | {"dropout_probability": 0.7, "total_rounds": 10, "aggregator": aggregator}
    result = fedopt.run(task=toy_task(CLIENTS), **flags)
    empty = result.metrics["train/num_clients"] == 0
    assert result.status == "done" and empty.any()
    assert empty.equals(result.metrics["eval/loss"].diff() == 0)


@dataclass(frozen=True)
class Threshold(Linear):
    def score(self, outputs, y, mask):
        correct = tf.reduce_sum(tf.cast(tf.abs(outputs - y) < 0.5, tf.float32) * mask)
        loss = super().score(outputs, y, mask).loss
        return Score(loss, {"accuracy": (correct, tf.reduce_sum(mask))})


def test_fairness_weighs_each_test_client_alike():
    clients = {"small": ([[1]], [0]), "large": ([[1]] * 9, [2] * 9)}
    result = fedopt.run(task=toy_task(clients, model=Threshold(1)), total_rounds=0)
    expected = {
        "accuracy": 0.1,
        "accuracy_client_mean": 0.5,
        "accuracy_client_std": 0.5,
        "accuracy_client_p10": 0.1,
        "accuracy_client_worst": 0,
        "loss_client_worst": 4,
    }
    assert {name: result.metrics[f"test/{name}"][0] for name in expected} == pytest.approx(expected)
    table = result.client_metrics[["client_id", "num_examples", "accuracy"]]
    assert table.to_numpy().tolist() == [["large", 9, 0], ["small", 1, 1]]
