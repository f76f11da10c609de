"""Handwritten digits with random shifts and noise, dealt unevenly to 20 clients.

usage: python examples/augmented_images.py [ROUNDS]
"""

import sys

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Dataset

import fedopt


class Digits(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray, augment: bool = False) -> None:
        self.images = torch.tensor(images, dtype=torch.float32)[:, None] / 16
        self.labels, self.augment = labels, augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple:
        image = self.images[index]
        if self.augment:
            left = int(torch.randint(3, ()))
            image = nn.functional.pad(image, (1, 1))[..., left : left + 8]
            image = image + 0.05 * torch.randn_like(image)
        return image, self.labels[index]


def data() -> fedopt.data.TorchData:
    digits = load_digits()
    x, y = digits.images, digits.target
    train = Digits(x[:1400], y[:1400], augment=True)
    return fedopt.data.from_torch(train, test=Digits(x[1400:], y[1400:]))


def build() -> nn.Module:
    features = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(256, 10))


if __name__ == "__main__":
    result = fedopt.run(
        data=data,
        model=build,
        partition="dirichlet",
        num_clients=20,
        client_learning_rate=0.2,
        client_epochs_per_round=2,
        total_rounds=int(sys.argv[1]) if sys.argv[1:] else 40,
    )
    print(f"Test accuracy: {result.metrics['test/accuracy'].iloc[-1]:.3f}")
