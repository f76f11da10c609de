"""One round's arithmetic, against hand calculations and the reference's worked cases."""

import collections
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedopt
from fedopt import rng, tf
from fedopt.engines.tensorflow import graphs
from fedopt.experiment.evaluation.splits import in_chunks
from fedopt.models import Score
from fedopt.population.selection import uniform_cohort
from fedopt.rounds.loader import shuffled
from tests.support import Linear, toy_task

A, B = ([[1]] * 3, [1, 1, 1]), ([[1]], [3])
TRAIN = ["train/loss", "train/num_examples", "train/num_batches", "train/dropped_clients"]


@pytest.mark.parametrize(
    ("population", "seed", "round_num", "cohort"),
    [
        (10, 1, 1, [7, 0, 6]),
        (10, 1, 2, [8, 2, 7]),
        (10, 1, 3, [4, 8, 7]),
        (3400, 1, 1, [1443, 360, 2927, 796, 2708, 2009, 2730, 185, 2365, 2550]),
        (3400, 1, 2, [167, 1354, 3364, 1101, 3294, 467, 612, 888, 2412, 2713]),
        (100, 42, 1, [19, 89, 7, 86, 71]),
        (100, 42, 2, [41, 19, 73, 74, 37]),
        (100, 42, 1000, [8, 35, 21, 90, 42]),
    ],
)
def test_a_seed_picks_the_references_cohorts(population, seed, round_num, cohort):
    assert uniform_cohort(population, len(cohort), seed, round_num) == cohort


def test_a_run_trains_those_cohorts_with_ids_sorted_as_strings():
    # Client i has 2^i rows, so the number of examples spells the cohort.
    ids = sorted(str(number) for number in range(5, 15))
    task = toy_task({name: ([[0]] * 2**i, [0] * 2**i) for i, name in enumerate(ids)})
    flags = {"clients_per_round": 3, "seed": 9, "client_datasets_random_seed": 1}
    counts = fedopt.run(task=task, total_rounds=2, **flags).metrics["train/num_examples"]
    assert list(counts[1:]) == [2**7 + 2**0 + 2**6, 2**8 + 2**2 + 2**7]


@pytest.mark.parametrize(
    ("b", "w", "train"),
    [(B, 0.42, [2.91, 4, 3, 0]), (([[1]], [np.nan]), 0.36, [0.88, 3, 2, 1])],
    ids=["both finite", "one dropped"],
)
def test_the_references_check_case(b, w, train):
    task = toy_task({"a": A, "b": b}, {"a": A})
    result = fedopt.run(task=task, total_rounds=1, client_batch_size=2)
    assert result.params["w"] == pytest.approx(w)
    assert list(result.metrics.loc[1, TRAIN]) == pytest.approx(train)
    assert list(result.metrics["eval/loss"]) == pytest.approx([1, (1 - w) ** 2])


def test_uniform_weighting_is_the_plain_mean():
    flags = {"total_rounds": 1, "client_batch_size": 2, "client_weighting": "uniform"}
    result = fedopt.run(task=toy_task({"a": A, "b": B}), **flags)
    assert result.params["w"] == pytest.approx((0.36 + 0.6) / 2)


@dataclass(frozen=True)
class Slope(Linear):
    """Its loss is w, so its gradient is always 1."""

    def score(self, outputs, y, mask):
        return Score(tf.reduce_mean(outputs), {})


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_rate_halved_each_round_halves_the_move(side):
    decay = {"schedule": "exp_decay", "decay_steps": 1, "decay_rate": 0.5}
    flags = {f"{side}_lr_{name}": value for name, value in decay.items()}
    task = toy_task({"a": A}, model=Slope(1))
    metrics = fedopt.run(task=task, total_rounds=3, client_batch_size=1, **flags).metrics
    assert list(-metrics["eval/loss"].diff()[1:]) == pytest.approx([0.3, 0.15, 0.075])
    rates = metrics[f"{side}_learning_rate"]
    assert list(rates[1:] / rates[1]) == [1, 0.5, 0.25]


