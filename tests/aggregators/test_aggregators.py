import functools
import types

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fedopt
from fedopt import machine, rng, trees, xp
from fedopt.aggregators import compression, get
from fedopt.aggregators.clipping import Clipping
from fedopt.privacy.gaussian import PrivateMean
from tests.algorithms.papers import CLIENTS, FLAGS
from tests.support import ROOT, toy_task

KEY = rng.key(1, "test")
ADAPTIVE = Clipping(clip_norm=2.0, clip_quantile=0.5)
EVERY = {name: get(name) for name in fedopt.aggregators.names()} | {
    # Above 0, the last pick is a tie, which goes to the earlier update.
    "bulyan": get("bulyan", byzantine=0),
    "clipped": ADAPTIVE.around(get("median")),
    "private": PrivateMean(get("mean"), ADAPTIVE, 5, 1.0),
    "quantized": compression.Quantize(2).around(get("mean")),
    "sparse": compression.TopK(0.4).around(get("krum")),
}


def as_params(row):
    row = xp.asarray(row, xp.float32)
    return {"kernel": xp.reshape(row[1:], [2, 2]), "bias": row[0]}


def as_row(params):
    return np.append(params["bias"], params["kernel"])


def state_of(aggregator, update):
    """The server's own update is the given one."""
    server = types.SimpleNamespace(rows=types.SimpleNamespace(update=lambda: update))
    return aggregator.prepare(aggregator.init(update), server)


def lifted(aggregator, rows, weights=None):
    state = state_of(aggregator, as_params(rows[0]))
    weights = xp.asarray(np.ones(len(rows)) if weights is None else weights, xp.float32)
    keys = (rng.key(1, "client", i) for i in range(len(rows)))
    return state, [
        aggregator.lift(as_params(row), weights[i], state, next(keys)) for i, row in enumerate(rows)
    ]


def aggregate(aggregator, rows, weights=None):
    state, partials = lifted(aggregator, rows, weights)
    return aggregator.finish(functools.reduce(aggregator.merge, partials), state, KEY)


def combined(aggregator, rows, weights=None):
    return as_row(aggregate(aggregator, rows, weights).update)


def cohort(size, seed=0):
    draws = np.random.default_rng(seed)
    return draws.normal(size=(size, 5)).astype(np.float32), draws.integers(1, 9, size)


