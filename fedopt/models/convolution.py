"""Convolutional layers of stride 1 with ReLU."""

from fedopt import xp
from fedopt.backend import Params, Tensor


def conv_relu(params: Params, name: str, x: Tensor, padding: str) -> Tensor:
    return xp.nn.conv_relu(x, params[f"{name}/kernel"], params[f"{name}/bias"], padding)


def conv_relu_pool(params: Params, name: str, x: Tensor, padding: str) -> Tensor:
    """With a 2×2 max pool."""
    return xp.nn.conv_relu_pool(x, params[f"{name}/kernel"], params[f"{name}/bias"], padding)
