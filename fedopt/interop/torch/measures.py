"""Losses and metrics as sums over a batch's rows, in which padding does not count."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fedopt.backend import Tensor
from fedopt.errors import InputError
from fedopt.xp.torch import nn, torch
from fedopt.xp.torch.control import is_stacked

functional = torch.nn.functional


class Labels(NamedTuple):
    values: Tensor
    is_used: Tensor
    counted: Tensor
    """Flat, and 0.0 where a label is ignored or in a padded row."""
    number: Tensor


class Targets:
    """A batch's, with what its loss and metrics would each work out."""

    def __init__(self, y: Tensor, mask: Tensor) -> None:
        self.y, self.mask = y, mask
        self._labels: dict[Hashable, Labels] = {}

    def labels(self, outputs: Tensor, axis: int, ignored: int) -> Labels:
        """One for each vector of outputs along the axis."""
        if (axis, ignored) not in self._labels:
            y, shape = self.y, outputs.movedim(axis, -1).shape[:-1]
            values = y.argmax(axis) if y.shape == outputs.shape else y.reshape(shape).long()
            is_used = values != ignored
            counted = (is_used * self.mask.reshape(-1, *[1] * (values.ndim - 1))).reshape(-1)
            self._labels[axis, ignored] = Labels(values, is_used, counted, counted.sum())
        return self._labels[axis, ignored]


Measure = Callable[[Tensor, Targets], tuple[Tensor, Tensor]]
"""From the outputs and the targets: a sum, and how many terms it has."""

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


def _alike(outputs: Tensor, y: Tensor) -> Tensor:
    """The targets in the outputs' shape. Left to broadcasting, (n, 1) against (n,) is n × n."""
    if y.numel() != outputs.numel():
        raise ValueError("They must have one target for each output.")
    return y.reshape(outputs.shape).to(outputs.dtype)


def cross_entropy(axis: int | None, takes_logits: bool) -> Measure:
    """`axis` is that of the classes, or None if each output is a yes or no of its own."""

    def measure(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        y, mask = targets.y, targets.mask
        if axis is None:
            of_logits = functional.binary_cross_entropy_with_logits
            loss = of_logits if takes_logits else functional.binary_cross_entropy
            return _over_rows(loss(outputs, _alike(outputs, y), reduction="none"), mask)
        logits = outputs if takes_logits else outputs.clamp(_TINY).log()
        if y.shape == logits.shape:
            return _over_rows(-(torch.log_softmax(logits, axis) * y).sum(axis), mask)
        labels = targets.labels(outputs, axis, IGNORED_LABEL)
        logits, classes = logits.movedim(axis, -1).flatten(0, -2), labels.values.flatten()
        if is_stacked.get():  # There an ignored label must be a class too.
            classes = classes * labels.is_used.flatten()
        return nn.cross_entropy(logits.float(), classes, labels.counted), labels.number

    return measure


def squared_error(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    return _over_rows((outputs - _alike(outputs, targets.y)).square(), targets.mask)


def binary_accuracy(threshold: float) -> Measure:
    def measure(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        return _over_rows((outputs > threshold) == (_alike(outputs, targets.y) > 0.5), targets.mask)

    return measure


def categorical_accuracy(axis: int, ignored: int) -> Measure:
    def measure(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        labels = targets.labels(outputs, axis, ignored)
        hits = outputs.argmax(axis) == labels.values
        return hits.reshape(-1).float().dot(labels.counted), labels.number

    return measure


def as_targets(y: Tensor) -> Tensor:
    return y.float() if y.is_floating_point() else y.long()


def of_function(function: Callable[[Tensor, Tensor], Tensor]) -> Measure:
    def measure(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        return _over_rows(torch.as_tensor(function(as_targets(targets.y), outputs)), targets.mask)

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
