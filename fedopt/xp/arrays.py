"""Array functions, under the names of the array API standard where it has them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.dispatch import dispatched

DType: TypeAlias = Any
"""One of the names below, or a tensor's own `dtype`."""
Shape: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None

float32, float64, int32, int64 = "float32", "float64", "int32", "int64"


# Making and converting


@dispatched
def asarray(value: Any, dtype: DType = None) -> Tensor:
    """A number, array or tensor as a tensor. Without a type, a Python float becomes float32."""


@dispatched
def to_numpy(x: Tensor) -> np.ndarray:
    """A tensor's values on the host. It cannot be used inside a round."""


@dispatched
def astype(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another type."""


@dispatched
def zeros(shape: Shape, dtype: DType = float32) -> Tensor:
    """A tensor of zeros."""


@dispatched
def ones(shape: Shape, dtype: DType = float32) -> Tensor:
    """A tensor of ones."""


@dispatched
def full(shape: Shape, value: float, dtype: DType = float32) -> Tensor:
    """A tensor that holds one number everywhere."""


@dispatched
def zeros_like(x: Tensor) -> Tensor:
    """Zeros of the shape and type of `x`."""


@dispatched
def ones_like(x: Tensor) -> Tensor:
    """Ones of the shape and type of `x`."""


@dispatched
def arange(stop: Tensor) -> Tensor:
    """0, 1, ..., stop − 1, as int32."""


@dispatched
def one_hot(indices: Tensor, depth: int) -> Tensor:
    """float32 rows of `depth` numbers, with 1 at the index and 0 elsewhere."""


# Asking


@dispatched
def is_tensor(value: Any) -> bool:
    """Whether this is one of the framework's tensors."""


@dispatched
def is_floating(x: Tensor) -> bool:
    """Whether `x` holds floating-point numbers."""


@dispatched
def itemsize(x: Tensor) -> int:
    """The bytes of one of its numbers."""


@dispatched
def rows(x: Tensor) -> Tensor:
    """The length of the first axis. A traced graph knows it only as it runs, so `len` fails."""


@dispatched
def shape(x: Tensor) -> Tensor:
    """The whole shape, with the lengths that are known only as a graph runs."""


@dispatched
def has_shape(x: Tensor, shape: Shape) -> bool:
    """Whether `x` can have this shape."""


# Elementwise


@dispatched
def abs(x: Tensor) -> Tensor:
    """The magnitude."""


@dispatched
def sign(x: Tensor) -> Tensor:
    """−1, 0 or 1."""


@dispatched
def square(x: Tensor) -> Tensor:
    """x²."""


@dispatched
def sqrt(x: Tensor) -> Tensor:
    """√x."""


@dispatched
def rsqrt(x: Tensor) -> Tensor:
    """1 / √x."""


@dispatched
def exp(x: Tensor) -> Tensor:
    """eˣ."""


@dispatched
def cos(x: Tensor) -> Tensor:
    """The cosine of an angle in radians."""


@dispatched
def expm1(x: Tensor) -> Tensor:
    """eˣ − 1, which keeps its digits near 0."""


@dispatched
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""


@dispatched
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""


@dispatched
def normal_quantile(x: Tensor) -> Tensor:
    """Φ⁻¹, the inverse of the standard normal distribution function."""


@dispatched
def floor(x: Tensor) -> Tensor:
    """Rounds down."""


@dispatched
def round(x: Tensor) -> Tensor:
    """Rounds to the nearest whole number, and a half to the even one."""


@dispatched
def isfinite(x: Tensor) -> Tensor:
    """False at NaN and the infinities."""


@dispatched
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, as a constant for differentiation."""


@dispatched
def add(a: Tensor, b: Tensor) -> Tensor:
    """a + b."""


@dispatched
def subtract(a: Tensor, b: Tensor) -> Tensor:
    """a − b."""


@dispatched
def descend(x: Tensor, grad: Tensor, rate: Tensor) -> Tensor:
    """x − rate · grad, in the fewest passes over memory."""


@dispatched
def scaled(grad: Tensor, rate: Tensor) -> Tensor:
    """rate · grad, if possible without a pass over a gradient's memory."""


@dispatched
def divide_no_nan(a: Tensor, b: Tensor) -> Tensor:
    """a / b, but 0 where b is 0."""


@dispatched
def maximum(a: Tensor, b: Tensor) -> Tensor:
    """The larger of the two. Either may be a number."""


@dispatched
def minimum(a: Tensor, b: Tensor) -> Tensor:
    """The smaller of the two. Either may be a number."""


@dispatched
def clip(x: Tensor, min: Tensor, max: Tensor) -> Tensor:
    """`x`, kept within the bounds."""


@dispatched
def equal(a: Tensor, b: Tensor) -> Tensor:
    """a == b."""


@dispatched
def not_equal(a: Tensor, b: Tensor) -> Tensor:
    """a != b."""


@dispatched
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where the condition holds, else `b`. Both are computed."""


# Reducing and ordering


@dispatched
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over an axis, or over all."""


@dispatched
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over an axis, or over all."""


@dispatched
def std(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The standard deviation, with the count as the divisor."""


@dispatched
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least value."""


@dispatched
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest value."""


@dispatched
def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether all are true."""


@dispatched
def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any is true."""


@dispatched
def cumulative_sum(x: Tensor, axis: int = 0) -> Tensor:
    """The running sum along an axis."""


@dispatched
def argmax(x: Tensor, axis: int = -1) -> Tensor:
    """The first place of the greatest value, as int32."""


@dispatched
def argsort(x: Tensor, axis: int = -1) -> Tensor:
    """The places in rising order of their values, as int32. Equal values keep their order."""


@dispatched
def top_k(x: Tensor, k: Tensor, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest values of the last axis, and their places. In a tie the earlier wins."""


# Rearranging


@dispatched
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """The same values in another shape, of which one length may be −1."""


@dispatched
def permute_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in this order."""


@dispatched
def squeeze(x: Tensor, axis: int) -> Tensor:
    """`x` without an axis of length 1."""


@dispatched
def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The parts, joined along an axis."""


@dispatched
def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The parts, side by side along a new axis."""


@dispatched
def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    """Undoes `stack`."""


@dispatched
def split(x: Tensor, lengths: Sequence[int], axis: int = 0) -> list[Tensor]:
    """Pieces of these lengths."""


@dispatched
def tile(x: Tensor, repetitions: Sequence[int]) -> Tensor:
    """`x`, repeated along each axis."""


@dispatched
def take(x: Tensor, indices: Tensor) -> Tensor:
    """The rows of `x` at these indices, which may have any shape."""


@dispatched
def take_along_axis(x: Tensor, indices: Tensor) -> Tensor:
    """From each row of a matrix, the columns that the same row of `indices` names."""


@dispatched
def scatter(values: Tensor, indices: Tensor, length: int) -> Tensor:
    """A vector of zeros, with these values at these distinct places."""


# Linear algebra


@dispatched
def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """The product of two matrices."""


@dispatched
def tensordot(a: Tensor, b: Tensor, axes: Sequence[Sequence[int]]) -> Tensor:
    """The sum of products over the axes `axes[0]` of `a` and `axes[1]` of `b`."""


@dispatched
def diagonal(matrix: Tensor) -> Tensor:
    """The diagonal, as a vector."""


@dispatched
def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's eigenvalues in rising order, and its eigenvectors as columns."""
