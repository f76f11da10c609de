import collections
import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import fedopt
from fedopt.population import Call, Population, selection
from tests.algorithms.papers import population
from tests.support import as_clients, toy_task

SIZES = np.array([1, 2, 3, 4])
CLIENTS = population(SIZES)
PAIRS = list(itertools.permutations(range(4), 2))


def cohorts(rule, rounds, wanted=2, losses=None):
    clients = Population(as_clients(CLIENTS), 1)
    calls = (Call(clients, r + 1, wanted, r * wanted, losses) for r in range(rounds))
    return [tuple(itertools.islice(rule.order(call), wanted)) for call in calls]


@pytest.mark.parametrize(
    ("name", "weights"), [("uniform", np.ones(4)), ("uniform_fast", np.ones(4)), ("by_size", SIZES)]
)
def test_each_ordered_pair_has_its_chance(name, weights):
    counts = collections.Counter(cohorts(selection.get(name), 2000))
    total = weights.sum()
    chances = [weights[a] / total * weights[b] / (total - weights[a]) for a, b in PAIRS]
    assert counts.keys() == set(PAIRS)
    np.testing.assert_allclose([counts[pair] / 2000 for pair in PAIRS], chances, atol=0.025)


def test_uniform_keeps_tffs_cohorts():
    expected = [tuple(selection.uniform_cohort(4, 2, 1, number)) for number in range(1, 9)]
    assert cohorts(selection.get("uniform"), 8) == expected


def test_round_robin_gives_all_a_turn_before_anyone_has_another():
    turns = sum(cohorts(selection.get("round_robin"), 4, wanted=3), ())
    assert sorted(turns[:4]) == [0, 1, 2, 3] and turns == turns[:4] * 3


@pytest.mark.parametrize("candidates", [2, 3, 4])
def test_power_of_choice_takes_the_worst_of_candidates_drawn_by_size(candidates):
    losses = np.array([3, 9, 1, 5])
    rule = selection.get("power_of_choice", candidates=candidates)
    drawn = cohorts(selection.get("by_size"), 30, wanted=candidates)
    expected = [tuple(sorted(clients, key=lambda c: -losses[c])[:2]) for clients in drawn]
    assert cohorts(rule, 30, losses=losses.__getitem__) == expected


def test_power_of_choice_asks_for_the_loss_of_the_current_model(backend):
    # Each step overshoots, so the worst client is now one and now the other.
    task = toy_task({"a": ([[1]], [3]), "b": ([[1]], [-2]), "c": ([[1]], [0])})
    flags = {"clients_per_round": 1, "client_learning_rate": 0.5, "backend": backend}
    result = fedopt.run(task=task, selection="power_of_choice", total_rounds=3, **flags)
    assert result.client_metrics["updates_used"].tolist() == [2, 1, 0]
    assert result.metrics.loc[1, ["train/bytes_down", "train/bytes_up"]].tolist() == [12, 4]


def test_a_huge_population_is_told_of_the_fast_sampler(caplog, monkeypatch):
    monkeypatch.setattr("fedopt.experiment.build.sampling._HUGE_POPULATION", 4)
    fedopt.run(task=toy_task(CLIENTS), total_rounds=0, selection="uniform_fast")
    assert not caplog.text
    fedopt.run(task=toy_task(CLIENTS), total_rounds=0)
    assert "--selection=uniform_fast" in caplog.text


@pytest.mark.parametrize(("order", "slip"), [([0, 0], "twice"), ([4], "0 to 3"), ([0.5], "0.5")])
def test_a_plug_ins_slip_is_named(order, slip):
    @dataclass(frozen=True)
    class Careless(selection.Selection):
        def order(self, call):
            return order

    with pytest.raises(fedopt.InputError, match=slip):
        fedopt.run(task=toy_task(CLIENTS), selection=Careless())


@pytest.mark.parametrize(
    ("kind", "flag"),
    [
        ("selections", "--power_of_choice_candidates"),
        ("corruptions", "--alie_z"),
        ("protocols", "--concurrency"),
        ("premixes", "--premix_bucket_size"),
        ("mechanisms", "--dp_min_separation"),
    ],
)
def test_each_kind_is_listed(kind, flag, cli):
    assert flag in cli("list", kind).out
