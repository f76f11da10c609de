"""Dropout that follows from a key, for a CPU.

PyTorch's own takes a tenth of a small BERT's step, and watching every op for it another tenth. A
model that also draws in some other way is still watched: see `fedopt.engines.torch.draws`.
"""

import contextlib
import contextvars
import re
from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch
from fedopt.xp.torch.random import seed_of

_LEVELS = 2**16

_bits: contextvars.ContextVar[np.random.SFC64 | None] = contextvars.ContextVar("bits", default=None)


def keyed(key: Tensor) -> contextlib.AbstractContextManager[None]:
    return setting(_bits, np.random.SFC64(seed_of(key)))


def dropped(x: Tensor, rate: float) -> Tensor:
    bits = _bits.get() or np.random.SFC64(0)  # A trial pass has no key.
    levels = bits.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
    lost = min(round(rate * _LEVELS), _LEVELS - 1)
    factors = (levels >= lost) * np.float32(_LEVELS / (_LEVELS - lost))
    return x * torch.from_numpy(factors).view(x.shape).to(x.dtype)


class _Dropout(torch.nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        is_ours = self.training and 0 < self.p < 1 and x.is_cpu
        return dropped(x, self.p) if is_ours else super().forward(x)


def use_in(model: Any) -> None:
    for layer in list(model.modules()):
        for name, child in list(layer.named_children()):
            if type(child) is torch.nn.Dropout:
                setattr(layer, name, _Dropout(child.p).train(child.training))


def occurs_in(model: Any) -> bool:
    """By its layers, or by its config where it calls PyTorch's function itself."""
    rates = [layer.p for layer in model.modules() if isinstance(layer, torch.nn.Dropout)]
    rates += [rate for name, rate in vars(model.config).items() if re.search("drop|noise", name)]
    return any(rates)
