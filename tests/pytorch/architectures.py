"""Modules for clients that differ."""

import math

import torch
from torch import nn


def shallow():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 5), nn.Tanh(), nn.Linear(5, 3))


def convolutional():
    body = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 5), nn.Tanh()]
    body[0].bias.requires_grad_(False)
    return nn.Sequential(*body, nn.Linear(5, 3))


def wider():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 7), nn.Tanh(), nn.Linear(7, 3))


def narrowable(width):
    channels, units = math.ceil(4 * width), math.ceil(6 * width)
    body = [nn.Conv2d(1, channels, 3), nn.BatchNorm2d(channels), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(4 * channels, units), nn.Tanh(), nn.Linear(units, 3))


def normed(width):
    units = math.ceil(8 * width)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(16, units), nn.LayerNorm(units), nn.Linear(units, 3)
    )


def deeper_when_wide(width):
    hidden = [nn.Linear(16, 16) for _ in range(round(2 * width))]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, 3))


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        units = math.ceil(8 * width)
        self.first, self.second = nn.Linear(16, units), nn.Linear(units, units)
        self.head = nn.Linear(units, 3)

    def forward(self, x):
        h = self.first(x.flatten(1))
        return self.head(h + torch.tanh(self.second(h)))
