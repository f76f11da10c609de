"""A protocol of one's own, taken from the manual."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import protocols
from tests.algorithms import rules
from tests.support import ROOT, assert_same_run, task_of

FLAGS = {"plugin": "ring.py", "protocol": "ring"}
SMALL = {
    "task": task_of(rules.TRAIN, rules.TEST, rules.MODEL),
    "client_batch_size": rules.BATCH,
    "client_learning_rate": rules.RATE,
}


@pytest.fixture(autouse=True)
def _ring():
    page = (ROOT / "docs" / "population.md").read_text()
    code = re.search(
        r"```python\n(import fedopt\nfrom fedopt import protocols.*?)fedopt.run", page, re.S
    )
    Path("ring.py").write_text(code[1])


def test_a_ring_equals_its_rule_in_numpy(backend):
    result = fedopt.run(**FLAGS, **SMALL, total_rounds=2, backend=backend)
    w = rules.start()
    for client in (0, 1, 0, 1):
        w = rules.train(w, client)
    assert_allclose(rules.as_vector(result.params), w, atol=3e-6)
    row = result.metrics.iloc[1]
    assert (row["train/num_clients"], row["train/num_examples"]) == (2, 8)
    assert row["train/bytes_up"] == row["train/bytes_down"] == 2 * 4 * len(w)


def test_a_ring_resumes_exactly(backend):
    flags = FLAGS | {"backend": backend, "clients_per_round": 3, "dropout_probability": 0.6}
    flags |= {"algorithm": "ditto", "server_sgd_momentum": 0.5, "num_clients": 7}
    whole = fedopt.run(**flags, total_rounds=8, root_output_dir="whole")
    fedopt.run(**flags, total_rounds=2)
    assert_same_run(fedopt.run(**flags, total_rounds=8), whole)
    assert (whole.metrics["train/num_clients"] == 0).any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"aggregator": "median"}, "takes updates singly"),
        ({"algorithm": "scaffold"}, "server rule of its own"),
        ({"clip_norm": 1, "dp_noise_multiplier": 1}, "not for --protocol=ring"),
        ({"client_speeds": "lognormal"}, "has no clock"),
        ({"selection": "round_robin"}, "its own order"),
    ],
)
def test_what_a_protocol_has_not_declared_is_refused(flags, message):
    with pytest.raises(fedopt.InputError, match=message):
        fedopt.run(**FLAGS, **flags)


def test_sums_of_parts_of_a_cohort_merge_into_fedavg():
    class Halves(protocols.Protocol):
        def run_round(self, fed, state):
            sent = fed.broadcast(state)
            return fed.apply(state, fed.merge(fed.train(sent, [job]) for job in fed.select(state)))

    own, usual = (fedopt.run(**SMALL, total_rounds=2, **f) for f in ({"protocol": Halves()}, {}))
    np.testing.assert_allclose(*(rules.as_vector(r.params) for r in (own, usual)), atol=1e-7)
