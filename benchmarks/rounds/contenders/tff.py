"""TensorFlow Federated's stock FedAvg on a Keras model."""

import contextlib
from collections.abc import Callable

import tensorflow as tf
import tensorflow_federated as tff

from benchmarks.rounds.contenders import keras_models
from benchmarks.rounds.workloads import WORKLOADS, Clients
from fedopt.engines.tff.worker import TffWorker


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    workload = WORKLOADS[name]
    datasets = [
        tf.data.Dataset.from_tensor_slices(rows).shuffle(len(rows[1])).batch(workload.batch_size)
        for rows in clients
    ]

    def model() -> tff.learning.models.VariableModel:
        return tff.learning.models.from_keras_model(
            keras_models.build(name),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            datasets[0].element_spec,
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
        )

    optimizer = tff.learning.optimizers.build_sgdm(workload.learning_rate)
    process = tff.learning.algorithms.build_weighted_fed_avg(model, optimizer)
    # TFF's own worker with its own threading, but kept off the network and ended with us.
    with contextlib.closing(TffWorker(threads=None)) as worker, worker.in_use():
        state = process.initialize()
        while True:
            output = process.next(state, datasets)
            state = output.state
            finished(output.metrics["client_work"]["train"]["loss"])
