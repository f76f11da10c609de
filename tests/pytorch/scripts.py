"""The pieces of a user's script, as --data=scripts.py:NAME and the like find them."""

import os
import random
import signal

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, TensorDataset

from fedopt.data import from_torch


def rows(count, seed, classes=3):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 4, generator=generator)
    noise = torch.randn(count, classes, generator=generator)
    return TensorDataset(x, (2 * x[:, :classes] + noise).argmax(1))


def sites(classes=3, first_seed=0):
    return {name: rows(size, first_seed + size, classes) for name, size in SIZES.items()}


SIZES = {"a": 9, "b": 14, "c": 20}


def data():
    return from_torch(sites(), sites(first_seed=100), sites(first_seed=200))


def build(classes=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, classes))


def loss(outputs, targets):
    return F.cross_entropy(outputs, targets)


def train_step(module, batch):
    x, y = batch
    return F.cross_entropy(module(x), y)


def adamw(parameters, lr):
    return torch.optim.AdamW(parameters, lr, weight_decay=0.1)


def sgd(parameters, lr):
    return torch.optim.SGD(parameters, lr)


def hits(module, batches):
    right = torch.cat([module(x).argmax(1) == y for x, y in batches])
    return {"hit_rate": right.float().mean()}


def auc(module, batches):
    scores, labels = zip(*((module(x).softmax(1)[:, 1], y) for x, y in batches), strict=True)
    return {"auc": roc_auc_score(torch.cat(labels), torch.cat(scores))}


class Augmented(Dataset):
    """Random crops, flips and noise, from each of the three global generators."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        side = self.images.shape[-1]
        padded = F.pad(torch.from_numpy(self.images[index]).float() / 255, (2, 2, 2, 2))
        top, left = torch.randint(5, (2,)).tolist()
        image = padded[top : top + side, left : left + side]
        if random.random() < 0.5:
            image = image.flip(1)
        return (image * np.random.uniform(0.9, 1.1))[None], int(self.labels[index])


def augmented():
    stored = np.load("images.npz")
    x, y = stored["x"], stored["y"]
    return from_torch(Augmented(x[100:], y[100:]), Augmented(x[:100], y[:100]))


def cnn():
    layers = [nn.Conv2d(1, 4, 3, 2), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.LazyLinear(10)]
    return nn.Sequential(*layers)


_steps = iter(range(10**9))


def fatal_step(module, batch):
    if str(next(_steps)) == os.environ.get("KILL_AT_STEP"):
        os.kill(os.getpid(), signal.SIGKILL)
    return train_step(module, batch)


class Generated(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.full((3, 224, 224), index % 2 - 0.5), index % 2


def generated():
    return from_torch([Generated(int(os.environ["IMAGES"]))], Generated(20))


def strided():
    return nn.Sequential(nn.Conv2d(3, 2, 2, 32), nn.Flatten(), nn.Linear(98, 2))
