"""Flower's simulation on Ray, with one core for each client and without its evaluations."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.rounds.contenders.augmented import Augmented
from benchmarks.rounds.contenders.torch_models import layers_of, train_client, train_on_dataset
from benchmarks.rounds.workloads import DATASET, WORKLOADS, Clients
from fedopt.engines.ray import cluster
from fedopt.engines.settings import ExecutionSettings


def _client_app(name: str, folder: str) -> ClientApp:
    app, workload = ClientApp(), WORKLOADS[name]

    @app.train()
    def train_one(message: Message, context: Context) -> Message:
        number = context.node_config["partition-id"]
        x, y = (np.load(Path(folder, f"{part}{number}.npy")) for part in "xy")
        module = torch.nn.Sequential(*layers_of(name))
        module.load_state_dict(message.content["arrays"].to_torch_state_dict())
        steps = workload.batch_size, workload.learning_rate
        if name.endswith(DATASET):
            train_on_dataset(module, Augmented(x, y), *steps)
        else:
            train_client(module, torch.as_tensor(x), torch.as_tensor(y).long(), *steps)
        reply = {
            "arrays": ArrayRecord(module.state_dict()),
            "metrics": MetricRecord({"num-examples": len(y)}),
        }
        return Message(RecordDict(reply), reply_to=message)

    return app


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    server = ServerApp()

    class Done(Exception):
        """The benchmark has had enough rounds."""

    def after_round(number: int, _: ArrayRecord) -> None:
        try:
            if number:
                finished(math.nan)
        except SystemExit:
            raise Done from None

    @server.main()
    def main(grid: Grid, _: Context) -> None:
        strategy = FedAvg(
            fraction_evaluate=0, min_train_nodes=len(clients), min_available_nodes=len(clients)
        )
        start = ArrayRecord(torch.nn.Sequential(*layers_of(name)).state_dict())
        with contextlib.suppress(Done):
            strategy.start(grid, start, num_rounds=10**6, evaluate_fn=after_round)

    # Left to Flower, Ray would listen on every interface, and ask clouds where it is.
    with tempfile.TemporaryDirectory() as folder, cluster.connected(ExecutionSettings()):
        for number, rows in enumerate(clients):
            for part, values in zip("xy", rows, strict=True):
                np.save(Path(folder, f"{part}{number}.npy"), values)
        resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
        run_simulation(server, _client_app(name, folder), len(clients), backend_config=resources)
