"""Modules that keep state, read values or draw, for 64 inputs and 10 classes."""

import random

import numpy as np
import torch
from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(64, 16)
        self.b = nn.Linear(16, 10)
        self.setup()

    def setup(self):
        pass

    def mid(self, h):
        return h

    def forward(self, x):
        return self.b(self.mid(torch.relu(self.a(x))))


class Counter(Base):
    """Warm-up by a Python step counter."""

    def setup(self):
        self.n = 0

    def mid(self, h):
        if self.training:
            self.n += 1
        return h * min(1.0, 0.2 + self.n / 2000)


class StepSwitch(Base):
    """Switches after 3 steps."""

    def setup(self):
        self.n = 0

    def mid(self, h):
        if self.training:
            self.n += 1
        return h if self.n < 3 else torch.tanh(h)


class PyRandom(Base):
    """Layer-drop with Python's generator."""

    def mid(self, h):
        return h * 0.5 if self.training and random.random() < 0.05 else h


class OwnRng(Base):
    """Layer-drop with its own generator."""

    def setup(self):
        self.rng = np.random.default_rng(0)

    def mid(self, h):
        return h * 0.5 if self.training and self.rng.random() < 0.02 else h


class OwnTorchGen(Base):
    def setup(self):
        self.g = torch.Generator().manual_seed(0)

    def mid(self, h):
        return h + 0.1 * torch.randn(h.shape, generator=self.g) if self.training else h


class Branch(Base):
    def mid(self, h):
        return h * 0.5 if h.max() > 3 else h


class Item(Base):
    def mid(self, h):
        return h / (1 + h.abs().max().item())


class Numpy(Base):
    def mid(self, h):
        return h / (1 + float(np.abs(h.detach().numpy()).max()))


class Rand(Base):
    def mid(self, h):
        return h + 0.1 * torch.rand(h.shape) if self.training else h


class RandBig(Base):
    """Noise only for batches of more than 4."""

    def mid(self, h):
        return h + 0.1 * torch.randn_like(h) if self.training and len(h) > 4 else h


class AttrEma(Base):
    def setup(self):
        self.m = torch.zeros(16)

    def mid(self, h):
        if self.training:
            self.m = 0.9 * self.m + 0.1 * h.detach().mean(0)
        return h - self.m


class NonPersistent(Base):
    def setup(self):
        self.register_buffer("m", torch.zeros(16), persistent=False)

    def mid(self, h):
        if self.training:
            self.m.mul_(0.9).add_(0.1 * h.detach().mean(0))
        return h - self.m


class BufEma(Base):
    def setup(self):
        self.register_buffer("m", torch.zeros(16))

    def mid(self, h):
        if self.training:
            self.m.mul_(0.9).add_(0.1 * h.detach().mean(0))
        return h - self.m


class BufDataEma(Base):
    def setup(self):
        self.register_buffer("m", torch.zeros(16))

    def mid(self, h):
        if self.training:
            self.m.data = 0.9 * self.m.data + 0.1 * h.detach().mean(0)
        return h - self.m


class BufCounter(Base):
    def setup(self):
        self.register_buffer("n", torch.zeros((), dtype=torch.long))

    def mid(self, h):
        if self.training:
            self.n += 1
        return h * torch.clamp(0.2 + self.n / 50, max=1.0)


class RunMax(Base):
    """A running maximum that three rows don't move."""

    def setup(self):
        self.register_buffer("top", torch.full((), 2.0))

    def mid(self, h):
        if self.training:
            self.top.copy_(torch.maximum(self.top, h.detach().max()))
        return h / self.top.clone() * 2


class RunMaxAssign(Base):
    def setup(self):
        self.register_buffer("top", torch.full((), 2.0))

    def mid(self, h):
        if self.training:
            self.top = torch.maximum(self.top, h.detach().max())
        return h / self.top * 2


class Unused(Base):
    def setup(self):
        self.u = nn.Linear(3, 3)


class MaxNorm(Base):
    """EEGNet's / braindecode's LinearWithConstraint."""

    def forward(self, x):
        self.b.weight.data = torch.renorm(self.b.weight.data, p=2, dim=0, maxnorm=0.5)
        return Base.forward(self, x)


class DataClamp(Base):
    """BinaryConnect's weight clip."""

    def forward(self, x):
        self.b.weight.data.clamp_(-0.2, 0.2)
        return Base.forward(self, x)


class Spectral(Base):
    def setup(self):
        self.a = nn.utils.parametrizations.spectral_norm(self.a)


class OldSpectral(Base):
    def setup(self):
        self.a = nn.utils.spectral_norm(self.a)


