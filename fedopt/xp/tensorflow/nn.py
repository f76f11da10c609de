"""The layers on TensorFlow. Each tuned kernel has a file of its own."""

from collections.abc import Sequence

from fedopt.backend import Tensor
from fedopt.xp.tensorflow import tf
from fedopt.xp.tensorflow.convolution import conv_relu, conv_relu_pool
from fedopt.xp.tensorflow.dense import dense, rows_of, sparse_dense
from fedopt.xp.tensorflow.group_norm import group_norm
from fedopt.xp.tensorflow.lstm import lstm
from fedopt.xp.tensorflow.small_maps import convolve_maps

__all__ = [
    "conv_relu",
    "conv_relu_pool",
    "convolve_maps",
    "dense",
    "lstm",
    "rows_of",
    "sparse_dense",
]

relu = tf.nn.relu
sigmoid = tf.sigmoid
softplus = tf.nn.softplus
log_softmax = tf.nn.log_softmax


def is_top_class(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.cast(tf.equal(tf.argmax(logits, -1, tf.int32), tf.cast(labels, tf.int32)), tf.float32)


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits) * weights)


def multi_hot(places: Tensor, width: int) -> Tensor:
    rows = tf.shape(places)[0]
    cells = tf.where(places < width, places + width * tf.range(rows)[:, None], -1)
    ones = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, rows * width)
    return tf.reshape(ones, [-1, width])


def half_sum_of_squares(tensors: Sequence[Tensor]) -> Tensor:
    return tf.add_n([tf.nn.l2_loss(tensor) for tensor in tensors])


def stem(
    images: Tensor, kernel: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, tuple[int, int]]:
    """The first feature maps, as [pixels, batch, channels], and their height and width."""
    x = tf.nn.conv2d(images, kernel, 2, "SAME")
    _, height, width, channels = x.shape
    x = tf.transpose(tf.reshape(x, [-1, height * width, channels]), [1, 0, 2])
    x = group_norm(x, gamma, beta)
    # To the pool, the batch is only more channels. ReLU commutes with it, so it comes second.
    x = tf.nn.max_pool2d(tf.reshape(x, [1, height, width, -1]), 3, 2, "SAME")
    _, height, width, _ = x.shape
    return tf.reshape(tf.nn.relu(x), [height * width, -1, channels]), (height, width)


def mean_of_maps(maps: Tensor) -> Tensor:
    return tf.reduce_mean(maps, 0)
