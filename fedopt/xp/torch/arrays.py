import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedopt.backend import Tensor, needs_xp
from fedopt.xp.arrays import Axes, DType, Shape, float32
from fedopt.xp.torch import device, torch

zeros_like = torch.zeros_like
ones_like = torch.ones_like
is_tensor = torch.is_tensor
abs = torch.abs
sign = torch.sign
square = torch.square
sqrt = torch.sqrt
rsqrt = torch.rsqrt
exp = torch.exp
cos = torch.cos
expm1 = torch.expm1
log = torch.log
tanh = torch.tanh
normal_quantile = torch.special.ndtri
floor = torch.floor
round = torch.round
isfinite = torch.isfinite
stop_gradient = torch.Tensor.detach
add = torch.add
subtract = torch.subtract

_NUMBERS = {bool: torch.bool, int: torch.int32, float: torch.float32}


def _dtype(dtype: DType) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, str(dtype))


def _alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both as tensors. A number takes the other's type."""
    if not isinstance(b, torch.Tensor):
        return asarray(a), asarray(b, asarray(a).dtype)
    return (a if isinstance(a, torch.Tensor) else asarray(a, b.dtype)), b


def asarray(value: Any, dtype: DType = None) -> Tensor:
    if isinstance(value, torch.Tensor):
        return value if dtype is None else astype(value, dtype)
    if type(value) in _NUMBERS:
        # Unlike a copy from the host, filling a tensor never waits for the device.
        return full((), value, dtype or _NUMBERS[type(value)])
    if type(value).__module__.startswith("tensorflow"):
        raise needs_xp("A plug-in")
    if isinstance(value, np.ndarray | np.generic):
        # PyTorch shares only memory that it may write, and only in rising order.
        is_shared = value.flags.writeable and builtins.min(value.strides, default=0) >= 0
        value = from_numpy(value if is_shared else np.array(value))
    else:
        value = torch.as_tensor(value, dtype=_dtype(dtype))
    return value.to(device(), _dtype(dtype), non_blocking=True)


def from_numpy(array: Any) -> Tensor:
    """PyTorch knows nothing of the bfloat16 that ml_dtypes gives NumPy."""
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(x: Tensor) -> np.ndarray:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    if x.dtype == torch.bfloat16:
        import ml_dtypes

        return x.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return x.numpy(force=True)


def astype(x: Tensor, dtype: DType) -> Tensor:
    if not isinstance(x, torch.Tensor):
        return asarray(x, dtype)
    dtype = _dtype(dtype)
    return x if x.dtype == dtype else x.to(dtype)


def zeros(shape: Shape, dtype: DType = float32) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: DType = float32) -> Tensor:
    return full(shape, 1, dtype)


def full(shape: Shape, value: float, dtype: DType = float32) -> Tensor:
    sides = (shape,) if isinstance(shape, int) else tuple(shape)
    return torch.full(sides, value, dtype=_dtype(dtype), device=device())


def arange(stop: Tensor) -> Tensor:
    return torch.arange(stop, dtype=torch.int32, device=device())


def one_hot(indices: Tensor, depth: int) -> Tensor:
    return (indices[..., None] == arange(depth)).float()


def is_floating(x: Tensor) -> bool:
    return x.is_floating_point()


def itemsize(x: Tensor) -> int:
    return x.element_size()


def rows(x: Tensor) -> Tensor:
    return x.shape[0]


def shape(x: Tensor) -> Tensor:
    return x.shape


def has_shape(x: Tensor, shape: Shape) -> bool:
    return x.shape == tuple(shape)


def descend(x: Tensor, grad: Tensor, rate: Tensor) -> Tensor:
    return torch.addcmul(x, grad, rate, value=-1)


def scaled(grad: Tensor, rate: Tensor) -> Tensor:
    return rate * grad


def divide_no_nan(a: Tensor, b: Tensor) -> Tensor:
    a, b = _alike(a, b)
    is_zero = b == 0
    return torch.where(is_zero, 0, a / torch.where(is_zero, 1, b))


def maximum(a: Tensor, b: Tensor) -> Tensor:
    if type(a) in _NUMBERS and type(b) in _NUMBERS:
        return builtins.max(a, b)
    return torch.maximum(*_alike(a, b))


def minimum(a: Tensor, b: Tensor) -> Tensor:
    if type(a) in _NUMBERS and type(b) in _NUMBERS:
        return builtins.min(a, b)
    return torch.minimum(*_alike(a, b))


def clip(x: Tensor, min: Tensor, max: Tensor) -> Tensor:
    return minimum(maximum(x, min), max)


def equal(a: Tensor, b: Tensor) -> Tensor:
    return a == b


def not_equal(a: Tensor, b: Tensor) -> Tensor:
    return a != b


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(asarray(condition), a, b)


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.sum(x, axis, keepdims, dtype=x.dtype)


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.mean(x, axis, keepdims)


def std(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.std(x, axis, correction=0, keepdim=keepdims)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.amin(x, () if axis is None else axis, keepdims)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.amax(x, () if axis is None else axis, keepdims)


def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.all(x, axis, keepdims)


def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return torch.any(x, axis, keepdims)


def cumulative_sum(x: Tensor, axis: int = 0) -> Tensor:
    return torch.cumsum(x, axis, dtype=x.dtype)


def argmax(x: Tensor, axis: int = -1) -> Tensor:
    return torch.argmax(x, axis).int()


def argsort(x: Tensor, axis: int = -1) -> Tensor:
    return torch.argsort(x, dim=axis, stable=True).int()


def top_k(x: Tensor, k: Tensor, sorted: bool = True) -> tuple[Tensor, Tensor]:
    # `torch.topk` breaks ties as it likes.
    values, places = torch.sort(x, descending=True, stable=True)
    return values[..., :k], places[..., :k].int()


def reshape(x: Tensor, shape: Shape) -> Tensor:
    return x.reshape(tuple(shape))


def permute_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.permute(tuple(axes))


def squeeze(x: Tensor, axis: int) -> Tensor:
    return x.squeeze(axis)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return torch.cat(list(parts), axis)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return torch.stack([asarray(part) for part in parts], axis)


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    return list(x.unbind(axis))


def split(x: Tensor, lengths: Sequence[int], axis: int = 0) -> list[Tensor]:
    return list(x.split(list(lengths), axis))


def tile(x: Tensor, repetitions: Sequence[int]) -> Tensor:
    return x.tile(tuple(repetitions))


def take(x: Tensor, indices: Tensor) -> Tensor:
    # Plain indexing would read a lone index on the host.
    return x.index_select(0, indices.reshape(-1)).reshape((*indices.shape, *x.shape[1:]))


def take_along_axis(x: Tensor, indices: Tensor) -> Tensor:
    return torch.gather(x, 1, indices.long())


def scatter(values: Tensor, indices: Tensor, length: int) -> Tensor:
    return values.new_zeros(length).scatter(0, indices.long(), values)


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    return a @ (b.mT if transpose_b else b)


def tensordot(a: Tensor, b: Tensor, axes: Sequence[Sequence[int]]) -> Tensor:
    return torch.tensordot(a, b, axes)


def diagonal(matrix: Tensor) -> Tensor:
    return torch.diagonal(matrix)


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    return torch.linalg.eigh(matrix)
