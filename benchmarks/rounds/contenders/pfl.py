"""pfl's federated averaging on PyTorch, in one process, without its optional local evaluations."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import nn

from benchmarks.rounds.contenders.augmented import Augmented
from benchmarks.rounds.contenders.torch_models import layers_of, loss_of
from benchmarks.rounds.workloads import DATASET, WORKLOADS, Clients


class Network(nn.Sequential):
    def loss(self, x: torch.Tensor, y: torch.Tensor, eval: bool = False) -> torch.Tensor:
        self.train(not eval)
        return loss_of(self(x), y)

    @torch.no_grad()
    def metrics(self, x: torch.Tensor, y: torch.Tensor, eval: bool = True) -> dict[str, Weighted]:
        return {"loss": Weighted(self.loss(x, y, eval).item() * len(y), len(y))}


def train(name: str, clients: Clients, finished: Callable[[float], None]) -> None:
    workload, network = WORKLOADS[name], Network(*layers_of(name))
    tensors = [(torch.as_tensor(x), torch.as_tensor(y).long()) for x, y in clients]
    users = itertools.cycle(range(len(clients)))

    def dataset_of(user: int) -> Dataset:
        if name.endswith(DATASET):
            items = Augmented(*clients[user])
            shuffled = [items[index] for index in torch.randperm(len(items)).tolist()]
            return Dataset(torch.utils.data.default_collate(shuffled), user_id=str(user))
        order = torch.randperm(len(tensors[user][1]))
        return Dataset([rows[order] for rows in tensors[user]], user_id=str(user))

    class Timekeeper(TrainingProcessCallback):
        def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
            finished(math.nan)
            return False, Metrics()

    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=10**6,
            evaluation_frequency=10**6,
            train_cohort_size=len(clients),
            val_cohort_size=0,
        ),
        SimulatedBackend(
            FederatedDataset(dataset_of, lambda: next(users)), None, [WeightByDatapoints()]
        ),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0)),
        NNTrainHyperParams(
            local_num_epochs=1,
            local_learning_rate=workload.learning_rate,
            local_batch_size=workload.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=workload.batch_size),
        callbacks=[Timekeeper()],
    )