class STE(torch.autograd.Function):
    @staticmethod
    def forward(c, x):
        c.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(c, g):
        return g * float(np.minimum(1, 3 / np.abs(c.saved_tensors[0].detach().numpy()).max()))


class BackNumpy(Base):
    def mid(self, h):
        return STE.apply(h)


class Hook(Base):
    def mid(self, h):
        if h.requires_grad:
            h.register_hook(lambda g: g * 0.5 if np.abs(g.numpy()).max() > 0.08 else g)
        return h


class Emb(Base):
    def setup(self):
        self.e = nn.Embedding(17, 16, max_norm=1.0)

    def forward(self, x):
        return self.b(torch.relu(self.a(x)) + self.e((x[:, 20].abs() * 4).long().clamp(0, 16)))


class Stateful(Base):
    def setup(self):
        self.r = nn.GRUCell(16, 16)
        self.h = None

    def mid(self, h):
        p = self.h if self.h is not None and len(self.h) == len(h) else None
        o = self.r(h, p)
        self.h = o.detach()
        return o


class Warmup(Base):
    """A gate that opens after 3 training steps (as in gradual unfreezing or QAT's delay)."""

    def setup(self):
        self.n = 0

    def mid(self, h):
        self.n += self.training
        return h if self.n > 3 else h.detach()


class DataDecay(Base):
    def forward(self, x):
        if self.training:
            self.a.weight.data.mul_(0.99)
        return Base.forward(self, x)


class Packed(nn.Module):
    """The usual LSTM over rows of unequal length; most rows are full."""

    def __init__(self):
        super().__init__()
        self.r = nn.LSTM(8, 12, batch_first=True)
        self.b = nn.Linear(12, 10)

    def forward(self, x):
        x = x.view(-1, 8, 8)
        n = 8 - 3 * (x[:, 0, 1] > 0.3).long()
        _, (h, _) = self.r(
            nn.utils.rnn.pack_padded_sequence(x, n, batch_first=True, enforce_sorted=False)
        )
        return self.b(h[-1])


class PackedOut(Packed):
    def forward(self, x):
        x = x.view(-1, 8, 8)
        n = 8 - 3 * (x[:, 0, 1] > 0.3).long()
        o, _ = self.r(
            nn.utils.rnn.pack_padded_sequence(x, n, batch_first=True, enforce_sorted=False)
        )
        return self.b(nn.utils.rnn.pad_packed_sequence(o, batch_first=True)[0].sum(1))


class Split(Base):
    def mid(self, h):
        a, b = torch.tensor_split(h, (8 + 4 * (h.max() > 2.5).long()).view(1), dim=1)
        return torch.cat([a, b * 0.5], 1)


class ToTensor(Base):
    def mid(self, h):
        return h / torch.tensor([h.detach().max(), torch.tensor(3.0)]).max() * 3


class Storage(Base):
    def mid(self, h):
        return h * 0.5 if torch.allclose(h.max().clamp(min=3), h.max()) else h


class PackedRare(Packed):
    """About 1 row in 100 is shorter than the rest."""

    def forward(self, x):
        x = x.view(-1, 8, 8)
        n = 8 - 3 * ((x.sum((1, 2)) * 16).round() % 97 == 0).long()
        _, (h, _) = self.r(
            nn.utils.rnn.pack_padded_sequence(x, n, batch_first=True, enforce_sorted=False)
        )
        return self.b(h[-1])


class ToTensorRare(Base):
    """Torch.tensor([...]) of tensors reads their values."""

    def mid(self, h):
        return h / torch.tensor([h.detach().max(), torch.tensor(1.2)]).max()


class SplitRare(Base):
    def mid(self, h):
        a, b = torch.tensor_split(h, (8 + 4 * (h.max() > 1.2).long()).view(1), dim=1)
        return torch.cat([a, b * 0.5], 1)


class InPlaceInput(Base):
    """Normalizes its input in place."""

    def forward(self, x):
        x -= 0.3
        x *= 2
        return Base.forward(self, x)


class CopiedInput(Base):
    def forward(self, x):
        x = x - 0.3
        x = x * 2
        return Base.forward(self, x)


class Sparse(Base):
    def setup(self):
        self.e = nn.Embedding(2, 16, sparse=True)

    def forward(self, x):
        return self.b(self.a(x) + self.e((x[:, 20] > 0.5).long()))


class SparseBag(Base):
    def setup(self):
        self.e = nn.EmbeddingBag(2, 16, sparse=True)

    def forward(self, x):
        return self.b(self.a(x) + self.e((x > 0.5).long()))


def scripted():
    return torch.jit.script(nn.Linear(64, 10))
