"""FLTrust and FedDF against NumPy, and where the server's rows come from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import fedopt
from fedopt import InputError, trees, xp
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config
from fedopt.models import MLP
from tests.algorithms import rules
from tests.algorithms.rules import RATE, ROUNDS, SHARES, as_vector, gradient, slope, train
from tests.algorithms.test_methods import run
from tests.support import assert_same_run, task_of

OWN = rules._records([2, 0, 1, 1], 7)
FILE = {"server_data_path": "own.npz"}


@pytest.fixture(autouse=True)
def own_rows(scratch_folder):
    np.savez("own.npz", **OWN)


def fltrust(signs):
    w, (x, y) = rules.start(), OWN.values()
    for _ in range(ROUNDS):
        own = w
        for rows in (slice(0, 2), slice(2, 4)):  # The clients take 3 steps and 2.
            own = own - RATE * gradient(own, x[rows], y[rows])
        moves = np.array([sign * (train(w, i) - w) for i, sign in enumerate(signs)])
        directions = moves / np.linalg.norm(moves, axis=1, keepdims=True)
        trust = np.maximum(directions @ (own - w) / np.linalg.norm(own - w), 0)
        w = w + np.linalg.norm(own - w) * trust @ directions / (trust.sum() + 1e-9)
    return w


def feddf(steps=4, rate=0.01):
    w, x = rules.start(), OWN["x"]
    for _ in range(ROUNDS):
        models = [train(w, i) for i in (0, 1)]
        teacher = softmax(np.mean([rules.logits_of(model, x) for model in models], 0), 1)
        w, m, v = SHARES @ models, 0, 0
        for t in range(1, steps + 1):
            g = slope(
                lambda u, p=teacher: -(p * log_softmax(rules.logits_of(u, x), 1)).sum(1).mean(), w
            )
            g = np.where(abs(g) < 1e-8, 0, g)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            step = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            w = w - rate * (1 + np.cos(np.pi * (t - 1) / steps)) / 2 * step
    return w


CASES = {
    "fltrust": ({"aggregator": "fltrust"}, lambda: fltrust([1, 1]), 3e-6),
    "feddf": ({"algorithm": "feddf", "feddf_steps": 4, "feddf_learning_rate": 0.01}, feddf, 3e-5),
}


@pytest.mark.parametrize("name", CASES)
def test_a_method_equals_its_rule_and_resumes_exactly(name, backend):
    flags, rule, tolerance = CASES[name]
    flags = flags | FILE | {"backend": backend}
    result = run(**flags)
    assert_allclose(as_vector(result.params), rule(), atol=tolerance)
    assert abs(as_vector(result.params) - as_vector(run(backend=backend).params)).max() > 0.01
    run(**flags, total_rounds=2, experiment_name="resumed")
    assert_same_run(
        fedopt.run(resume="runs/results/resumed", task=result.objects["task"], total_rounds=3),
        result,
    )


def test_fltrusts_step_is_no_longer_than_the_servers_and_ignores_lengths(each_xp):
    draws, rule = np.random.default_rng(0), fedopt.aggregators.get("fltrust")

    def combined(updates, own):
        given = (xp.asarray(np.float32(part)) for part in (updates, np.ones(len(updates)), own))
        return xp.to_numpy(rule.combine(*given))

    for _ in range(20):
        updates, own = draws.normal(size=(6, 5)), draws.normal(size=5)
        step = combined(updates, own)
        assert np.linalg.norm(step) <= np.linalg.norm(own) * (1 + 1e-6)
        assert_allclose(combined(updates * draws.lognormal(0, 9, (6, 1)), own), step, atol=1e-5)
        assert_allclose(combined([*updates, -own], own), step, atol=1e-6)
    assert not combined([-own], own).any()


def test_fltrust_withstands_a_majority_that_defeats_the_median():
    flags = {"corrupted_fraction": 0.6, "server_examples": 100, "rounds_per_eval": 200}
    assert fedopt.run(aggregator="fltrust", **flags).metrics["test/accuracy"].iloc[-1] > 0.85
    assert fedopt.run(aggregator="median", **flags).status == "diverged"


def test_feddf_without_steps_is_fedavg():
    result = run(algorithm="feddf", feddf_steps=0, **FILE)
    assert_allclose(as_vector(result.params), as_vector(run().params), atol=1e-7)


def test_a_linear_models_average_has_nothing_to_learn_from_its_parts():
    class FirstGradient(fedopt.algorithms.get("feddf").__class__):
        def server_metrics(self, server, received):
            batch = server.rows.batch(server.key, 4)
            teacher = self._teacher(server.params, received.each, batch)
            grads = batch.gradient(
                server.stepped(received.update).params,
                lambda forward: -xp.sum(teacher * xp.nn.log_softmax(forward.outputs)),
            )
            return {"first": trees.norm(grads)}

    task = task_of(rules.TRAIN, rules.TEST, MLP((3, 3)))
    equal, unequal = (
        run(
            task=task, algorithm=FirstGradient(), client_weighting=weighting, total_rounds=1, **FILE
        )
        for weighting in ("uniform", "size")
    )
    assert equal.metrics["train/first"][1] < 1e-5 < 1e-3 < unequal.metrics["train/first"][1]


def test_a_plug_in_trains_and_scores_on_the_servers_rows_and_sees_each_reply(backend):
    class Tuned(fedopt.algorithms.FedAvg):
        server_rows, gathers_replies = "labelled", True

        def apply(self, server, received):
            first = xp.astype(xp.equal(received.each.index, 0), xp.float32)
            update = {
                name: xp.sum(xp.reshape(first, [-1] + [1] * (len(u.shape) - 1)) * u, 0)
                for name, u in received.each.update.items()
            }
            return server.replace(params=server.rows.train(server.stepped(update).params))

        def server_metrics(self, server, received):
            return {"own_loss": server.rows.loss(server.params)}

    result = run(algorithm=Tuned(), backend=backend, total_rounds=1, **FILE)
    w, (x, y) = train(rules.start(), 0), OWN.values()
    for rows in (slice(0, 2), slice(2, 4)):
        w = w - RATE * gradient(w, x[rows], y[rows])
    assert_allclose(as_vector(result.params), w, atol=1e-6)
    assert result.metrics["train/own_loss"][1] == pytest.approx(rules.loss(rules.start(), x, y))


def test_the_servers_sample_leaves_the_training_clients_and_no_other_split():
    def rows_of(clients):
        return sorted(row.tobytes() for records in clients for row in records["x"])

    flags = {"validation_fraction": 0.1}
    whole, less = (
        assembly.load_data(Config.from_flags(flags | more))
        for more in ({}, {"server_examples": 700})
    )
    assert len(less.server["y"]) == 700 and less.train.sizes().min() >= 1
    assert rows_of([*less.train, less.server]) == rows_of(whole.train)
    assert rows_of([*less.test, *less.validation]) == rows_of([*whole.test, *whole.validation])


TABLE = {
    "task": "tabular",
    "data_path": "clients.csv",
    "tabular_label_column": "label",
    "tabular_client_column": "site",
    "aggregator": "fltrust",
    "server_data_path": "own.csv",
    "total_rounds": 1,
}


@pytest.fixture
def table():
    draws = np.random.default_rng(0)
    frame = pd.DataFrame({"size": draws.normal(50, 9, 60), "kind": draws.choice(list("pq"), 60)})
    frame["label"] = np.where(frame["size"] > 50, "large", "small")
    frame.assign(site=np.arange(60) % 3).to_csv("clients.csv", index=False)
    return frame


def test_the_servers_table_is_encoded_as_the_clients_is(table):
    own = table[table["label"] == "small"].head(5)[["label", "kind", "size"]]
    own.assign(label="Small ").to_csv("own.csv", index=False, sep=";", decimal=",")
    config = Config.from_flags(TABLE)
    data = assembly.load_data(config)
    records = assembly.prepared(config, data).server.clients[0]
    sizes = np.concatenate([client["numbers"][:, 0] for client in data.train])
    assert_allclose(records["x"][:, 0], (own["size"] - sizes.mean()) / sizes.std(), atol=1e-5)
    assert records["x"][:, 1:].argmax(1).tolist() == (own["kind"] == "q").tolist()
    assert {data.class_names[y] for y in records["y"]} == {"small"}

    assert fedopt.run(**TABLE, experiment_name="x").status == "done"
    own.head(4).to_csv("own.csv", index=False)
    with pytest.raises(InputError, match="--server_data_path: fingerprint"):
        fedopt.run(**TABLE, experiment_name="x")


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda t: t.drop(columns="label"), {}, "needs labels, but"),
        (lambda t: t.assign(label="huge"), {}, "has the label 'huge', but the clients' classes"),
        (lambda t: t.drop(columns="kind"), {}, "kind"),
        (None, {"server_data_path": "clients.csv"}, "might train on test rows"),
        (None, {"server_data_path": None}, "fltrust, which needs rows on the server"),
        (None, {"server_data_path": None, "server_examples": 46}, "can spare only 45"),
        (None, {"server_examples": 3}, "and so is --server_examples"),
        (None, {"aggregator": "mean"}, "nothing uses the server's rows"),
        (None, {"protocol": "gossip"}, "needs one server with rows"),
        (None, {"algorithm": "scaffold"}, "the server remembers nothing"),
        (
            None,
            {"algorithm": "feddf", "aggregator": "mean", "server_data_path": None},
            "needs rows",
        ),
    ],
)
def test_rows_that_will_not_do_get_one_message_before_anything_is_written(
    table, change, flags, message
):
    (change or pd.DataFrame.copy)(table).to_csv("own.csv", index=False)
    with pytest.raises(InputError, match=message):
        fedopt.run(**TABLE | flags)
    assert not Path("runs").exists()


def test_a_fine_tuned_client_is_exported_without_the_servers_file():
    flags = {"algorithm": "feddf", "feddf_steps": 2, "finetune_epochs": 1}
    result = run(**flags, **FILE)
    Path("own.npz").unlink()
    with np.load(result.export("a.npz", client="a")) as own:
        assert_allclose(as_vector(own), train(as_vector(result.params), 0), atol=1e-6)
