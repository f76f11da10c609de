"""Our native rounds against TFF's own FedAvg, with its own optimizers and a Keras model."""

import numpy as np
import pytest

import fedopt
from fedopt import tf
from fedopt.data import FederatedData, InMemoryClients
from fedopt.models.mlp import MLP
from fedopt.tasks import Task

ROUNDS, BATCH, EPOCHS = 5, 4, 2
NAMES = ["dense_1/kernel", "dense_1/bias", "output/kernel", "output/bias"]
DRAWS = np.random.default_rng(0)
CLIENTS = {
    str(size): {
        "x": DRAWS.normal(size, 3, (size, 6)).astype(np.float32) / 8,
        "y": DRAWS.integers(3, size=size, dtype=np.int32),
    }
    for size in (1, 6, 11, 17)
}
WEIGHTS = {
    name: DRAWS.normal(0, 0.5, shape).astype(np.float32)
    for name, shape in zip(NAMES, [(6, 5), (5,), (5, 3), (3,)], strict=True)
}


class InOrder(Task):
    shuffle_buffer = 1

    def load(self, source):
        return FederatedData(InMemoryClients(CLIENTS), InMemoryClients(CLIENTS))

    def model(self, data):
        return MLP((6, 5, 3))


def stock_run(tff, server_optimizer):
    datasets = [
        tf.data.Dataset.from_tensor_slices((client["x"], client["y"])).repeat(EPOCHS).batch(BATCH)
        for client in CLIENTS.values()
    ]

    def model():
        layers = tf.keras.layers
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([layers.Input(6), layers.Dense(5, "relu"), layers.Dense(3)]),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            datasets[0].element_spec,
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy("accuracy")],
        )

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model, tff.learning.optimizers.build_sgdm(0.1), server_optimizer
    )
    first = tff.learning.models.ModelWeights(list(WEIGHTS.values()), [])
    state, history = process.set_model_weights(process.initialize(), first), []
    for _ in range(ROUNDS):
        output = process.next(state, datasets)
        state = output.state
        history.append(output.metrics["client_work"]["train"])
    return state.global_model_weights.trainable, history


@pytest.mark.parametrize(
    ("builder", "arguments", "flags"),
    [
        ("build_sgdm", (1.0,), {}),
        ("build_sgdm", (0.5, 0.9), {"server_sgd_momentum": 0.9}),
        (
            "build_adam",
            (0.05, 0.9, 0.99, 1e-3),
            {"server_optimizer": "adam", "server_adam_beta_2": 0.99, "server_adam_epsilon": 1e-3},
        ),
    ],
    ids=["FedAvg", "FedAvgM", "FedAdam"],
)
def test_five_native_rounds_match(tff, worker, builder, arguments, flags):
    weights, history = stock_run(tff, getattr(tff.learning.optimizers, builder)(*arguments))
    np.savez("first.npz", **WEIGHTS)
    ours = fedopt.run(
        task=InOrder(),
        initial_weights="first.npz",
        total_rounds=ROUNDS,
        client_batch_size=BATCH,
        client_epochs_per_round=EPOCHS,
        client_batching="across_epochs",
        server_learning_rate=arguments[0],
        **flags,
    )
    for name, theirs in zip(NAMES, weights, strict=True):
        assert np.abs(theirs - WEIGHTS[name]).max() > 0.01
        np.testing.assert_allclose(ours.params[name], theirs, rtol=0, atol=1e-5)
    for metric in ("loss", "accuracy", "num_examples", "num_batches"):
        theirs = [metrics[metric] for metrics in history]
        np.testing.assert_allclose(ours.metrics[f"train/{metric}"][1:], theirs, rtol=0, atol=1e-5)
