"""A batched matmul, taken apart: on a CPU, TensorFlow's plain matmul has the faster kernel."""

from collections.abc import Callable

from fedopt.backend import Tensor
from fedopt.xp.tensorflow import tf


def _each(left: Tensor, right: Tensor, **transposes: bool) -> Tensor:
    pairs = zip(tf.unstack(left), tf.unstack(right), strict=True)
    return tf.stack([tf.matmul(a, b, **transposes) for a, b in pairs])


def products(tiles: Tensor, kernels: Tensor) -> Tensor:
    """[points, rows, channels] times [points, channels, filters]."""
    points, _, filters = kernels.shape

    @tf.custom_gradient
    def multiply(tiles: Tensor, kernels: Tensor) -> tuple[Tensor, Callable]:
        def gradient(up: Tensor) -> tuple[Tensor, Tensor]:
            up = tf.ensure_shape(up, [points, None, filters])
            return _each(up, kernels, transpose_b=True), _each(tiles, up, transpose_a=True)

        return _each(tiles, kernels), gradient

    return multiply(tiles, kernels)
