"""DP-SGD beside Opacus, on the network of its MNIST example: one step's result, and its time.

usage: pip install opacus && python -m benchmarks.dp_sgd

The two take turns on four clients of random images, first on one core and then on all. Exits with
status 1 if the steps differ with the noise off, or if fedopt is the slower.
"""

import copy
import os
import statistics
import sys
import tempfile
import time
import warnings

import numpy as np
import opacus
import torch
from torch import nn

import fedopt
from fedopt.data import FederatedData, InMemoryClients
from fedopt.interop import TorchModel
from fedopt.tasks import Task

CLIENTS, ROWS, BATCH, RATE, BOUND, TURNS = 4, 1280, 64, 0.1, 1.0, 3
_DRAWS = np.random.default_rng(0)
X = _DRAWS.normal(size=(CLIENTS, ROWS, 1, 28, 28)).astype(np.float32)
Y = _DRAWS.integers(10, size=(CLIENTS, ROWS))


def build() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, 3), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.MaxPool2d(2, 1), nn.Flatten()),
        *(nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)),
    )


def ours(clients: int, rows: int, **flags: object) -> tuple[dict[str, np.ndarray], list[float]]:
    """The weights at the end, and each round's seconds."""

    class Images(Task):
        def load(self, source: object) -> FederatedData:
            own = {str(i): {"x": X[i, :rows], "y": Y[i, :rows]} for i in range(clients)}
            return FederatedData(InMemoryClients(own), InMemoryClients({"0": own["0"]}))

        def model(self, data: FederatedData) -> TorchModel:
            return TorchModel(build, "cross_entropy")

    flags |= {"dp_unit": "example", "clip_norm": BOUND, "client_batch_size": BATCH}
    with tempfile.TemporaryDirectory() as root:
        result = fedopt.run(task=Images(), root_output_dir=root, rounds_per_eval=99, **flags)
        return result.params, list(result.metrics.get("time/train_seconds", []))


def theirs(module: nn.Module, client: int, rows: int, noise: float) -> float:
    """Trains the module for an epoch, and returns the seconds, without those of setting up."""
    data = torch.utils.data.TensorDataset(*(torch.tensor(part[client, :rows]) for part in (X, Y)))
    private, optimizer, loader = opacus.PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), RATE),
        data_loader=torch.utils.data.DataLoader(data, BATCH),
        noise_multiplier=noise,
        max_grad_norm=BOUND,
    )
    batches = list(loader)
    start = time.perf_counter()
    for x, y in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(private(x), y).backward()
        optimizer.step()
    return time.perf_counter() - start


def difference() -> float:
    """Of one step on a whole client, relative to the step's size."""
    start, end = (ours(1, BATCH, dp_noise_multiplier=0, total_rounds=n)[0] for n in (0, 1))
    module = build()
    module.load_state_dict({name: torch.tensor(values) for name, values in start.items()})
    theirs(module, 0, BATCH, 0)
    expected = {name: values.numpy() for name, values in module.state_dict().items()}
    size = max(abs(expected[name] - start[name]).max() for name in start)
    return max(abs(expected[name] - end[name]).max() for name in start) / size


def milliseconds(threads: int) -> tuple[float, ...]:
    turns, steps, module = [], CLIENTS * ROWS // BATCH, build()
    for _ in range(TURNS):
        _, rounds = ours(CLIENTS, ROWS, dp_noise_multiplier=1, total_rounds=3, threads=threads)
        torch.set_num_threads(threads)
        seconds = sum(theirs(copy.deepcopy(module), i, ROWS, 1) for i in range(CLIENTS))
        turns.append((rounds[-1], seconds))
    return tuple(1000 * statistics.median(each) / steps for each in zip(*turns, strict=True))


def main() -> int:
    warnings.simplefilter("ignore")
    gap = difference()
    print(f"One step differs from that of Opacus {opacus.__version__} by {gap:.1e} of its size.")
    times = {threads: milliseconds(threads) for threads in (1, os.cpu_count() or 1)}
    for threads, (own, other) in times.items():
        print(f"A step on {threads} cores: fedopt {own:.1f} ms, Opacus {other:.1f} ms")
    return int(gap > 1e-4 or any(own > other for own, other in times.values()))


if __name__ == "__main__":
    sys.exit(main())
