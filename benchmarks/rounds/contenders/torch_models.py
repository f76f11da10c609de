"""The one module that every contender on PyTorch trains."""

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.rounds.workloads import DATASET


class Outputs(nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[0]


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(32, channels, 1e-3)


def _conv(inputs: int, outputs: int, side: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_first: bool) -> None:
        super().__init__()
        before = [] if is_first else [_norm(inputs), nn.ReLU()]
        between = [_norm(outputs), nn.ReLU()]
        self.main = nn.Sequential(
            *before, _conv(inputs, outputs, 3), *between, _conv(outputs, outputs, 3)
        )
        widening = [] if inputs == outputs else [_conv(inputs, outputs, 1), _norm(outputs)]
        self.shortcut = nn.Sequential(*widening)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x) + self.shortcut(x)


class ChannelsFirst(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 3, 1, 2).contiguous()


def _resnet() -> list[nn.Module]:
    """The CIFAR-100 benchmark's ResNet-18, without its penalty on the weights."""
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), _norm(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(*pair, i == 0) for i, pair in enumerate(itertools.pairwise(widths))]
    head = [_norm(512), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 100)]
    return [ChannelsFirst(), *stem, *blocks, *head]


def _cnn(channels: int, features: int, classes: int) -> list[nn.Module]:
    maps = [nn.Conv2d(channels, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Linear(features, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, classes)]
    return [*maps, nn.Dropout(0.25), nn.Flatten(), *head]


def layers_of(name: str) -> list[nn.Module]:
    name = name.removesuffix(DATASET)
    if name == "resnet":
        return _resnet()
    if name == "lstm":
        return [nn.Embedding(90, 8), Outputs(8, 256, 2, batch_first=True), nn.Linear(256, 90)]
    if name == "cnn":
        return [nn.Flatten(), nn.Unflatten(1, (1, 28, 28)), *_cnn(1, 9216, 62)]
    if name == "cifar":
        return [ChannelsFirst(), *_cnn(3, 12544, 10)]
    if name == "2nn":
        hidden = [nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
        return [nn.Flatten(), *hidden, nn.Linear(200, 62)]
    return [nn.Flatten(), nn.Linear(784, 62)]


def loss_of(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(outputs.flatten(0, -2), y.flatten())


def train_client(
    module: nn.Module, x: torch.Tensor, y: torch.Tensor, batch: int, rate: float
) -> None:
    """One shuffled epoch, as a tutorial would write it."""
    # `foreach` is the default on a GPU.
    optimizer = torch.optim.SGD(module.parameters(), rate, foreach=not x.is_cpu)
    for rows in torch.randperm(len(y), device=y.device).split(batch):
        optimizer.zero_grad()
        loss_of(module(x[rows]), y[rows]).backward()
        optimizer.step()


def train_on_dataset(module: nn.Module, dataset: Dataset, batch: int, rate: float) -> None:
    optimizer = torch.optim.SGD(module.parameters(), rate)
    for x, y in DataLoader(dataset, batch, shuffle=True):
        optimizer.zero_grad()
        loss_of(module(x), y).backward()
        optimizer.step()
