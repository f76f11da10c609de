"""FedAvg as one would write it by hand in PyTorch: one client after another, on a GPU if any."""

import math
from collections.abc import Callable

import torch

from benchmarks.rounds.contenders.torch_models import layers_of, train_client
from benchmarks.rounds.workloads import WORKLOADS, Clients


def train(name: str, clients: Clients, finished: Callable[[float], None], device: str = "") -> None:
    workload, device = WORKLOADS[name], device or ("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.conv.fp32_precision = torch.backends.cudnn.rnn.fp32_precision = "ieee"
    module = torch.nn.Sequential(*layers_of(name)).to(device)
    shared = {key: value.clone() for key, value in module.state_dict().items()}
    rows = sum(len(y) for _, y in clients)
    while True:
        mean = {key: torch.zeros_like(value) for key, value in shared.items()}
        for x, y in clients:
            module.load_state_dict(shared)
            data = torch.as_tensor(x).to(device), torch.as_tensor(y).long().to(device)
            train_client(module, *data, workload.batch_size, workload.learning_rate)
            for key, value in module.state_dict().items():
                mean[key].add_(value, alpha=len(y) / rows)
        shared = mean
        if device == "cuda":
            torch.cuda.synchronize()
        finished(math.nan)
