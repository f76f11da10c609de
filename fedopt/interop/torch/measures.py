"""Losses and metrics as sums over a batch's rows, in which padding does not count."""

import copy
from collections.abc import Callable
from typing import Any

from fedopt.backend import Tensor
from fedopt.errors import InputError
from fedopt.xp.torch import torch

functional = torch.nn.functional

Measure = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the outputs, the targets and the mask: a sum, and how many terms it has."""

IGNORED_LABEL = -100
_TINY = torch.finfo(torch.float32).tiny


def _over_rows(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For one value or more in each row, or for a mean that has been taken already."""
    rows = mask.sum()
    if values.ndim == 0:
        return values * rows, rows
    if len(values) != len(mask):
        raise ValueError(f"{len(mask)} examples got {len(values)} values.")
    values = values.float()
    return (values if values.ndim == 1 else values.flatten(1).mean(1)).dot(mask), rows


def _over_labels(values: Tensor, counts: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For one value at each label. `counts` is false at the labels that are ignored."""
    counted = counts * mask.reshape(-1, *[1] * (counts.ndim - 1))
    return values.reshape(-1).float().dot(counted.reshape(-1)), counted.sum()


def _alike(outputs: Tensor, y: Tensor) -> Tensor:
    """The targets in the outputs' shape. Left to broadcasting, (n, 1) against (n,) is n × n."""
    if y.numel() != outputs.numel():
        raise ValueError("They must have one target for each output.")
    return y.reshape(outputs.shape).to(outputs.dtype)


def _classes_last(outputs: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The outputs with their classes last, and soft labels like them or whole ones."""
    is_soft = y.shape == outputs.shape
    if axis != -1:
        outputs, y = outputs.movedim(axis, -1), y.movedim(axis, -1) if is_soft else y
    return outputs, y if is_soft else y.reshape(outputs.shape[:-1]).long()


def cross_entropy(axis: int | None, takes_logits: bool) -> Measure:
    """`axis` is that of the classes, or None if each output is a yes or no of its own."""

    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if axis is None:
            of_logits = functional.binary_cross_entropy_with_logits
            loss = of_logits if takes_logits else functional.binary_cross_entropy
            return _over_rows(loss(outputs, _alike(outputs, y), reduction="none"), mask)
        logits, y = _classes_last(outputs if takes_logits else outputs.clamp(_TINY).log(), y, axis)
        if y.shape == logits.shape:
            return _over_rows(-(torch.log_softmax(logits, -1) * y).sum(-1), mask)
        losses = functional.cross_entropy(logits.flatten(0, -2), y.flatten(), reduction="none")
        return _over_labels(losses, y != IGNORED_LABEL, mask)

    return measure


def squared_error(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return _over_rows((outputs - _alike(outputs, y)).square(), mask)


def binary_accuracy(threshold: float) -> Measure:
    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return _over_rows((outputs > threshold) == (_alike(outputs, y) > 0.5), mask)

    return measure


def categorical_accuracy(axis: int, ignored: int) -> Measure:
    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        outputs, y = _classes_last(outputs, y, axis)
        labels = y.argmax(-1) if y.shape == outputs.shape else y
        return _over_labels(outputs.argmax(-1) == labels, labels != ignored, mask)

    return measure


def as_targets(y: Tensor) -> Tensor:
    return y.float() if y.is_floating_point() else y.long()


def of_function(function: Callable[[Tensor, Tensor], Tensor]) -> Measure:
    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return _over_rows(torch.as_tensor(function(as_targets(y), outputs)), mask)

    return measure


def function_of(loss: Any) -> Callable[[Tensor, Tensor], Tensor]:
    """A loss module, as a function of the targets and the outputs."""
    if getattr(loss, "reduction", "mean") == "none":
        raise InputError("The loss must give one number for a batch. Leave its `reduction` out.")
    # It may hold the classes' weights.
    by_device: dict[Any, Any] = {}

    def of(y: Tensor, outputs: Tensor) -> Tensor:
        if outputs.device not in by_device:
            by_device[outputs.device] = copy.deepcopy(loss).to(outputs.device)
        is_elementwise = y.numel() == outputs.numel()
        return by_device[outputs.device](outputs, _alike(outputs, y) if is_elementwise else y)

    return of
