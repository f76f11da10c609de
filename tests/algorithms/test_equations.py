from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import tf
from tests.algorithms import papers, rules
from tests.algorithms.papers import CLIENTS, FLAGS, RATE, FedAdam, sgd
from tests.support import toy_task

ADAM = {
    "server_optimizer": "adam",
    "server_learning_rate": 0.1,
    "server_adam_epsilon": 0.01,
    "server_adam_bias_correction": False,
}
RMSPROP = ADAM | {"server_adam_beta_1": 0, "server_adam_epsilon": 1, "server_learning_rate": 0.5}
MOMENTUM = {"server_sgd_momentum": 0.9}
UNIFORM = {"client_weighting": "uniform"}

CASES = [
    ("fedavg", {}, lambda: papers.fedprox(sgd(1), 0)),
    ("fedsgd", {"server_learning_rate": 0.2}, lambda: papers.fedsgd(sgd(0.2))),
    ("fedprox", {"fedprox_mu": 2} | ADAM, lambda: papers.fedprox(FedAdam(0.1, 0.01), 2)),
    ("scaffold", UNIFORM | {"server_learning_rate": 0.7}, lambda: papers.scaffold(sgd(0.7))),
    ("scaffold", UNIFORM | ADAM, lambda: papers.scaffold(FedAdam(0.1, 0.01))),
    ("fednova", {}, lambda: papers.fednova(sgd(1), 0)),
    (
        "fednova",
        {"client_sgd_momentum": 0.5} | ADAM,
        lambda: papers.fednova(FedAdam(0.1, 0.01), 0.5),
    ),
    ("mime", MOMENTUM, lambda: papers.mime(papers.momentum, lite=False)),
    ("mimelite", MOMENTUM, lambda: papers.mime(papers.momentum, lite=True)),
    ("mimelite", RMSPROP, lambda: papers.mime(papers.rmsprop, lite=True, server_rate=0.5)),
]


def run(clients=CLIENTS, **flags):
    rate = {} if flags.get("algorithm") == "fedsgd" else {"client_learning_rate": RATE}
    return fedopt.run(task=toy_task(clients), **FLAGS | rate | flags)


@pytest.mark.parametrize(("algorithm", "flags", "paper"), CASES)
def test_an_algorithm_follows_its_paper(algorithm, flags, paper, backend):
    assert_allclose(
        run(algorithm=algorithm, backend=backend, **flags).params["w"], paper(), atol=2e-6
    )


def test_every_built_in_algorithm_has_a_paper():
    registry = fedopt.algorithms.base.registry
    ours = {name for name in registry if registry[name].__module__.startswith("fedopt.")}
    elsewhere = {"feddf", "heterofl"}  # In test_server_rows.py and test_mixed_models.py.
    assert ours == {algorithm for algorithm, _, _ in CASES} | rules.BY_NAME.keys() | elsewhere


def test_fedprox_adds_mu_times_the_drift():
    client = SimpleNamespace(params={"w": tf.constant([1.0, 1.0])})
    batch = SimpleNamespace(gradient=lambda params: {"w": tf.zeros(2)})
    fedprox = fedopt.algorithms.get("fedprox", mu=0.1)
    grads = fedprox.gradient(client, {"w": tf.constant([4.0, 5.0])}, batch)
    assert_allclose(grads["w"], [0.3, 0.4], rtol=1e-6)


def test_fedprox_starts_at_fedavg_and_shrinks_the_update():
    none, some = (run(algorithm="fedprox", fedprox_mu=mu) for mu in (0, 2))
    assert np.array_equal(none.params["w"], run().params["w"])
    assert some.metrics["train/update_norm"][1] < none.metrics["train/update_norm"][1]


def test_fedsgd_over_all_clients_is_central_gradient_descent():
    x, y = (np.concatenate(part) for part in zip(*papers.DATA, strict=True))
    w = np.zeros(3)
    for index in range(papers.ROUNDS):
        w -= 0.2 * 0.5 ** (index / 2) * papers.gradient(w, x, y)
    result = run(
        algorithm="fedsgd",
        clients_per_round=5,
        server_learning_rate=0.2,
        server_lr_schedule="exp_decay",
        server_lr_decay_steps=2,
        server_lr_decay_rate=0.5,
    )
    assert_allclose(result.params["w"], w, atol=1e-6)


def test_fednova_with_equal_step_counts_is_fedavg():
    clients = papers.population([5, 6, 6, 5, 6])
    nova, average = (run(clients, algorithm=name).params["w"] for name in ("fednova", "fedavg"))
    assert_allclose(nova, average, atol=1e-6)


@pytest.mark.parametrize(
    "flags", [{"algorithm": "fednova"}, {"client_weighting": "size"}, {}], ids=str
)
def test_a_straggler_is_weighed_by_its_size_or_by_its_work(flags):
    # Every gradient is -2. The larger client has two steps to take, and so stops after one.
    clients = {"large": ([[1, 0]] * 4, [1] * 4), "small": ([[0, 1]], [1])}
    given = {"clients_per_round": 2, "total_rounds": 1, "straggler_probability": 1}
    shares = [4 / 5, 1 / 5] if flags else [2 / 3, 1 / 3]
    assert_allclose(
        run(clients, **given, **flags).params["w"], 2 * RATE * np.array(shares), rtol=1e-6
    )


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
def test_scaffold_reaches_the_optimum_that_fedavg_misses(weighting):
    # Each batch of 12 is whole epochs, so that gradients are exact.
    clients = papers.population([4, 6, 12, 3])
    shares = [1 if weighting == "examples" else 1 / len(y) for _, y in clients.values()]
    terms = list(zip(shares, clients.values(), strict=True))
    optimum = np.linalg.solve(
        sum(share * x.T @ x for share, (x, _) in terms),
        sum(share * x.T @ y for share, (x, y) in terms),
    )

    def error(algorithm, cohort):
        result = run(
            clients,
            algorithm=algorithm,
            client_weighting=weighting,
            client_batch_size=12,
            client_epochs_per_round=12,
            clients_per_round=cohort,
            total_rounds=80,
            rounds_per_eval=80,
        )
        return np.linalg.norm(result.params["w"] - optimum)

    assert error("scaffold", 3) < 1e-4
    assert error("fedavg", 4) > 0.05


@pytest.mark.parametrize(
    ("flags", "down", "up"),
    [
        ({}, 12, 12),
        ({"algorithm": "fednova"}, 12, 12 + 4),
        # The weights, the optimizer's count and velocity, and c; then the update and a gradient.
        ({"algorithm": "mime"} | MOMENTUM, 12 + (8 + 12) + 12, 12 + 12),
    ],
)
def test_bytes_count_every_channel(flags, down, up):
    row = run(**flags, total_rounds=1).metrics.iloc[1]
    assert (row["train/bytes_down"], row["train/bytes_up"]) == (3 * down, 3 * up)
