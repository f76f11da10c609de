"""Dense layers and embeddings."""

from fedopt.backend import Tensor
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.tensorflow import tf

_TALL_KERNEL_ROWS = 2048


def dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    if kernel.shape[0] < _TALL_KERNEL_ROWS or for_accelerator.get():
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)
    # The same product, in the form whose gradient for x reads a tall kernel in its own order.
    fixed_x, fixed_kernel = tf.stop_gradient(x), tf.stop_gradient(kernel)

    @tf.custom_gradient
    def through_x(_: Tensor, product: Tensor) -> tuple:
        return product, lambda up: (tf.transpose(tf.matmul(fixed_kernel, up, False, True)), up)

    return tf.nn.bias_add(through_x(x, tf.matmul(fixed_x, kernel)), bias)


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
