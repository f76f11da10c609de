"""How dropout, BatchNorm and recurrent layers run in a client's copy of a module."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from fedopt.backend import Tensor
from fedopt.interop.torch import building
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.control import real_rows
from fedopt.xp.torch.random import dropout_factors, fold_in

nn = torch.nn

BatchNorm = nn.modules.batchnorm._BatchNorm
# Each with the number of axes, at the end, along which it drops all or nothing.
_DROPOUTS = {
    nn.functional.dropout: 0,
    nn.functional.dropout1d: 1,
    nn.functional.dropout2d: 2,
    nn.functional.dropout3d: 3,
}


class KeyedDropout(torch.overrides.TorchFunctionMode):
    """For a pure module: its dropout follows from the key, in a way that stacks and replays."""

    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self._key, self._numbers = key, itertools.count()

    def __torch_function__(self, call: Any, types: Any, args: tuple = (), kw: Any = None) -> Any:
        if call not in _DROPOUTS:
            return call(*args, **(kw or {}))
        return self._dropped(call, *args, **(kw or {}))

    def _dropped(
        self, call: Any, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        whole = _DROPOUTS[call]
        if not (training and 0 < p <= 1) or (whole and x.ndim != whole + 2):
            return call(x, p, training, inplace)
        key = fold_in(self._key, next(self._numbers))
        if whole:
            factors = dropout_factors((*x.shape[:2], *[1] * whole), p, key)
        elif x.ndim == 4:  # With the channels last, as they lie in memory on a CPU.
            factors = dropout_factors(x.movedim(1, 3).shape, p, key).movedim(3, 1)
        else:
            factors = dropout_factors(x.shape, p, key)
        return x.mul_(factors.to(x.dtype)) if inplace else x * factors.to(x.dtype)


def adapt(module: Any) -> None:
    """Changes a copy of the user's module, never the module itself."""
    for layer in module.modules():
        if isinstance(layer, BatchNorm):
            layer.forward = functools.partial(_batch_norm, layer, layer.forward)
        elif isinstance(layer, nn.RNNBase):
            layer.forward = functools.partial(_recurrent, layer, layer.forward)


def _batch_norm(
    layer: Any, forward: Callable[..., Tensor], x: Tensor, *more: Any, **kw: Any
) -> Tensor:
    if (layer.training or not layer.track_running_stats) and (mask := real_rows.get()) is not None:
        return _batch_norm_of_real_rows(layer, x, mask)
    if not (layer.training and layer.track_running_stats and x.numel() == layer.num_features):
        return forward(x, *more, **kw)
    # A last batch of one row has no variance, so it gets the running statistics.
    layer.training = False
    try:
        return forward(x, *more, **kw)
    finally:
        layer.training = True


def _batch_norm_of_real_rows(layer: Any, inputs: Tensor, mask: Tensor) -> Tensor:
    """In a stack, where a short batch is padded."""
    x, axes = inputs.float(), [0, *range(2, inputs.ndim)]

    def by_channel(values: Tensor) -> Tensor:
        return values.reshape(-1, *[1] * (x.ndim - 2))

    count = mask.sum() * x[0, 0].numel()
    shares = (mask / count).reshape(-1, *[1] * (x.ndim - 1))
    mean = (x * shares).sum(axes)
    variance = ((x - by_channel(mean)).square() * shares).sum(axes)
    if layer.track_running_stats:
        moves = count > 1
        layer.num_batches_tracked = layer.num_batches_tracked + moves
        speed = layer.momentum
        speed = moves * (1 / layer.num_batches_tracked.clamp(min=1) if speed is None else speed)
        unbiased = variance.detach() * (count / (count - 1).clamp(min=1))
        layer.running_mean = layer.running_mean + speed * (mean.detach() - layer.running_mean)
        layer.running_var = layer.running_var + speed * (unbiased - layer.running_var)
        mean = torch.where(moves, mean, layer.running_mean)
        variance = torch.where(moves, variance, layer.running_var)
    scale = torch.rsqrt(variance + layer.eps)
    scale = scale if layer.weight is None else scale * layer.weight
    outputs = (x - by_channel(mean)) * by_channel(scale)
    return (outputs if layer.bias is None else outputs + by_channel(layer.bias)).to(inputs.dtype)


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _recurrent(layer: Any, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if torch.is_autocast_enabled(device().type):
        # cuDNN would take float16 for bfloat16, and small gradients would underflow.
        inputs, options = building.on_tensors(_in_float32, (inputs, options))
        with torch.autocast(device().type, enabled=False):
            return _recurrent(layer, forward, *inputs, **options)
    if layer.training or not torch.is_grad_enabled() or device().type == "cpu":
        return forward(*inputs, **options)
    # cuDNN differentiates only in training mode, which differs in nothing but dropout.
    rate, layer.dropout, layer.training = layer.dropout, 0.0, True
    try:
        return forward(*inputs, **options)
    finally:
        layer.dropout, layer.training = rate, False
