"""An ordinary run, with its files."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.rounds.workloads import WORKLOADS, Clients
from fedopt.data import DataSettings, FederatedData, InMemoryClients
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.models import MLP, Model
from fedopt.models.cnn import DropoutCNN
from fedopt.models.language import CharacterLSTM
from fedopt.models.resnet import ResNet
from fedopt.records.metrics import Row
from fedopt.tasks import Task

MODELS = {
    "logistic": MLP((784, 62)),
    "2nn": MLP((784, 200, 200, 62)),
    "cnn": DropoutCNN((28, 28, 1), 62),
    "lstm": CharacterLSTM(90),
    "resnet": ResNet(18, 100),
    "digits": MLP((64, 64, 10)),
}


def task_of(name: str, model: Model, clients: Clients) -> Task:
    @dataclass(frozen=True)
    class Given(Task):
        def load(self, source: DataSettings) -> FederatedData:
            train = InMemoryClients({str(i): {"x": x, "y": y} for i, (x, y) in enumerate(clients)})
            test = InMemoryClients({"0": {key: rows[:1] for key, rows in train[0].items()}})
            return FederatedData(train, test, fingerprint=name)

        def model(self, data: FederatedData) -> Model:
            return model

    return Given()


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    run(name, clients, finished, task=task_of(name, MODELS[name], clients))


def run(name: str, clients: Clients, finished: Callable[[float], None], **given: object) -> None:
    class Timekeeper(Observer):
        def finished_round(self, row: Row) -> None:
            if row["round_num"]:
                finished(row["train/loss"])

    with tempfile.TemporaryDirectory() as folder:
        flags = {
            **given,
            "clients_per_round": len(clients),
            "client_batch_size": WORKLOADS[name].batch_size,
            "client_learning_rate": WORKLOADS[name].learning_rate,
            "total_rounds": 10**6,
            "rounds_per_eval": 10**6,
            "root_output_dir": folder,
        }
        execute(Config.from_flags(flags), Timekeeper())
