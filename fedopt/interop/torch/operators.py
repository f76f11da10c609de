"""PyTorch's layers and functions that are known to change nothing, and which of them mix rows."""

from collections.abc import Mapping
from typing import Any

from fedopt import nest
from fedopt.xp.torch import torch

# Row by row, provided that the batch stays on the first axis, which `mixes_rows` checks.
# BatchNorm is among them because `layers.py` has it leave out padded rows.
_ROW_WISE_LAYERS = """
    Identity Linear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding
    Flatten Unflatten LayerNorm GroupNorm RMSNorm Upsample Softmax LogSoftmax
    MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d
    AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU
    GELU SiLU Mish Sigmoid Tanh Softplus Hardtanh Hardswish Hardsigmoid LogSigmoid
    Dropout Dropout1d Dropout2d Dropout3d
    BatchNorm1d BatchNorm2d BatchNorm3d
"""
_OTHER_LAYERS = """
    InstanceNorm1d InstanceNorm2d InstanceNorm3d
    RNN LSTM GRU RNNCell LSTMCell GRUCell ZeroPad2d ReflectionPad2d LocalResponseNorm
"""
_ROW_WISE_FUNCTIONS = """
    add sub mul div truediv floordiv neg pow abs exp log log1p sqrt rsqrt square sin cos tanh
    sigmoid relu relu6 leaky_relu elu selu gelu silu mish softplus hardtanh hardswish hardsigmoid
    clamp clip maximum minimum masked_fill lt le gt ge eq ne and_ or_ invert float long to type_as
    contiguous detach clone view reshape expand flatten squeeze unsqueeze permute transpose t cat
    concat stack chunk sum mean amax max min size dim getitem getattr linear matmul bmm conv1d
    conv2d max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d
    layer_norm group_norm normalize softmax log_softmax dropout dropout2d zeros_like ones_like
"""
_OTHER_FUNCTIONS = "pad interpolate repeat view_as expand_as einsum var std norm cumsum flip"
_ATTRIBUTES = {"shape", "ndim", "device", "dtype", "T", "mT", "values"}

_ROW_WISE = {getattr(torch.nn, name) for name in _ROW_WISE_LAYERS.split()}
_LAYERS = _ROW_WISE | {getattr(torch.nn, name) for name in _OTHER_LAYERS.split()}


def name_of(node: Any, root: Any) -> str:
    """Of what a node of a symbolic trace calls."""
    if node.op == "call_module":
        return type(root.get_submodule(node.target)).__name__
    return node.target if isinstance(node.target, str) else node.target.__name__


def is_known(node: Any, root: Any) -> bool:
    if node.op == "call_module":
        layer = root.get_submodule(node.target)
        is_plain = getattr(layer, "max_norm", None) is None and not getattr(layer, "sparse", False)
        return type(layer) in _LAYERS and is_plain
    name = name_of(node, root)
    if name == "getattr":
        return node.args[1] in _ATTRIBUTES
    return name in f"{_ROW_WISE_FUNCTIONS} {_OTHER_FUNCTIONS}".split() and "out" not in node.kwargs


def mixes_rows(node: Any, root: Any, runs: Mapping[int, Mapping[Any, Any]]) -> bool:
    """Whether a row of this node's result may depend on other rows, or on how many there are.

    `runs` has each node's value for two batches, by their sizes.
    """
    name, (few, more) = name_of(node, root), runs.values()
    layer = root.get_submodule(node.target) if node.op == "call_module" else None
    if type(layer) not in _ROW_WISE and name not in _ROW_WISE_FUNCTIONS.split():
        return True
    if not _tensors(few[node]):
        return False
    varying = [n for n in node.all_input_nodes if _outline(few[n]) != _outline(more[n])]
    if not varying:
        return name.startswith("BatchNorm")
    if any(not _tensors(few[n]) for n in varying) and name not in ("view", "reshape", "expand"):
        return True
    for rows, values in runs.items():
        for one, other in zip(_tensors(values[node]), _tensors(few[node]), strict=True):
            if one.shape != (rows, *other.shape[1:]):
                return True
    if name == "getitem" and torch.is_tensor(few[node.args[0]]):
        first = node.args[1][0] if isinstance(node.args[1], tuple) else node.args[1]
        return first is not Ellipsis and first != slice(None)
    if name in ("softmax", "log_softmax", "normalize", "Softmax", "LogSoftmax"):
        given = node.kwargs.get("dim", node.args[1] if len(node.args) > 1 else None)
        axis = given if layer is None else layer.dim
        return not isinstance(axis, int) or axis % few[node].ndim == 0
    return False


def _tensors(value: Any) -> list[Any]:
    return (
        [] if isinstance(value, torch.Size) else list(filter(torch.is_tensor, nest.leaves(value)))
    )


def _outline(value: Any) -> Any:
    return [tensor.shape for tensor in _tensors(value)] or value
