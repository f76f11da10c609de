"""Under --debug, a breakpoint sees just what really happens."""

import sys
import threading

import numpy as np
import pytest

import fedopt
from fedopt.algorithms import FedAvg
from tests.support import assert_agree, needs, toy_task

CLIENTS = {"a": ([[1], [2], [3]], [1, 2, 3]), "b": ([[4], [5]], [4, 5])}


@pytest.fixture
def stops(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda x: seen.append((x, threading.get_ident())))
    return seen


def test_a_plug_in_meets_each_real_batch_once_in_the_main_thread(stops, backend):
    class Watched(FedAvg):
        def gradient(self, client, params, batch):
            breakpoint(batch.x)
            return super().gradient(client, params, batch)

    flags = {"task": toy_task(CLIENTS), "client_batch_size": 2, "client_learning_rate": 0.01}
    result = fedopt.run(**flags, algorithm=Watched(), total_rounds=2, debug=True, backend=backend)
    assert sorted(np.ravel(x).tolist() for x, _ in stops) == sorted([[1, 2], [3], [4, 5]] * 2)
    assert {thread for _, thread in stops} == {threading.get_ident()}
    assert_agree(result, fedopt.run(**flags, total_rounds=2, backend=backend))


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "scaffold", "log_clients": True},
        {"algorithm": "ditto", "client_epochs_per_round": 2},
        {"aggregator": "median", "compression": "top_k"},
        {"protocol": "fedbuff", "client_speeds": "lognormal"},
    ],
    ids=str,
)
def test_debugging_changes_no_result(flags, backend):
    flags = flags | {"total_rounds": 2, "clients_per_round": 3, "backend": backend}
    assert_agree(fedopt.run(**flags, debug=True), fedopt.run(**flags, root_output_dir="plain"))


@needs("torch")
def test_a_modules_forward_meets_only_real_batches(stops):
    import torch

    class Watched(torch.nn.Linear):
        def forward(self, x):
            breakpoint((self.training, len(x)))
            return super().forward(x.flatten(1))

    last = fedopt.run(model=lambda: Watched(64, 10), total_rounds=1, debug=True).metrics.iloc[-1]
    trained = [rows for (is_training, rows), _ in stops if is_training]
    assert (len(trained), sum(trained)) == (last["train/num_batches"], last["train/num_examples"])
