"""Ordinary PyTorch modules, for --model and TorchModel."""

import torch
from torch import nn


def mlp(input_shape, num_outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 16), nn.Tanh(), nn.Linear(16, num_outputs))


def noisy(input_shape, num_outputs):
    hidden = [nn.Linear(input_shape[0], 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.3)]
    return nn.Sequential(*hidden, nn.Linear(256, num_outputs))


class Viewing(nn.Module):
    """As many tutorials write it, which fails on outputs in another layout."""

    def __init__(self, input_shape, num_outputs):
        super().__init__()
        self.conv = nn.Conv2d(input_shape[0], 4, 3, 4)
        self.output = nn.LazyLinear(num_outputs)

    def forward(self, x):
        x = self.conv(x.mul_(2))
        return self.output(x.view(len(x), -1))


class Language(nn.Module):
    """Tied weights, a frozen layer, a constant buffer, an LSTM and a branch on a value."""

    def __init__(self, num_outputs, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(num_outputs, 8)
        self.lstm = nn.LSTM(8, 8, 2, batch_first=True, dropout=dropout)
        self.fixed = nn.Linear(8, 8).requires_grad_(False)
        self.output = nn.Linear(8, num_outputs)
        self.output.weight = self.embedding.weight
        self.register_buffer("scale", torch.tensor([0.5, -torch.inf]))

    def forward(self, tokens):
        states = self.fixed(self.lstm(self.embedding(tokens))[0])
        if tokens.sum() % 2:
            states = states * self.scale[0]
        return self.output(states)


class Sampling(nn.Module):
    """Draws in evaluation too, by ops that take no generator, and has attention's dropout."""

    def __init__(self, input_shape, num_outputs):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.output = nn.Linear(input_shape[0], num_outputs)

    def forward(self, x):
        x = self.attention(x.reshape(len(x), -1, 8)).flatten(1)
        return self.output(x + 0.1 * torch.randn_like(x) + 0.1 * torch.rand(1).item())
