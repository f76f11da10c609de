"""An LSTM layer."""

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers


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
