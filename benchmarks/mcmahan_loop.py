"""The cells of experiments/papers/mcmahan.toml, from a plain PyTorch loop without fedopt.

usage: python benchmarks/mcmahan_loop.py mnist.npz

It has its own random numbers, so it should agree with fedopt as two seeds would.
"""

import copy
import itertools
import sys
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

TARGET, MOST_ROUNDS, SEED = 0.97, 1000, 1


class Cell(NamedTuple):
    partition: str
    epochs: int
    batch_size: int
    learning_rate: float


# With the learning rates that were best in the grid. A batch of 600 is FedSGD.
CELLS = [
    Cell("iid", 1, 10, 0.215),
    Cell("iid", 10, 10, 0.215),
    Cell("iid", 1, 600, 0.681),
    Cell("shards", 1, 10, 0.147),
    Cell("shards", 1, 600, 0.681),
]


def rounds_to_target(cell: Cell, data: dict[str, torch.Tensor]) -> int | None:
    x, y = data["x_train"].flatten(1) / 255, data["y_train"].long()
    test_x, test_y = data["x_test"].flatten(1) / 255, data["y_test"]
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    model = nn.Sequential(
        nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )
    if cell.partition == "iid":
        clients = rng.permutation(60_000).reshape(100, 600)
    else:
        shards = np.argsort(y.numpy(), kind="stable").reshape(200, 300)
        clients = shards[rng.permutation(200)].reshape(100, 600)

    for round_num in range(1, MOST_ROUNDS + 1):
        mean = dict.fromkeys(model.state_dict(), 0)
        for client in rng.choice(100, 10, replace=False):
            own = copy.deepcopy(model)
            optimizer = torch.optim.SGD(own.parameters(), cell.learning_rate)
            epochs = (rng.permutation(clients[client]) for _ in range(cell.epochs))
            for rows in itertools.chain(*(e.reshape(-1, cell.batch_size) for e in epochs)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(own(x[rows]), y[rows]).backward()
                optimizer.step()
            mean = {name: mean[name] + values / 10 for name, values in own.state_dict().items()}
        model.load_state_dict(mean)
        with torch.no_grad():
            if (model(test_x).argmax(1) == test_y).float().mean() >= TARGET:
                return round_num
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    with np.load(sys.argv[1]) as arrays:
        mnist = {name: torch.tensor(values) for name, values in arrays.items()}
    for one in CELLS:
        print(one, rounds_to_target(one, mnist), flush=True)
