"""A PyTorch loss and metrics as a `Score`, whose sums add up over batches and clients."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from fedopt.backend import Tensor
from fedopt.errors import InputError, did_you_mean
from fedopt.interop.metric_names import check_metric_names
from fedopt.models.base import Score
from fedopt.xp.torch import torch

functional = torch.nn.functional

Measure = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the outputs, the targets and the mask: a sum, and how many terms it has."""

_IGNORED_LABEL = -100


def _over_rows(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For one value or more in each row, or for a mean that has been taken already."""
    rows = mask.sum()
    if values.ndim == 0:
        return values * rows, rows
    if len(values) != len(mask):
        raise ValueError(f"{len(mask)} examples got {len(values)} values.")
    values = values.float()
    return (values if values.ndim == 1 else values.flatten(1).mean(1)).dot(mask), rows


def _over_labels(values: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For one value at each label. As in PyTorch, the label −100 does not count."""
    counted = (labels != _IGNORED_LABEL) * mask.reshape(-1, *[1] * (labels.ndim - 1))
    return values.reshape(-1).float().dot(counted.reshape(-1)), counted.sum()


def _alike(outputs: Tensor, y: Tensor) -> Tensor:
    """The targets in the outputs' shape. Left to broadcasting, (n, 1) against (n,) is n × n."""
    if y.numel() != outputs.numel():
        raise ValueError("They must have one target for each output.")
    return y.reshape(outputs.shape).to(outputs.dtype)


def _is_binary(outputs: Tensor) -> bool:
    return outputs.ndim == 1 or outputs.shape[-1] == 1


def _labels(outputs: Tensor, y: Tensor) -> Tensor:
    if y.numel() != outputs.shape[:-1].numel():
        raise ValueError("The classes must be on the last axis, with one label for each row of it.")
    return y.reshape(outputs.shape[:-1]).long()


def _cross_entropy(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if _is_binary(outputs):
        losses = functional.binary_cross_entropy_with_logits(
            outputs, _alike(outputs, y), reduction="none"
        )
        return _over_rows(losses, mask)
    if y.shape == outputs.shape:
        return _over_rows(-(torch.log_softmax(outputs, -1) * y).sum(-1), mask)
    labels = _labels(outputs, y)
    losses = functional.cross_entropy(outputs.flatten(0, -2), labels.flatten(), reduction="none")
    return _over_labels(losses, labels, mask)


def _squared_error(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return _over_rows((outputs - _alike(outputs, y)).square(), mask)


def _accuracy(threshold: float) -> Measure:
    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if _is_binary(outputs):
            return _over_rows((outputs > threshold) == (_alike(outputs, y) > 0.5), mask)
        labels = y.argmax(-1) if y.shape == outputs.shape else _labels(outputs, y)
        return _over_labels(outputs.argmax(-1) == labels, labels, mask)

    return measure


def _of_function(function: Callable[[Tensor, Tensor], Tensor]) -> Measure:
    def measure(outputs: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        targets = y.float() if y.is_floating_point() else y.long()
        return _over_rows(function(targets, outputs), mask)

    return measure


def _of_module(loss: Any) -> Measure:
    if getattr(loss, "reduction", "mean") == "none":
        raise InputError("The loss must give one number for a batch. Leave its `reduction` out.")
    # It may hold the classes' weights.
    by_device: dict[Any, Any] = {}

    def of(y: Tensor, outputs: Tensor) -> Tensor:
        if outputs.device not in by_device:
            by_device[outputs.device] = copy.deepcopy(loss).to(outputs.device)
        is_elementwise = y.numel() == outputs.numel()
        return by_device[outputs.device](outputs, _alike(outputs, y) if is_elementwise else y)

    return _of_function(of)


def _measure(kind: str, given: Any, by_name: dict[str, Measure]) -> Measure:
    if isinstance(given, type):
        given = given()
    if isinstance(given, torch.nn.Module):
        return _of_module(given)
    if callable(given):
        return _of_function(given)
    if not isinstance(given, str) or given not in by_name:
        raise InputError(
            f"TorchModel has no {kind} {given!r}.{did_you_mean(str(given), by_name)} Give "
            f"{' or '.join(map(repr, by_name))}, or a function of (y, outputs)."
        )
    return by_name[given]


def _name_of(metric: Any) -> str:
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "")
    if not name.isidentifier():
        raise InputError(f"The metric {metric!r} has no name. Write it with `def`.")
    return name


def _is_of_torch(loss: Any) -> bool:
    return (loss if isinstance(loss, type) else type(loss)).__module__ == "torch.nn.modules.loss"


class TorchScores:
    def __init__(self, loss: Any, metrics: Sequence[Any]) -> None:
        self._loss = _measure(
            "loss", loss, {"cross_entropy": _cross_entropy, "mse": _squared_error}
        )
        self.takes_logits = not (loss is torch.nn.BCELoss or isinstance(loss, torch.nn.BCELoss))
        known = {"accuracy": _accuracy(0.0 if self.takes_logits else 0.5)}
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        check_metric_names([_name_of(metric) for metric in listed])
        self._metrics = {_name_of(metric): _measure("metric", metric, known) for metric in listed}
        given = (loss, *listed)
        # Any other may take a mean over the batch, in which padded rows would count.
        self.is_row_wise = all(isinstance(each, str) for each in given)
        is_known = all(isinstance(each, str) or _is_of_torch(each) for each in given)
        self.impurity = None if is_known else "the loss or a metric is your own code"

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        total, count = self._loss(outputs, y, mask)
        fixed = outputs.detach()
        sums = {name: measure(fixed, y, mask) for name, measure in self._metrics.items()}
        return Score(total / count.clamp(min=1), sums)
