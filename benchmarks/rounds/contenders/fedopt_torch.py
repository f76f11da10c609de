"""An ordinary run on PyTorch, of the very module that the peers train."""

from collections.abc import Callable

from torch import nn

from benchmarks.rounds.contenders.augmented import Augmented
from benchmarks.rounds.contenders.fedopt import run, task_of
from benchmarks.rounds.contenders.torch_models import layers_of
from benchmarks.rounds.workloads import DATASET, Clients
from fedopt.data import from_torch
from fedopt.interop import TorchModel


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    def build() -> nn.Module:
        return nn.Sequential(*layers_of(name))

    if name.endswith(DATASET):
        datasets = [Augmented(x, y) for x, y in clients]
        run(name, clients, finished, data=from_torch(datasets, datasets[0]), model=build)
    else:
        model = TorchModel(build, "cross_entropy", ["accuracy"])
        run(name, clients, finished, task=task_of(name, model, clients))
