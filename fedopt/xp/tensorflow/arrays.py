from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.arrays import DType, Shape, float32
from fedopt.xp.tensorflow import tf


def _alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """In a graph, a number that comes first would not take the tensor's type by itself."""
    if isinstance(a, int | float) and tf.is_tensor(b):
        return tf.constant(a, b.dtype), b
    return a, b


def _of_two(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: op(*_alike(a, b))


astype = tf.cast
zeros = tf.zeros
ones = tf.ones
zeros_like = tf.zeros_like
ones_like = tf.ones_like
one_hot = tf.one_hot
is_tensor = tf.is_tensor
abs = tf.abs
sign = tf.sign
square = tf.square
sqrt = tf.sqrt
rsqrt = tf.math.rsqrt
exp = tf.exp
cos = tf.cos
expm1 = tf.math.expm1
log = tf.math.log
tanh = tf.tanh
normal_quantile = tf.math.ndtri
floor = tf.floor
round = tf.round
isfinite = tf.math.is_finite
stop_gradient = tf.stop_gradient
add = _of_two(tf.add)
subtract = _of_two(tf.subtract)
divide_no_nan = _of_two(tf.math.divide_no_nan)
maximum = _of_two(tf.maximum)
minimum = _of_two(tf.minimum)
equal = _of_two(tf.equal)
not_equal = _of_two(tf.not_equal)
sum = tf.reduce_sum
mean = tf.reduce_mean
std = tf.math.reduce_std
min = tf.reduce_min
max = tf.reduce_max
all = tf.reduce_all
any = tf.reduce_any
cumulative_sum = tf.cumsum
reshape = tf.reshape
squeeze = tf.squeeze
tensordot = tf.tensordot


def asarray(value: Any, dtype: DType = None) -> Tensor:
    if dtype is None:
        return tf.convert_to_tensor(value)
    # `tf.cast` alone would round a number to float32 first.
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)


def to_numpy(x: Tensor) -> np.ndarray:
    return np.asarray(x)


def full(shape: Shape, value: float, dtype: DType = float32) -> Tensor:
    return tf.fill(shape, tf.constant(value, dtype))


def arange(stop: Tensor) -> Tensor:
    return tf.range(stop)


def is_floating(x: Tensor) -> bool:
    return tf.as_dtype(x.dtype).is_floating


def itemsize(x: Tensor) -> int:
    return tf.as_dtype(x.dtype).size


def rows(x: Tensor) -> Tensor:
    return tf.shape(x)[0]


def shape(x: Tensor) -> Tensor:
    return tf.shape(x)


def has_shape(x: Tensor, shape: Shape) -> bool:
    return x.shape.is_compatible_with(shape)


def descend(x: Tensor, grad: Tensor, rate: Tensor) -> Tensor:
    return x - scaled(grad, rate)


def scaled(grad: Tensor, rate: Tensor) -> Tensor:
    # A dense layer's gradient is xᵀ · dy, and dy is only as large as the batch. So scale dy and
    # repeat the matmul; TensorFlow drops the first one, which nothing reads.
    if not (
        tf.is_symbolic_tensor(grad)
        and grad.op.type == "MatMul"
        and grad.op.get_attr("transpose_a")
        and grad.graph is tf.compat.v1.get_default_graph()
        and not grad.consumers()
    ):
        return rate * grad
    x, dy = grad.op.inputs
    product = tf.matmul(x, dy * rate, True, grad.op.get_attr("transpose_b"))
    product.set_shape(grad.shape)
    return product


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return tf.where(condition, *_alike(a, b))


def clip(x: Tensor, min: Tensor, max: Tensor) -> Tensor:
    return tf.clip_by_value(x, min, max)


def argmax(x: Tensor, axis: int = -1) -> Tensor:
    return tf.argmax(x, axis, tf.int32)


def argsort(x: Tensor, axis: int = -1) -> Tensor:
    return tf.argsort(x, axis, stable=True)


def top_k(x: Tensor, k: Tensor, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return tuple(tf.math.top_k(x, k, sorted))


def permute_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    return tf.transpose(x, axes)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tf.concat(parts, axis)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tf.stack(parts, axis)


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    return tf.unstack(x, axis=axis)


def split(x: Tensor, lengths: Sequence[int], axis: int = 0) -> list[Tensor]:
    return tf.split(x, lengths, axis)


def tile(x: Tensor, repetitions: Sequence[int]) -> Tensor:
    return tf.tile(x, repetitions)


def take(x: Tensor, indices: Tensor) -> Tensor:
    return tf.gather(x, indices)


def take_along_axis(x: Tensor, indices: Tensor) -> Tensor:
    return tf.gather(x, indices, batch_dims=1)


def scatter(values: Tensor, indices: Tensor, length: int) -> Tensor:
    return tf.scatter_nd(indices[:, None], values, [length])


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    return tf.matmul(a, b, transpose_b=transpose_b)


def diagonal(matrix: Tensor) -> Tensor:
    return tf.linalg.diag_part(matrix)


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    return tf.linalg.eigh(matrix)
