"""Padded convolutions of small feature maps, laid out as [pixels, batch, channels].

A 3×3 convolution takes Winograd's form (Lavin and Gray, 2016): on a 6×6 map, 100 products for
each pair of channels in place of 324. The maps are so small that each transform, tiling and
padding included, is one constant matrix. So the layer is four matmuls, and autodiff serves.
"""

import functools

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.tensorflow import tf
from fedopt.xp.tensorflow.winograd import evaluation, products

# Larger tiles save more products, but lose digits in float32.
_LARGEST_TILE = 3
_POINTS = (0, 1, -1, 2)


def _along_one_side(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transforms of the input and output, [point, tile, pixel], and the kernel's."""
    tile = min(side, _LARGEST_TILE)
    tiles, points = -(-side // tile), tile + 2
    at_points = functools.partial(evaluation, _POINTS[: points - 1])
    inputs = np.zeros((points, tiles, tiles * tile + 2))
    outputs = np.zeros((points, tiles, tiles * tile))
    for index, start in enumerate(range(0, side, tile)):
        inputs[:, index, start : start + points] = np.linalg.inv(at_points(points)).T
        outputs[:, index, start : start + tile] = at_points(tile)
    return inputs[..., 1 : side + 1], outputs[..., :side], at_points(3)


@functools.cache
def _transforms(height: int, width: int) -> tuple[np.ndarray, ...]:
    """The input's, [points · tiles, pixels]; the output's, the reverse; and the kernel's."""
    inputs, outputs, kernel = map(np.kron, _along_one_side(height), _along_one_side(width))
    matrices = inputs.reshape(-1, height * width), outputs.reshape(-1, height * width).T, kernel
    return tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)


def convolve_maps(x: Tensor, kernel: Tensor, size: tuple[int, int]) -> Tensor:
    side, _, channels, filters = kernel.shape
    if side == 1:
        out = tf.matmul(tf.reshape(x, [-1, channels]), tf.reshape(kernel, [channels, filters]))
    elif for_accelerator.get():
        images = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, *size, channels])
        out = tf.transpose(tf.nn.conv2d(images, kernel, 1, "SAME"), [1, 2, 0, 3])
    else:
        of_input, of_output, of_kernel = _transforms(*size)
        points = len(of_kernel)
        tiles = tf.matmul(of_input, tf.reshape(x, [x.shape[0], -1]))
        taps = tf.matmul(of_kernel, tf.reshape(kernel, [9, -1]))
        multiplied = products(
            tf.reshape(tiles, [points, -1, channels]), tf.reshape(taps, [points, channels, filters])
        )
        out = tf.matmul(of_output, tf.reshape(multiplied, [len(of_input), -1]))
    return tf.reshape(out, [x.shape[0], -1, filters])
