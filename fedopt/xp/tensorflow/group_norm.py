"""Group normalization (Wu and He, 2018) of feature maps laid out as [pixels, batch, channels].

In that layout every sum and broadcast runs along the first axis, over contiguous memory. The
hand-written gradient needs two such sums, and does all else on [batch, channels] arrays.
"""

from collections.abc import Callable

from fedopt.backend import Tensor
from fedopt.xp.nn import EPSILON, GROUPS
from fedopt.xp.tensorflow import tf


def _group_means(sums: Tensor, pixels: int) -> Tensor:
    """Turns each channel's sum over the pixels into the mean of its group."""
    channels = sums.shape[1]
    width = channels // GROUPS
    means = tf.reduce_sum(tf.reshape(sums, [-1, width]), 1, keepdims=True) / (pixels * width)
    return tf.reshape(tf.tile(means, [1, width]), [-1, channels])


def group_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    pixels = x.shape[0]

    @tf.custom_gradient
    def normalized(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Callable]:
        centred = x - _group_means(tf.reduce_sum(x, 0), pixels)
        variance = _group_means(tf.reduce_sum(tf.square(centred), 0), pixels)
        precision = tf.math.rsqrt(variance + EPSILON)
        gain = precision * gamma

        def gradient(up: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            by_beta, by_gamma = tf.reduce_sum(up, 0), tf.reduce_sum(up * centred, 0) * precision
            through_mean = precision * _group_means(by_beta * gamma, pixels)
            through_variance = tf.square(precision) * _group_means(by_gamma * gamma, pixels)
            by_x = up * gain - through_mean - centred * through_variance
            return by_x, tf.reduce_sum(by_gamma, 0), tf.reduce_sum(by_beta, 0)

        return tf.nn.bias_add(centred * gain, beta), gradient

    return normalized(x, gamma, beta)
