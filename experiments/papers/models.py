"""The networks of the published tables. They are plain PyTorch modules, for 28×28 grey images.

Some take the maximum before the ReLU, and not after it. That is the same function, and quicker.
"""

import math

import torch
from torch import nn


class ToUnitRange(nn.Module):
    """Takes pixels from 0–255 to 0–1."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels / 255


def mcmahan() -> nn.Module:
    """The "2NN" of McMahan et al. (2017), with 199,210 parameters."""
    return nn.Sequential(
        *(ToUnitRange(), nn.Flatten()),
        *(nn.Linear(784, 200), nn.ReLU()),
        *(nn.Linear(200, 200), nn.ReLU()),
        nn.Linear(200, 10),
    )


def niid_bench() -> nn.Module:
    """The LeNet of NIID-Bench (Li et al., 2022), with 44,426 parameters."""
    return nn.Sequential(
        ToUnitRange(),
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, 10),
    )


def heterofl(width: float) -> nn.Module:
    """The CNN of Diao et al. (2021): 6,594 parameters at the width 1/16, and 25,274 at 1/8."""
    layers: list[nn.Module] = []
    inputs = 1
    for block, full in enumerate((64, 128, 256, 512)):
        outputs = math.ceil(width * full)
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.MaxPool2d(2), nn.ReLU()] if block < 3 else [nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def opacus() -> nn.Module:
    """The CNN of Opacus's MNIST example, with 26,010 parameters."""
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=3), nn.ReLU(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU(), nn.MaxPool2d(2, stride=1), nn.Flatten()),
        *(nn.Linear(512, 32), nn.ReLU()),
        nn.Linear(32, 10),
    )