@pytest.mark.parametrize("name", EVERY)
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000), size=st.integers(5, 9))
def test_any_grouping_gives_the_same_aggregate(each_xp, name, seed, size):
    aggregator, (rows, weights) = EVERY[name], cohort(size, seed)
    state, groups = lifted(aggregator, rows, weights)
    in_order = aggregator.finish(functools.reduce(aggregator.merge, groups), state, KEY)
    groups += [aggregator.zero(as_params(rows[0]))] * 2
    draws = np.random.default_rng(seed)
    while len(groups) > 1:
        first, second = (groups.pop(draws.integers(len(groups))) for _ in range(2))
        groups.append(aggregator.merge(first, second))
    shuffled = aggregator.finish(groups[0], state, KEY)
    for ours, theirs in zip(*map(trees.leaves, (shuffled, in_order)), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("name", fedopt.aggregators.names())
def test_no_clients_give_no_update_and_one_gives_its_own(name, each_xp):
    aggregator, (rows, _) = get(name), cohort(1)
    rows /= 10  # Within centered clipping's radius.
    params = as_params(rows[0])
    nothing = aggregator.finish(aggregator.zero(params), state_of(aggregator, params), KEY)
    assert np.isnan(as_row(nothing.update)).all()
    assert_allclose(combined(aggregator, rows, [3]), rows[0], rtol=1e-6)


@pytest.mark.parametrize("size", [2, 7, 10])
def test_means_and_medians_match_numpy_and_scipy(size, each_xp):
    rows, weights = cohort(size)
    for aggregator, expected in [
        (get("mean"), np.average(rows, 0, weights)),
        (get("median"), np.median(rows, 0)),
        (get("trimmed_mean", fraction=0.2), scipy.stats.trim_mean(rows, 0.2)),
        (get("trimmed_mean", fraction=0), rows.mean(0)),
    ]:
        assert_allclose(combined(aggregator, rows, weights), expected, atol=1e-6)


def test_the_geometric_median_minimizes_the_weighted_distance(each_xp):
    rows, weights = cohort(9)
    best = scipy.optimize.minimize(
        lambda z: weights @ np.linalg.norm(rows - z, axis=1), np.zeros(5)
    )
    found = combined(get("geometric_median", iterations=100), rows, weights)
    assert_allclose(found, best.x, atol=1e-4)


@pytest.mark.parametrize("selected", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_krum_picks_by_the_papers_score(selected, seed, each_xp):
    rows = cohort(9, seed)[0] + 1000
    scores = [
        sum(sorted(np.sum((row - other) ** 2) for other in np.delete(rows, i, 0))[: 9 - 2 - 2])
        for i, row in enumerate(rows)
    ]
    found = combined(get("krum", byzantine=2, selected=selected), rows)
    assert_allclose(found, rows[np.argsort(scores)[:selected]].mean(0), rtol=3e-7)


@pytest.mark.parametrize("name", ["median", "trimmed_mean", "geometric_median", "krum", "private"])
def test_an_outlier_whose_square_overflows_does_no_harm(name, each_xp):
    rows, _ = cohort(7)
    rows[3] = [3e38, -3e38, 1e30, 0, 1]
    assert np.abs(combined(compression.Quantize().around(EVERY[name]), rows)).max() < 3


def test_clipping_scales_only_the_long_updates_and_moves_the_bound(each_xp):
    rows = np.array([[3, 4, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0]])
    update, state, metrics = aggregate(ADAPTIVE.around(get("mean")), rows)
    assert_allclose(as_row(update), np.array([1.2, 1.6, 1, 0, 1]) / 4, rtol=1e-6)
    assert (metrics["train/clip_norm"], metrics["train/clipped_fraction"]) == (2, 0.25)
    assert_allclose(state["bound"], 2 * np.exp(-0.2 * (0.75 - 0.5)), rtol=1e-6)
    assert aggregate(Clipping(2.0).around(get("mean")), rows).state["bound"] == 2


def test_the_adaptive_bound_settles_at_its_quantile():
    # With the server standing still, client i's gradient has the norm i in every round.
    clients = {f"{i:02}": ([[1]], [i / 2]) for i in range(1, 11)}
    metrics = fedopt.run(
        task=toy_task(clients),
        algorithm="fedsgd",
        server_learning_rate=0,
        clip_norm=1,
        clip_quantile=0.7,
        clip_learning_rate=0.5,
        total_rounds=30,
    ).metrics
    assert 7 <= metrics["train/clip_norm"].iloc[-1] < 8


def test_quantization_is_unbiased_on_its_levels(each_xp):
    values = xp.asarray(np.tile([-1, 0.1, 0.75, 2], 20_000), xp.float32)
    update = {"w": values, "same": values, "flat": xp.full([3], 0.3)}
    sent = compression.Quantize(bits=2).transmit(update, KEY)
    assert set(sent["w"].numpy()) == {-1, 0, 1, 2}
    assert_allclose(sent["w"].numpy().reshape(-1, 4).mean(0), [-1, 0.1, 0.75, 2], atol=0.01)
    assert not np.array_equal(sent["w"], sent["same"])
    assert np.array_equal(sent["flat"], update["flat"])
    assert compression.Quantize(bits=2).bytes_sent(update) == 2 * 20_000 + 1 + 3 * 8


def test_top_k_keeps_the_largest_of_the_whole_update(each_xp):
    sent = compression.TopK(0.4).transmit(as_params([1, -5, 2, 4, -3]), KEY)
    assert as_row(sent).tolist() == [0, -5, 0, 4, 0]


def test_compression_shows_in_the_update_and_the_bytes():
    result = fedopt.run(
        task=toy_task(CLIENTS), compression="top_k", clients_per_round=1, total_rounds=1
    )
    assert np.count_nonzero(result.params["w"]) == 1
    assert result.metrics.loc[1, ["train/bytes_down", "train/bytes_up"]].tolist() == [12, 8]


def test_a_cohort_that_cannot_fit_is_refused_before_anything_is_written(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "total_memory", lambda: 100)
    with pytest.raises(fedopt.InputError, match=r"holds 3 updates of 3 numbers.*Lower --clients"):
        fedopt.run(task=toy_task(CLIENTS), aggregator="median", **FLAGS)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["mean", "median", "trimmed_mean"])
def test_only_robust_aggregators_learn_digits_among_sign_flippers(name):
    result = fedopt.run(
        aggregator=name,
        corrupted_fraction=0.2,
        corruption="flip_sign",
        corruption_scale=10,
        total_rounds=100,
        rounds_per_eval=10,
    )
    accuracy = result.metrics["eval/accuracy"].dropna().iloc[-1]
    assert accuracy < 0.3 if name == "mean" else accuracy > 0.75


def test_the_example_plug_in_adds_an_algorithm_and_an_aggregator():
    result = fedopt.run(
        plugin=ROOT / "experiments/plugins/sign_vote.py",
        task=toy_task({"a": ([[1, -1]], [1]), "b": ([[9, 1]], [1]), "c": ([[-99, -1]], [1])}),
        algorithm="signed",
        aggregator="vote",
        server_learning_rate=0.25,
        total_rounds=1,
    )
    assert result.params["w"].tolist() == [0.25, -0.25]
