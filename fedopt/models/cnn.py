"""The two convolutional networks of the EMNIST benchmark, for images of any size."""

from dataclasses import dataclass, replace

import numpy as np

from fedopt import xp
from fedopt.backend import Backend, Params, Tensor
from fedopt.models import initializers
from fedopt.models.base import Arrays, Classifier
from fedopt.models.layers import conv_relu, conv_relu_pool, dense, dropout, flatten, share_of
from fedopt.rng import fold_in


@dataclass(frozen=True)
class _Convolutional(Classifier):
    image_shape: tuple[int, int, int]
    classes: int
    width: float = 1.0
    """The share of each hidden layer's usual units."""

    def narrowed(self, width: float) -> Classifier:
        return replace(self, width=self.width * width)

    def can_stack(self, backend: Backend) -> bool:
        """TensorFlow has no convolution with a kernel for each client."""
        return backend == "torch"


@dataclass(frozen=True)
class DropoutCNN(_Convolutional):
    """Two unpadded 3×3 convolutions, a pool and a dense layer, with dropout after the last two."""

    def init(self, rng: np.random.Generator) -> Arrays:
        height, width, channels = self.image_shape
        first, second, hidden = (share_of(units, self.width) for units in (32, 64, 128))
        features = (height - 4) // 2 * ((width - 4) // 2) * second
        return (
            initializers.layer(rng, "conv_1", (3, 3, channels, first))
            | initializers.layer(rng, "conv_2", (3, 3, first, second))
            | initializers.layer(rng, "dense_1", (features, hidden))
            | initializers.layer(rng, "output", (hidden, self.classes))
        )

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        x = conv_relu(params, "conv_1", x, "VALID")
        x = flatten(conv_relu_pool(params, "conv_2", x, "VALID"))
        if training:
            x = dropout(x, 0.25, fold_in(key, 1))
        x = xp.nn.relu(dense(params, "dense_1", x))
        if training:
            x = dropout(x, 0.5, fold_in(key, 2))
        return dense(params, "output", x)


@dataclass(frozen=True)
class CNN(_Convolutional):
    """Two padded 5×5 convolutions, each with a pool, and a dense layer (McMahan et al., 2017)."""

    def init(self, rng: np.random.Generator) -> Arrays:
        height, width, channels = self.image_shape
        first, second, hidden = (share_of(units, self.width) for units in (32, 64, 512))
        return (
            initializers.layer(rng, "conv_1", (5, 5, channels, first))
            | initializers.layer(rng, "conv_2", (5, 5, first, second))
            | initializers.layer(rng, "dense_1", (height // 4 * (width // 4) * second, hidden))
            | initializers.layer(rng, "output", (hidden, self.classes))
        )

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        for name in ("conv_1", "conv_2"):
            x = conv_relu_pool(params, name, x, "SAME")
        return dense(params, "output", xp.nn.relu(dense(params, "dense_1", flatten(x))))
