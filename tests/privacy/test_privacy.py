from dataclasses import dataclass

import dp_accounting
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import rng, tf
from fedopt.aggregators.clipping import Clipping
from fedopt.algorithms import FedAvg
from fedopt.flags.config import Config
from fedopt.privacy import accounting
from fedopt.privacy.gaussian import PrivateMean, poisson_cohort
from tests.support import Linear, toy_task

FEATURES = 20_000
IDLE = {f"{i:02}": (np.zeros((1 + i % 3, FEATURES)), np.zeros(1 + i % 3)) for i in range(20)}
"""Clients whose updates are zero, so that the model is the noise alone."""
FLAGS = {"task": toy_task(IDLE), "clip_norm": 0.5, "clients_per_round": 2, "total_rounds": 12}


def their_epsilon(rate, noise, rounds, delta):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    return dp_accounting.rdp.RdpAccountant().compose(event, rounds).get_epsilon(delta)


def test_epsilon_is_the_accountants_also_after_a_resume():
    flags = FLAGS | {"dp_noise_multiplier": 3, "dp_delta": 1e-6}
    fedopt.run(**flags | {"total_rounds": 5})
    epsilon = fedopt.run(**flags).metrics["privacy/epsilon"]
    assert epsilon[0] == 0
    assert [epsilon[n] for n in (1, 6, 12)] == [their_epsilon(0.1, 3, n, 1e-6) for n in (1, 6, 12)]


def test_every_round_has_the_stated_noise_even_without_clients():
    result = fedopt.run(**FLAGS | {"total_rounds": 25}, dp_noise_multiplier=3)
    rounds, deviation = result.metrics[1:], 3 * 0.5 / 2
    assert result.status == "done" and {0, 1, 2, 3} <= set(rounds["train/num_clients"])
    assert (rounds["privacy/noise_stddev"] == deviation).all()
    assert_allclose(rounds["train/update_norm"] / FEATURES**0.5, deviation, rtol=0.02)
    # Five times one round's, only if no two rounds share their noise.
    assert result.params["w"].std() == pytest.approx(5 * deviation, rel=0.02)


def test_the_denominator_is_fixed_and_each_client_counts_once_within_the_bound():
    # Whatever its size, a client's update is far along +w, unless it is not finite.
    clients = {f"{i}": ([[1]] * (i + 1), [np.inf if i == 0 else 9] * (i + 1)) for i in range(6)}
    result = fedopt.run(
        task=toy_task(clients, {"test": ([[1]], [0])}),
        **{"clip_norm": 0.5, "dp_noise_multiplier": 0, "clients_per_round": 3, "total_rounds": 10},
        **{"corrupted_fraction": 0.5, "corruption": "scale"},
    )
    rounds = result.metrics[1:]
    counted = rounds["train/num_clients"] - rounds["train/dropped_clients"]
    assert rounds["train/dropped_clients"].any() and counted.nunique() > 2
    assert_allclose(rounds["train/update_norm"], counted * 0.5 / 3, rtol=1e-6)
    assert np.isinf(rounds["privacy/epsilon"]).all()


def test_compression_cannot_take_an_update_past_the_bound():
    client = {"only": (np.random.default_rng(0).normal(size=(1, 100)), [9])}
    flags = {"clip_norm": 0.5, "dp_noise_multiplier": 0, "total_rounds": 1}
    result = fedopt.run(task=toy_task(client), compression="quantize", compression_bits=1, **flags)
    assert len(set(result.params["w"])) == 2
    assert np.linalg.norm(result.params["w"]) == pytest.approx(0.5, rel=1e-6)


def test_clients_are_sampled_independently():
    cohorts = [poisson_cohort(50, 10, 1, number) for number in range(3000)]
    sizes = [len(cohort) for cohort in cohorts]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((10, 50 * 0.2 * 0.8), rel=0.07)
    assert_allclose(np.bincount(np.concatenate(cohorts)) / 3000, 0.2, atol=0.03)


@pytest.mark.parametrize("clients", [10, 100])
def test_an_adaptive_bound_pays_for_its_count_out_of_the_same_budget(clients):
    mechanism = PrivateMean(fedopt.aggregators.get("mean"), Clipping(1.0, 0.5, 1.0), clients, 2.0)
    params = {"a": tf.zeros(50), "b": tf.zeros(50)}

    def release(key):
        update, state, _ = mechanism.finish(mechanism.zero(params), mechanism.init(params), key)
        return update["a"] * clients, update["b"] * clients, tf.math.log(state["bound"]) * clients

    keys = np.array([rng.key(1, "server", number) for number in range(4000)])
    releases = tf.function(
        lambda: tf.map_fn(release, keys, fn_output_signature=(tf.float32,) * 3), autograph=False
    )
    a, b, counts = map(np.asarray, releases())
    # A client moves the sum by at most 1, and the count by a half.
    assert np.hypot(1 / a.std(), 0.5 / counts.std()) == pytest.approx(1 / 2.0, rel=0.01)
    assert counts.std() == pytest.approx(max(clients / 20, 2.0), rel=0.04)
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


def test_a_target_is_met_and_cannot_be_overspent_by_extending():
    flags = FLAGS | {"dp_target_epsilon": 0.5}
    last = fedopt.run(**flags, experiment_name="budget").metrics.iloc[-1]
    assert 0.4999 < last["privacy/epsilon"] <= 0.5
    assert last["privacy/epsilon"] == their_epsilon(0.1, last["privacy/noise_multiplier"], 12, 1e-5)
    longer = flags | {"total_rounds": 13}
    with pytest.raises(fedopt.InputError, match="spends its whole budget"):
        fedopt.run(**longer, experiment_name="budget")
    assert Config.from_flags(longer).name != Config.from_flags(flags).name


def test_a_target_out_of_reach_is_refused():
    with pytest.raises(fedopt.InputError, match="dp_target_epsilon is 1e-06"):
        accounting.noise_for(1e-6, 1.0, 1000, 1e-12)


@dataclass(frozen=True)
class Telling(FedAvg):
    def end(self, client, local):
        return super().end(client, local)._replace(sums=client.rows)


@dataclass(frozen=True)
class Remembering(FedAvg):
    def init_memory(self, params):
        return params


@dataclass(frozen=True)
class Asking(FedAvg):
    def preliminaries(self):
        return (FedAvg(),)


@dataclass(frozen=True)
class Normalizing(Linear):
    statistics = ("mean",)

    def init(self, rng):
        return super().init(rng) | {"mean": np.zeros(1, np.float32)}


@pytest.mark.parametrize(
    ("flags", "release"),
    [
        ({"algorithm": Telling()}, "`means` or `sums`"),
        ({"algorithm": Remembering()}, "what clients remember"),
        ({"algorithm": Asking()}, "an extra exchange"),
        ({"task": toy_task(IDLE, model=Normalizing(FEATURES))}, "batch statistics"),
    ],
)
def test_an_undeclared_release_is_refused(flags, release, tmp_path):
    with pytest.raises(fedopt.InputError, match=release):
        fedopt.run(**FLAGS | flags, dp_noise_multiplier=1)
    assert not (tmp_path / "runs").exists()
