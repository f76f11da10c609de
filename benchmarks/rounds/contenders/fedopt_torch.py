"""An ordinary run on PyTorch, of the very module that the peers train."""

from collections.abc import Callable

from torch import nn

from benchmarks.rounds.contenders.fedopt import run
from benchmarks.rounds.contenders.torch_models import layers_of
from benchmarks.rounds.workloads import Clients
from fedopt.interop import TorchModel


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    model = TorchModel(lambda: nn.Sequential(*layers_of(name)), "cross_entropy", ["accuracy"])
    run(name, model, clients, finished)
