"""The partitions of NIID-Bench and PFLlib, and those that other tools have saved."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fedopt
from fedopt import InputError
from fedopt.data.partitions import Dirichlet, Labels, Quantity
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config
from tests.data.test_partitions import BALANCED, pool
from tests.support import assert_same_run, needs


def counts_of(clients):
    return np.array([np.bincount(records["y"], minlength=10) for records in clients])


@pytest.mark.parametrize(("clients", "classes"), [(10, 1), (10, 3), (37, 2), (4, 3), (1, 10)])
def test_each_client_holds_so_many_classes_and_each_class_is_split_evenly(clients, classes):
    data = Labels(clients, classes).apply(BALANCED, "y", 1)
    train, test = counts_of(data.train), counts_of(data.test)
    assert ((train > 0).sum(1) == classes).all() and ((test > 0) == (train > 0)).all()
    assert (train.sum(0) == 600).all() and (test.sum(0) == 100).all()
    assert all(np.ptp(column[column > 0]) <= 1 for column in train.T)
    assert all(train[client, client % 10] for client in range(clients))


def test_quantity_varies_the_sizes_as_a_dirichlet_does_and_not_the_classes():
    tables = [counts_of(Quantity(5, 2.0).apply(BALANCED, None, seed).train) for seed in range(200)]
    shares = [table[0].sum() / 6000 for table in tables]
    assert stats.kstest(shares, stats.beta(2, 8).cdf).pvalue > 0.01
    assert stats.kstest([stats.chi2_contingency(t).pvalue for t in tables], "uniform").pvalue > 0.01


def niid_bench(draws, least):
    """Its sizes for ten clients and ten classes of 600, as its authors draw them."""
    while True:
        sizes = np.zeros(10)
        for _ in range(10):
            shares = draws.dirichlet(np.full(10, 0.5)) * (sizes < 600)
            sizes += 600 * shares / shares.sum()
        if sizes.min() >= least:
            return sizes


def test_balanced_sizes_are_distributed_as_niid_benchs():
    partition, draws = Dirichlet(10, 0.5, balance=True, min_size=300), np.random.default_rng(0)
    ours = np.array([partition.apply(BALANCED, "y", seed).train.sizes() for seed in range(200)])
    theirs = np.array([niid_bench(draws, 300) for _ in range(200)])
    assert ours.min() >= 300 and (ours.sum(1) == 6000).all()
    for statistic in (np.max, np.min):
        assert stats.ks_2samp(statistic(ours, 1), statistic(theirs, 1)).pvalue > 0.01


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        (Labels(3, 3), "must be from 4 to 10"),
        (Labels(10, 11), "must be from 1 to 10"),
        (Labels(60, 5), "to more clients than that"),
        (Dirichlet(10, 0.01, min_size=11), "no draw met"),
        (Dirichlet(20, 0.01, min_size=5), "no draw met"),
    ],
)
def test_a_partition_that_cannot_be_had_is_refused(partition, message):
    with pytest.raises(InputError, match=message):
        partition.apply(pool(np.arange(100) % 10, np.arange(10)), "y", 1)


LISTS = {"b": [5, 0, 3], "a": [1, 2, 7, 4]}
FILE = {
    "task": "classification",
    "data_path": "d.npz",
    "partition": "file",
    "partition_file_path": "p.json",
}


@pytest.fixture
def arrays():
    x = np.arange(8.0)[:, None]
    np.savez("d.npz", x_train=x, y_train=[0, 1, 1, 0, 2, 0, 1, 2], x_test=x[:3], y_test=[0, 1, 2])
    Path("p.json").write_text(json.dumps(LISTS))


def rows_of(clients):
    return {name: own["x"].ravel().tolist() for name, own in zip(clients.ids, clients, strict=True)}


def test_a_file_deals_the_examples_by_their_indices(arrays, cli, caplog):
    data = assembly.load_data(Config.from_flags(FILE))
    assert rows_of(data.train) == {"a": [1, 2, 4, 7], "b": [0, 3, 5]}
    assert rows_of(data.test) == {"a": [1, 2], "b": [0]}
    assert "gives 1 of the training examples to no client" in caplog.text
    assert "2 file clients" in cli("data", *(f"--{name}={v}" for name, v in FILE.items())).out

    first = fedopt.run(**FILE, total_rounds=1, experiment_name="x")
    Path("moved.json").write_text(
        json.dumps({"a": [1, 2, 4, 7], "b": [0, 3, 5]}, indent=1), "utf-16"
    )
    resumed = fedopt.run(resume=first, partition_file_path="moved.json", total_rounds=2)
    assert_same_run(resumed, fedopt.run(**FILE, total_rounds=2))
    Path("p.json").write_text(json.dumps(LISTS | {"c": [6]}))
    with pytest.raises(InputError, match="--partition_file_path: fingerprint"):
        fedopt.run(**FILE, experiment_name="x")


@needs("torch")
def test_a_file_deals_a_datasets_items(arrays):
    import torch

    items = torch.utils.data.TensorDataset(torch.zeros(8, 1), torch.arange(8) % 2)
    flags = {"data": fedopt.data.from_torch(items, items), "model": lambda: torch.nn.Linear(1, 2)}
    data = assembly.load_data(
        Config.from_flags(flags | {"partition": "file", "partition_file_path": "p.json"})
    )
    assert rows_of(data.train) == {"a": [1, 2, 4, 7], "b": [0, 3, 5]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[0, 1], [1, 2]]", "'1' repeats the index 1"),
        ("[[0, 0]]", "repeats the index 0"),
        ("[[0], [8]]", "has the index 8, but the training examples are 0 to 7"),
        ("[[0], [-1]]", "has the index -1"),
        ("[[0], []]", "'1' has no list of whole numbers"),
        ('{"a": {"train": [0]}}', "'a' has no list of whole numbers"),
        ('{"a": [0], "a": [1]}', "is no JSON"),
        ("[[0, 1], [2", "cut short"),
    ],
)
def test_a_file_that_will_not_do_is_refused(arrays, text, message):
    Path("p.json").write_text(text)
    with pytest.raises(InputError, match=message):
        fedopt.run(**FILE)
    assert not Path("runs").exists()


def test_indices_are_refused_where_a_test_split_was_cut_out_first(arrays):
    np.savez("d.npz", x=np.arange(20.0)[:, None], y=np.arange(20) % 2)
    with pytest.raises(InputError, match="in a known order"):
        fedopt.run(**FILE)
