"""Dense layers and embeddings."""

from fedopt.backend import Tensor
from fedopt.xp.tensorflow import tf


def dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """`tf.gather`, with a gradient that is summed straight into a dense tensor."""

    @tf.custom_gradient
    def gather(table: Tensor) -> tuple:
        size = table.shape[0] or tf.shape(table)[0]
        return tf.gather(table, indices), lambda up: tf.math.unsorted_segment_sum(up, indices, size)

    return gather(table)


def sparse_dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Only the kernel's rows that meet a non-zero are read."""
    return tf.nn.bias_add(tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(x), kernel), bias)
