"""Layers and losses as plain functions."""

import math

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models.features import note_features
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.nn import cross_entropy, is_top_class, rows_of

__all__ = [
    "cross_entropy",
    "dense",
    "dropout",
    "flatten",
    "for_accelerator",
    "is_top_class",
    "rows_of",
]


def dense(params: Params, name: str, x: Tensor) -> Tensor:
    note_features(x)
    return xp.nn.dense(x, params[f"{name}/kernel"], params[f"{name}/bias"])


def flatten(x: Tensor) -> Tensor:
    return x if len(x.shape) == 2 else xp.reshape(x, [-1, math.prod(x.shape[1:])])


def dropout(x: Tensor, rate: float, key: Tensor) -> Tensor:
    kept = xp.random.uniform(xp.shape(x), key) >= rate
    return x * (xp.astype(kept, x.dtype) * (1 / (1 - rate)))
