"""Centered clipping, Bulyan, premixes and error feedback."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import rng, xp
from fedopt.aggregators import get, premix
from tests.aggregators.test_aggregators import KEY, as_row, cohort, combined, lifted
from tests.support import golden, toy_task

GOLDEN = golden("robustness")


def cases(method):
    found = [case for case in GOLDEN["cases"] if case["method"] == method]
    return pytest.mark.parametrize("case", found, ids=lambda case: case["id"])


def over_rounds(aggregator, cohorts):
    state, _ = lifted(aggregator, cohorts[0])
    for rows in cohorts:
        partial = functools.reduce(aggregator.merge, lifted(aggregator, rows)[1])
        update, state, _ = aggregator.finish(partial, state, KEY)
        yield as_row(update)


def mixed(rule, rows, key=KEY):
    """What the aggregator behind a premix is given."""
    given = []

    class Watching(fedopt.aggregators.CohortAggregator):
        def combine(self, updates, weights):
            given.append(xp.to_numpy(updates))
            return updates[0]

    aggregator = rule.around(Watching(), len(rows))
    state, partials = lifted(aggregator, rows)
    aggregator.finish(functools.reduce(aggregator.merge, partials), state, key)
    return given[0]


@cases("centered_clipping")
def test_centered_clipping_equals_byzfl(case, each_xp):
    rule = get(
        "centered_clipping", radius=case["args"]["tau"], iterations=case["args"]["iterations"]
    )
    found = list(over_rounds(rule, [GOLDEN["inputs"][name] for name in case["inputs"]]))
    assert_allclose(found, case["expected"], **GOLDEN["tolerance"])


def test_the_centre_moves_at_most_its_radius_in_each_iteration(each_xp):
    cohorts = [cohort(6, seed)[0] * 50 for seed in range(4)]
    centres = [np.zeros(5), *over_rounds(get("centered_clipping", radius=2, iterations=3), cohorts)]
    moves = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    assert moves.min() > 0.1 and moves.max() <= 6
    unclipped = list(over_rounds(get("centered_clipping", radius=1e9), cohorts))
    assert_allclose(unclipped, np.mean(cohorts, 1), atol=1e-5)


def bulyan(rows, bad):
    """The paper's two steps, one update at a time."""
    remaining, selection = list(rows.astype(float)), []
    while len(selection) < len(rows) - 2 * bad:
        count = max(len(remaining) - bad - 2, 1)
        distances = [sorted(np.sum((a - b) ** 2) for b in remaining) for a in remaining]
        selection.append(remaining.pop(np.argmin([sum(d[1 : count + 1]) for d in distances])))
    return [
        np.mean(sorted(values, key=lambda v: abs(v - np.median(values)))[: len(rows) - 4 * bad])
        for values in np.transpose(selection)
    ]


@pytest.mark.parametrize(("size", "bad"), [(3, 0), (7, 1), (9, 1), (11, 2), (17, 3)])
def test_bulyan_follows_the_paper_and_stays_near_the_honest_range(size, bad, each_xp):
    for seed, scale in enumerate([1, 2, 1e6]):
        rows = cohort(size, seed)[0]
        rows[:bad] *= scale
        found = combined(get("bulyan", byzantine=bad), rows)
        assert_allclose(found, bulyan(rows, bad) if bad else rows.mean(0), atol=1e-6)
        low, high = rows[bad:].min(0), rows[bad:].max(0)
        assert (2 * low - high <= found).all() and (found <= 2 * high - low).all()


@cases("nnm")
def test_nearest_neighbour_mixing_equals_byzfl(case, each_xp):
    rule = premix.get("nearest", byzantine=case["args"]["f"])
    found = mixed(rule, GOLDEN["inputs"][case["inputs"][0]])
    assert_allclose([found], case["expected"], **GOLDEN["tolerance"])


def test_mixing_assumes_as_many_attackers_as_the_aggregator_tolerates(each_xp):
    rows = cohort(7)[0]
    rows[:2] += 1000
    aggregator = premix.get("nearest").around(get("krum", byzantine=2), 7)
    assert_allclose(combined(aggregator, rows), rows[2:].mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ["bulyan", "centered_clipping", "nearest"])
@pytest.mark.parametrize("outlier", [1e12, 3e38])
def test_a_huge_outlier_does_no_harm(name, outlier, each_xp):
    rule = premix.get(name).around(get("median"), 7) if name == "nearest" else get(name)
    rows = cohort(7)[0]
    rows[3] = [outlier, -outlier, outlier, 0, 1]
    assert np.abs(combined(rule, rows)).max() < 3


def test_buckets_are_means_of_a_fresh_shuffle(each_xp):
    def buckets(size, round_num=1):
        key = rng.key(1, "server", round_num)
        return mixed(premix.get("bucketing", bucket_size=size), np.eye(5), key)

    assert sorted(buckets(1).tolist()) == sorted(np.eye(5).tolist())
    assert_allclose(buckets(9), [[0.2] * 5])
    assert np.count_nonzero(buckets(2), 1).tolist() == [2, 2, 1]
    assert np.count_nonzero(buckets(2), 0).tolist() == [1] * 5
    assert len({buckets(2, number).tobytes() for number in range(20)}) > 8
    rows = cohort(6)[0]
    assert_allclose(mixed(premix.get("bucketing"), rows).mean(0), rows.mean(0), atol=1e-6)


def test_error_feedback_sends_later_what_compression_lost(backend):
    x, y = np.array([3.0, 2.0, 1.0]), 1.0
    w, residual = np.zeros(3), np.zeros(3)
    for _ in range(6):
        owed = 0.01 * 2 * (x @ w - y) * x + residual
        sent = np.where(abs(owed) == abs(owed).max(), owed, 0)
        w, residual = w - sent, owed - sent
    flags = {"compression": "top_k", "compression_error_feedback": True, "backend": backend}
    task = toy_task({"only": ([x], [y])})
    result = fedopt.run(task=task, client_learning_rate=0.01, total_rounds=6, **flags)
    assert w.all()
    assert_allclose(result.params["w"], w, rtol=1e-5)
