"""Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), for CPUs.

The image is cut into tiles of 6×6. In a transformed basis a tile's convolution is an elementwise
product, so the whole layer becomes 36 small matmuls: a quarter of the multiplications of a 3×3
convolution, and 36% of those of a 5×5 one.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.tensorflow import tf
from fedopt.xp.tensorflow.dense import rows_of

_TILE = 6
# With infinity, the six points of interpolation. These round less than the usual 0, ±1, ±2.
_POINTS = (0, 1, -1, 0.5, -2)


def evaluation(points: Sequence[float], terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at these points, and at infinity."""
    return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])


@functools.cache
def _transforms(size: int) -> tuple[np.ndarray, ...]:
    """The matrices for a flattened input tile, kernel and output tile."""
    stride = _TILE - size + 1
    at_points = functools.partial(evaluation, _POINTS)
    along_one_axis = (np.linalg.inv(at_points(_TILE)).T, at_points(size), at_points(stride).T)
    tiles, kernel, outputs = (np.kron(m, m).astype(np.float32) for m in along_one_axis)
    # Outputs come out sorted by their corner of the pool's window, so pooling moves no data.
    by_corner = np.arange(stride**2).reshape(stride // 2, 2, stride // 2, 2).transpose(1, 3, 0, 2)
    return tiles, kernel, outputs[by_corner.ravel()]


def _each(left: Tensor, right: Tensor, **transposes: bool) -> Tensor:
    pairs = zip(tf.unstack(left), tf.unstack(right), strict=True)
    return tf.stack([tf.matmul(a, b, **transposes) for a, b in pairs])


def products(tiles: Tensor, kernels: Tensor) -> Tensor:
    """[points, rows, channels] times [points, channels, filters].

    It is taken apart, since on a CPU TensorFlow's plain matmul has the faster kernel.
    """
    points, _, filters = kernels.shape

    @tf.custom_gradient
    def multiply(tiles: Tensor, kernels: Tensor) -> tuple[Tensor, Callable]:
        def gradient(up: Tensor) -> tuple[Tensor, Tensor]:
            up = tf.ensure_shape(up, [points, None, filters])
            return _each(up, kernels, transpose_b=True), _each(tiles, up, transpose_a=True)

        return _each(tiles, kernels), gradient

    return multiply(tiles, kernels)


def _largest_of_four(corners: Tensor) -> tuple[Tensor, Callable]:
    """The maximum over axis 0. On a tie the first gets the gradient, as in TensorFlow's pool."""
    a, b, c, d = tf.unstack(corners)
    top, bottom = tf.maximum(a, b), tf.maximum(c, d)

    def shares(up: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
        to_second = tf.raw_ops.ReluGrad(gradients=up, features=second - first)
        return [up - to_second, to_second]

    def gradient(up: Tensor) -> Tensor:
        to_top, to_bottom = shares(up, top, bottom)
        return tf.stack(shares(to_top, a, b) + shares(to_bottom, c, d))

    return tf.maximum(top, bottom), gradient


def _transformed(matrix: np.ndarray, values: Tensor, *shape: int) -> Tensor:
    flat = tf.reshape(values, [matrix.shape[1], -1])
    return tf.reshape(tf.matmul(matrix, flat), shape)


def _padded(x: Tensor, margin: int, height: int, width: int) -> Tensor:
    """With a margin at the top and left, and zeros up to this size at the bottom and right."""
    below, right = height - x.shape[1] - margin, width - x.shape[2] - margin
    if not (margin or below or right):
        return x
    return tf.pad(x, [[0, 0], [margin, below], [margin, right], [0, 0]])


def _tiles(x: Tensor, counts: list[int], stride: int) -> Tensor:
    """The overlapping tiles of all images, as [pixel of the tile, tile, channel]."""
    _, height, width, channels = x.shape

    def offsets(rows: int, columns: int, step: int) -> np.ndarray:
        pixels = np.arange(rows)[:, None] * width + np.arange(columns)
        return (step * pixels).ravel().astype(np.int32)

    first_pixels = tf.range(tf.shape(x)[0])[:, None] * (height * width)
    corners = tf.reshape(first_pixels + offsets(counts[0], counts[1], stride), [-1])
    return rows_of(tf.reshape(x, [-1, channels]), offsets(_TILE, _TILE, 1)[:, None] + corners)


def _untiled(
    pooled: Tensor, images: Tensor, counts: list[int], sides: list[int], half: int
) -> Tensor:
    """Images of these sides, from rows ordered by their cell in a `half`×`half` tile, then tile."""
    tiles_per_image = counts[0] * counts[1]
    tile, cell = np.divmod(np.indices(sides, np.int32).reshape(2, -1), half)
    cell_number, tile_number = cell[0] * half + cell[1], tile[0] * counts[1] + tile[1]
    in_first_image = images * tiles_per_image * cell_number + tile_number
    places = tf.range(images)[:, None] * tiles_per_image + in_first_image
    return tf.reshape(rows_of(pooled, places), [-1, *sides, pooled.shape[1]])


def convolve_and_pool(x: Tensor, kernel: Tensor, padding: str) -> Tensor:
    """A 3×3 or 5×5 convolution of stride 1, then a 2×2 max pool."""
    size, _, channels, filters = kernel.shape
    stride = _TILE - size + 1
    margin = size // 2 if padding == "SAME" else 0
    sides = [side + 2 * margin - size + 1 for side in x.shape[1:3]]
    counts = [math.ceil(side / stride) for side in sides]
    x = _padded(x, margin, *(count * stride + size - 1 for count in counts))

    for_tiles, for_kernel, for_outputs = _transforms(size)
    tiles = _transformed(for_tiles, _tiles(x, counts, stride), _TILE**2, -1, channels)
    kernels = _transformed(for_kernel, kernel, _TILE**2, channels, filters)
    corners = _transformed(for_outputs, products(tiles, kernels), 4, -1, filters)
    pooled = tf.custom_gradient(_largest_of_four)(corners)
    return _untiled(pooled, tf.shape(x)[0], counts, [side // 2 for side in sides], stride // 2)
