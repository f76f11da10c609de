"""Convolutional layers of stride 1 with ReLU, in the form that is fastest on the device."""

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.tensorflow import tf, winograd

_FEWEST_CHANNELS_FOR_WINOGRAD = 16


def _output_sides(x: Tensor, kernel: Tensor, padding: str) -> list[int]:
    return [side - (0 if padding == "SAME" else kernel.shape[0] - 1) for side in x.shape[1:3]]


def _of_one_channel(x: Tensor, kernel: Tensor, padding: str) -> Tensor:
    """Shifted copies of the images, and one matmul."""
    (height, width), size = _output_sides(x, kernel, padding), kernel.shape[0]
    images = tf.reshape(x, [-1, *x.shape[1:3]])
    if padding == "SAME":
        images = tf.pad(images, [[0, 0], [size // 2] * 2, [size // 2] * 2])
    shifts = [images[:, i : i + height, j : j + width] for i, j in np.ndindex(size, size)]
    patches = tf.reshape(tf.stack(shifts), [size * size, -1])
    outputs = tf.matmul(patches, tf.reshape(kernel, [size * size, -1]), transpose_a=True)
    return tf.reshape(outputs, [-1, height, width, kernel.shape[3]])


def _convolved(x: Tensor, kernel: Tensor, padding: str) -> Tensor:
    if x.shape[3] == 1 and not for_accelerator.get():
        return _of_one_channel(x, kernel, padding)
    return tf.nn.conv2d(x, kernel, 1, padding)


def conv_relu(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    outputs = _convolved(x, kernel, padding)
    return tf.nn.relu(tf.nn.bias_add(outputs, bias))


def conv_relu_pool(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    """With a 2×2 max pool. The bias and ReLU commute with it, so they get a quarter of the work."""
    if x.shape[3] < _FEWEST_CHANNELS_FOR_WINOGRAD or for_accelerator.get():
        pooled = tf.nn.max_pool2d(_convolved(x, kernel, padding), 2, 2, "VALID")
    else:
        pooled = winograd.convolve_and_pool(x, kernel, padding)
    return tf.nn.relu(tf.nn.bias_add(pooled, bias))
