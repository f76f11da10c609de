"""A PyTorch loss and metrics as a `Score`, whose sums add up over batches and clients.

What the outputs mean comes from the user, the loss, or the module's last operator. Where a metric
needs to know and none of these says, the model is refused.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.errors import InputError, did_you_mean
from fedopt.interop.checks import (
    are_distributions,
    check_metric_names,
    have_several_labels,
    unclear_accuracy,
)
from fedopt.interop.torch import measures
from fedopt.interop.torch.measures import Measure, Targets
from fedopt.models.base import Outputs, Score, SplitMetric
from fedopt.models.probabilities import undeclared
from fedopt.xp.torch import torch

nn = torch.nn

_LOSSES = ("cross_entropy", "mse")
_METRICS = ("accuracy", "binary_accuracy", "categorical_accuracy")
_OF_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss)
_CLASSES = {
    "cross_entropy": nn.CrossEntropyLoss,
    "nll_loss": nn.NLLLoss,
    "binary_cross_entropy": nn.BCELoss,
    "binary_cross_entropy_with_logits": nn.BCEWithLogitsLoss,
    "mse_loss": nn.MSELoss,
    "l1_loss": nn.L1Loss,
}
_OF_LOGITS = (*_OF_CLASSES, nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss)


class _Functional(nn.Module):  # type: ignore[name-defined]
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.function(outputs, targets)


def _as_module(given: Any) -> Any:
    """A loss of `torch.nn.functional` takes the outputs first, as its class does."""
    function = getattr(given, "func", given)
    name = getattr(function, "__name__", "")
    if getattr(nn.functional, name, None) is not function:
        return given
    if name in _CLASSES and not getattr(given, "args", ()):
        return _CLASSES[name](**getattr(given, "keywords", {}))
    return _Functional(given)


def _checked(kind: str, given: Any, names: Sequence[str]) -> Any:
    if not callable(given) and given not in names:
        raise InputError(
            f"TorchModel has no {kind} {given!r}.{did_you_mean(str(given), names)} Give "
            f"{' or '.join(map(repr, names))}, or a function of (y, outputs)."
        )
    given = given() if isinstance(given, type) else _as_module(given)
    if isinstance(given, nn.Module):
        measures.function_of(given)
    return given


def _function(given: Any) -> Callable[[Tensor, Tensor], Any]:
    return measures.function_of(given) if isinstance(given, nn.Module) else given


def _name_of(metric: Any) -> str:
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "")
    if not name.isidentifier():
        raise InputError(f"The metric {metric!r} has no name. Write it with `def`.")
    return name


def _is_ours_or_torchs(given: Any) -> bool:
    return isinstance(given, str) or type(given).__module__ == "torch.nn.modules.loss"


@dataclass(frozen=True)
class Sample:
    """What a module made of a few rows."""

    outputs: Tensor
    y: Tensor
    more_y: np.ndarray
    """The targets of more rows than those."""
    last_operator: str | None
    """The sigmoid or softmax, if the module ends in one."""


class Criteria:
    """The loss and metrics as the user gave them."""

    def __init__(self, loss: Any, metrics: Sequence[Any]) -> None:
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        self.loss = _checked("loss", loss, _LOSSES)
        check_metric_names([_name_of(metric) for metric in listed])
        self.metrics = {_name_of(each): _checked("metric", each, _METRICS) for each in listed}
        self.has_classes = self.loss == "cross_entropy" or isinstance(self.loss, _OF_CLASSES)

    def are_logits(self, declared: Outputs | None, last_operator: str | None) -> bool | None:
        """None if nothing says."""
        loss = self.loss
        if isinstance(loss, (*_OF_LOGITS, nn.BCELoss)):
            taken = "probabilities" if isinstance(loss, nn.BCELoss) else "logits"
            if declared not in (None, taken):
                name = type(loss).__name__
                raise InputError(f"The outputs are declared {declared}, but {name} takes {taken}.")
        else:
            taken = "logits" if loss == "cross_entropy" else ""
        if declared:
            return declared == "logits"
        if taken == "logits" and last_operator:
            way = ", or outputs='probabilities'" if isinstance(loss, str) else ""
            raise InputError(
                f"The module ends in a {last_operator}, so it gives probabilities, but the loss "
                f"takes logits. Drop the {last_operator}{way}. If you mean the loss to take them "
                "as they are, give TorchModel outputs='logits'."
            )
        return taken == "logits" if taken or last_operator else None

    def class_axis(self, outputs: Tensor, y: Tensor) -> int | None:
        """None if there is one output for each target, and no axis of classes."""
        shape, is_alike = outputs.shape, y.numel() == outputs.numel()
        if is_alike and (len(shape) == 1 or shape[-1] == 1 or (len(shape) > 3 and shape[1] == 1)):
            return None
        if len(shape) > 2 and isinstance(self.loss, _OF_CLASSES):
            return 1
        if len(shape) <= 2 or is_alike:
            if not is_alike and y.numel() != len(outputs):
                raise ValueError("They must have one label for each row, or one for each output.")
            return -1
        sides = [side for side in y.shape[1:] if side != 1]
        others = {1: shape[2:], -1: shape[1:-1]}
        fitting = [axis for axis, rest in others.items() if sides == [s for s in rest if s != 1]]
        if not fitting:
            raise ValueError("The classes must be on axis 1 or on the last, which the labels lack.")
        if len(fitting) > 1:
            raise ValueError(
                "The classes could be on axis 1 or on the last. Put them on axis 1, and give "
                "torch.nn.CrossEntropyLoss() as the loss."
            )
        return fitting[0]


class TorchScores:
    """The criteria, fitted to a module's outputs."""

    def __init__(self, criteria: Criteria, declared: Outputs | None, sample: Sample) -> None:
        self._criteria, self._sample = criteria, sample
        self.are_logits = criteria.are_logits(declared, sample.last_operator)
        given = (criteria.loss, *criteria.metrics.values())
        # Any other may take a mean over the batch, in which padded rows would count.
        self.is_row_wise = all(isinstance(each, str) for each in given)
        is_known = all(map(_is_ours_or_torchs, given))
        self.impurity = None if is_known else "the loss or a metric is your own code"
        self._loss = self._loss_measure()
        self._metrics: dict[str, Measure] = {}
        self.split_metrics: dict[str, SplitMetric] = {}
        for name, metric in criteria.metrics.items():
            if isinstance(metric, str):
                self._metrics[name] = self._accuracy(metric)
            elif isinstance(metric, nn.Module) or self._scores_each_row(metric):
                self._metrics[name] = measures.of_function(_function(metric))
            else:
                self.split_metrics[name] = functools.partial(_on_arrays, metric)

    def _axis(self) -> int | None:
        return self._criteria.class_axis(self._sample.outputs, self._sample.y)

    def _loss_measure(self) -> Measure:
        if (loss := self._criteria.loss) == "cross_entropy":
            return measures.cross_entropy(self._axis(), bool(self.are_logits))
        return measures.squared_error if loss == "mse" else measures.of_function(_function(loss))

    def _scores_each_row(self, metric: Callable[[Tensor, Tensor], Any]) -> bool:
        try:
            values = metric(measures.as_targets(self._sample.y), self._sample.outputs)
        except (ValueError, ZeroDivisionError):
            return False  # A few rows may lack a class. Any other fault shows in round 0.
        return np.ndim(values) > 0

    def _accuracy(self, name: str) -> Measure:
        sample, loss = self._sample, self._criteria.loss
        axis = None if name == "binary_accuracy" else self._axis()
        if axis is None and name == "categorical_accuracy":
            raise ValueError("categorical_accuracy needs an output for each class.")
        if axis is None:
            return self._binary_accuracy()
        ignored = getattr(loss, "ignore_index", measures.IGNORED_LABEL)
        by_class = measures.categorical_accuracy(axis, ignored)
        if name != "accuracy" or sample.y.numel() != sample.outputs.numel():
            return by_class
        has_several = have_several_labels(sample.more_y, axis)
        if not self._criteria.has_classes:
            return self._binary_accuracy() if has_several else self._while_one_hot(by_class, axis)
        if has_several:
            raise unclear_accuracy("the loss is for one class, but an example has several")
        return by_class

    def _binary_accuracy(self) -> Measure:
        if self.are_logits is None:
            raise undeclared("The accuracy")
        return measures.binary_accuracy(0.0 if self.are_logits else 0.5)

    def _while_one_hot(self, accuracy: Measure, axis: int) -> Measure:
        """The loss would also take several labels, which the first rows may just happen to lack."""
        self.impurity = self.impurity or '"accuracy" checks that the targets are one-hot'
        self.is_row_wise = False

        def measure(outputs: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
            if not are_distributions(targets.y[targets.mask > 0].numpy(force=True), axis):
                raise unclear_accuracy("not all of the targets are one-hot")
            return accuracy(outputs, targets)

        return measure

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        targets = Targets(y, mask)
        total, count = self._loss(outputs, targets)
        fixed = outputs.detach()
        sums = {name: measure(fixed, targets) for name, measure in self._metrics.items()}
        return Score(total / count.clamp(min=1), sums)


def _on_arrays(metric: Callable[..., Any], y: np.ndarray, outputs: np.ndarray) -> float:
    return float(metric(*(measures.as_targets(torch.tensor(part)) for part in (y, outputs))))
