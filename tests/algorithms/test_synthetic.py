import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedopt.experiment.build.assembly import load_data
from fedopt.flags.config import Config


def synthetic(**flags):
    return load_data(Config.from_flags({"task": "synthetic"} | flags))


def test_a_huge_population_costs_no_memory_and_extends_a_small_one():
    small = synthetic()
    tracemalloc.start()
    huge = synthetic(num_clients=10**8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20
    assert (len(huge.train), huge.train.ids[7], huge.test.ids[-1]) == (
        10**8,
        "00000007",
        "99999999",
    )
    assert np.array_equal(huge.train[7]["x"], small.train[7]["x"])
    assert list(small.train.ids) == sorted(small.train.ids)
    assert [len(records["y"]) for records in small.test] == [small.test.size(i) for i in range(30)]


def test_sizes_are_fifty_plus_a_lognormal():
    data = synthetic(num_clients=4000)
    sizes = np.array([data.train.size(i) + data.test.size(i) for i in range(4000)])
    assert sizes.min() == 50
    assert_allclose(np.log(np.percentile(sizes - 49.5, [15.87, 50, 84.13])), [2, 4, 6], atol=0.15)


@pytest.mark.parametrize("beta", [0, 3])
def test_inputs_have_the_papers_moments(beta):
    clients = [records["x"] for records in synthetic(num_clients=200, synthetic_beta=beta).train]
    centred = np.concatenate([x - x.mean(0) for x in clients])
    assert_allclose(centred.var(0), np.arange(1, 61) ** -1.2, rtol=0.03)
    centres = np.array([x.mean(0) for x in clients])
    assert centres.std(1).mean() == pytest.approx(1, abs=0.05)
    assert centres.mean(1).std() == pytest.approx(np.hypot(beta, 60**-0.5), rel=0.15)


def test_iid_clients_share_their_classes_and_others_do_not():
    def disagreement(data):
        shares = [np.bincount(r["y"], minlength=10) / len(r["y"]) for r in data.train]
        return np.std(shares, 0).mean()

    assert disagreement(synthetic(synthetic_iid=True)) < 0.05 < 0.15 < disagreement(synthetic())


def test_the_data_follows_the_partition_seed_alone():
    first, second, third = synthetic(), synthetic(seed=2), synthetic(partition_seed=2)
    assert first.fingerprint == second.fingerprint != third.fingerprint
    assert not np.array_equal(first.train[0]["x"][0], third.train[0]["x"][0])
    assert not np.array_equal(first.train[0]["x"][0], first.test[0]["x"][0])
