"""A plain PyTorch network for --model. It knows nothing of fedopt.

fedopt run --task=emnist_character --data_path=FEMNIST --model=experiments/models/cnn.py:build
"""

import torch
from torch import nn


class CNN(nn.Module):
    def __init__(self, input_shape: tuple[int, int, int], num_outputs: int) -> None:
        super().__init__()
        channels, height, width = input_shape
        self.features = nn.Sequential(
            nn.Conv2d(channels, 32, 3),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Dropout(0.25),
        )
        pooled = (height - 4) // 2 * ((width - 4) // 2)
        self.hidden = nn.Sequential(nn.Linear(64 * pooled, 128), nn.ReLU(), nn.Dropout(0.5))
        self.output = nn.Linear(128, num_outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.output(self.hidden(self.features(images).flatten(1)))


def build(input_shape: tuple[int, int, int], num_outputs: int) -> nn.Module:
    network = CNN(input_shape, num_outputs)
    # The starting weights of the benchmark's own model.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network
