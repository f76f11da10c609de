"""Layers as plain functions."""

import math

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers
from fedopt.models.features import note_features


def share_of(units: int, width: float) -> int:
    # In floating point, 0.07 × 100 lies just above 7.
    return math.ceil(round(width * units, 6))


def dense(params: Params, name: str, x: Tensor) -> Tensor:
    note_features(x)
    return xp.nn.dense(x, params[f"{name}/kernel"], params[f"{name}/bias"])


def conv_relu(params: Params, name: str, x: Tensor, padding: str) -> Tensor:
    return xp.nn.conv_relu(x, params[f"{name}/kernel"], params[f"{name}/bias"], padding)


def conv_relu_pool(params: Params, name: str, x: Tensor, padding: str) -> Tensor:
    """With a 2×2 max pool."""
    return xp.nn.conv_relu_pool(x, params[f"{name}/kernel"], params[f"{name}/bias"], padding)


def group_norm(params: Params, name: str, x: Tensor) -> Tensor:
    """Of the feature maps that `xp.nn.stem` gives."""
    return xp.nn.group_norm(x, params[f"{name}/gamma"], params[f"{name}/beta"])


def flatten(x: Tensor) -> Tensor:
    return x if len(x.shape) == 2 else xp.reshape(x, [-1, math.prod(x.shape[1:])])


def dropout(x: Tensor, rate: float, key: Tensor) -> Tensor:
    return x * xp.astype(xp.random.dropout_factors(xp.shape(x), rate, key), x.dtype)


def init(rng: np.random.Generator, name: str, kernel: np.ndarray) -> dict[str, np.ndarray]:
    """The layer's weights around a given input kernel. Gates are in the order i, f, c, o."""
    units = kernel.shape[1] // 4
    return {
        f"{name}/kernel": kernel,
        f"{name}/recurrent_kernel": initializers.orthogonal(rng, units, 4 * units),
        f"{name}/bias": np.repeat(np.array([0, 1, 0, 0], np.float32), units),
    }


def lstm(params: Params, name: str, x: Tensor) -> Tensor:
    """The outputs [time, batch, units] for inputs [time, batch, features], from a zero state."""
    weights = (params[f"{name}/{part}"] for part in ("kernel", "recurrent_kernel", "bias"))
    return xp.nn.lstm(x, *weights)