@pytest.mark.parametrize(("cap", "rows", "steps"), [(None, 20, 5), (13, 13, 4)])
def test_batches_straddle_epochs_and_the_cap_spans_them(cap, rows, steps):
    task = toy_task({"a": ([[1]] * 10, [1] * 10)})
    flags = {"client_epochs_per_round": 2, "client_batch_size": 4, "max_elements_per_client": cap}
    flags["client_batching"] = "across_epochs"
    last = fedopt.run(task=task, total_rounds=1, **flags).metrics.iloc[-1]
    assert (last["train/num_examples"], last["train/num_batches"]) == (rows, steps)


def test_a_cohort_without_examples_leaves_the_model_and_the_run_alive():
    task = toy_task({"a": A, **{name: (np.zeros((0, 1)), []) for name in "bcd"}}, {"a": A})
    result = fedopt.run(task=task, total_rounds=12, clients_per_round=1)
    idle = result.metrics["train/num_examples"] == 0
    assert result.status == "done"
    assert 0 < idle.sum() < 12
    assert (result.metrics["eval/loss"].diff()[idle] == 0).all()


def test_new_rates_seeds_cohorts_and_sizes_cause_no_retrace(monkeypatch):
    traces, trace = [], graphs.ExchangeGraphs.__init__
    monkeypatch.setattr(graphs, "_recent", collections.OrderedDict())
    monkeypatch.setattr(graphs.ExchangeGraphs, "__init__", lambda *a: traces.append(trace(*a)))
    task = toy_task({str(n): ([[1]] * n, [1] * n) for n in range(1, 9)})
    fedopt.run(task=task, total_rounds=1, clients_per_round=1, client_batch_size=3)
    after_one_round = len(traces)
    fedopt.run(task=task, total_rounds=5, client_batch_size=3, client_learning_rate=0.01, seed=2)
    assert len(traces) == after_one_round > 0


def test_eager_execution_gives_the_same_round():
    tf.config.run_functions_eagerly(True)
    try:
        result = fedopt.run(task=toy_task({"a": A, "b": B}), total_rounds=1, client_batch_size=2)
    finally:
        tf.config.run_functions_eagerly(False)
    assert result.params["w"] == pytest.approx(0.42)


def test_evaluation_can_be_capped_sampled_and_held_out():
    flags = {"num_validation_examples": 70, "max_eval_clients": 20, "validation_fraction": 0.2}
    result = fedopt.run(total_rounds=3, rounds_per_eval=2, clients_per_round=30, **flags)
    metrics = result.metrics
    assert list(metrics["eval/num_examples"].fillna(0)) == [70, 0, 70, 70]
    assert list(metrics["test/loss"].notna()) == [False, False, False, True]
    assert metrics["train/num_examples"][1] == pytest.approx(0.8 * 1437, abs=10)
    assert len(result.client_metrics) == 20
    assert result.client_metrics["num_examples"].sum() == metrics["test/num_examples"][3]


@given(st.integers(0, 300), st.integers(1, 60), st.integers(0, 99))
def test_a_shuffle_is_a_permutation_that_looks_only_a_buffer_ahead(size, buffer, seed):
    order = shuffled(size, buffer, rng.generator(seed, "test"))
    assert sorted(order) == list(range(size))
    assert (order < np.arange(size) + buffer).all()


@given(st.lists(st.integers(0, 9)), st.integers(1, 7), st.none() | st.integers(1, 30))
def test_chunks_keep_every_row_in_order(sizes, size, most):
    rows = np.arange(sum(sizes))
    parts = [(part, -part) for part in np.split(rows, np.cumsum(sizes[:-1], dtype=int))]
    chunks = list(in_chunks(parts, size, most))
    assert [row for x, _ in chunks for row in x] == list(rows[:most])
    assert all((x == -y).all() for x, y in chunks)
    assert all(len(x) == size for x, _ in chunks[:-1])
