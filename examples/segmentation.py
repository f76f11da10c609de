"""Segments a disc in made-up scans from three sites, whose images differ in size.

usage: python examples/segmentation.py [ROUNDS]
"""

import sys
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

import fedopt

SITES = {"north": (24, 24), "south": (32, 40), "east": (48, 36)}


class Scans(Dataset):
    def __init__(self, shape: tuple[int, int], count: int, seed: int) -> None:
        self.shape, self.count, self.seed = shape, count, seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple:
        generator = torch.Generator().manual_seed(1000 * self.seed + index)
        rows, columns = torch.meshgrid(*map(torch.arange, self.shape), indexing="ij")
        row, column = torch.rand(2, generator=generator) * torch.tensor(self.shape)
        mask = (torch.hypot(rows - row, columns - column) < 8).float()[None]
        return mask + torch.randn(mask.shape, generator=generator), mask


def data() -> fedopt.data.TorchData:
    def sites(count: int, seed: int) -> dict[str, Scans]:
        return {name: Scans(shape, count, seed) for name, shape in SITES.items()}

    return fedopt.data.from_torch(sites(32, 0), test=sites(16, 1), validation=sites(8, 2))


def build() -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))


def dice_of(predicted: Tensor, masks: Tensor) -> Tensor:
    """One value for each image."""
    overlap, total = (predicted * masks).sum((1, 2, 3)), (predicted + masks).sum((1, 2, 3))
    return (2 * overlap + 1) / (total + 1)


def loss(logits: Tensor, masks: Tensor) -> Tensor:
    pixels = nn.functional.binary_cross_entropy_with_logits(logits, masks)
    return pixels + 1 - dice_of(logits.sigmoid(), masks).mean()


def evaluate(module: nn.Module, batches: Iterable) -> dict[str, Tensor]:
    scores = [dice_of((module(images) > 0).float(), masks) for images, masks in batches]
    return {"dice": torch.cat(scores).mean()}


if __name__ == "__main__":
    result = fedopt.run(
        data=data,
        model=build,
        loss=loss,
        evaluate=evaluate,
        client_optimizer=torch.optim.Adam,
        client_learning_rate=0.01,
        client_batch_size=8,
        keep_best="eval/dice",
        total_rounds=int(sys.argv[1]) if sys.argv[1:] else 20,
    )
    print(f"Test Dice in round {result.best_round}: {result.metrics['test/dice'].iloc[-1]:.3f}")
