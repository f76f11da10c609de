"""A Keras loss and metrics as a `Score`, whose sums add up over batches and clients."""

import collections
import functools
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fedopt.backend import Tensor, tf
from fedopt.errors import InputError
from fedopt.interop.checks import (
    are_distributions,
    check_metric_names,
    have_several_labels,
    unclear_accuracy,
)
from fedopt.interop.keras.library import import_keras
from fedopt.models.base import Score, SplitMetric


def _looked_up(kind: str, get: Callable[[Any], Any], identifier: Any) -> Any:
    try:
        found = get(identifier() if isinstance(identifier, type) else identifier)
    except (ValueError, TypeError):
        found = None
    if found is None:
        raise InputError(f"Keras has no {kind} {identifier!r}.")
    return found


def _as_loss(keras: Any, identifier: Any) -> Any:
    loss = _looked_up("loss", keras.losses.get, identifier)
    if not isinstance(loss, keras.losses.Loss):
        function, loss = loss, keras.losses.Loss()
        loss.call = function
    if loss.reduction in (None, "none"):
        raise InputError("The loss must give one number for a batch. Leave its `reduction` out.")
    return loss


def _accuracy(keras: Any, name: str, from_logits: bool, is_binary: bool) -> Any:
    def matches(y: Tensor, outputs: Tensor) -> Tensor:
        if is_binary or outputs.shape[-1] == 1:
            return keras.metrics.binary_accuracy(y, outputs, 0.0 if from_logits else 0.5)
        if y.shape[1:] == outputs.shape[1:]:
            return keras.metrics.categorical_accuracy(y, outputs)
        return keras.metrics.sparse_categorical_accuracy(y, outputs)

    return keras.metrics.MeanMetricWrapper(matches, name=name)


def _as_metric(keras: Any, identifier: Any, from_logits: bool, has_labels: bool) -> Any:
    if identifier in ("accuracy", "acc"):
        return _accuracy(keras, "accuracy", from_logits, has_labels)
    if identifier == "binary_accuracy":
        return _accuracy(keras, identifier, from_logits, True)
    metric = _looked_up("metric", keras.metrics.get, identifier)
    if not isinstance(metric, keras.metrics.Metric):
        name = getattr(metric, "__name__", "")
        if not name.isidentifier():
            raise InputError(f"The metric {metric!r} has no name. Write it with `def`.")
        return keras.metrics.MeanMetricWrapper(metric, name=name)
    is_mean = type(metric).result is keras.metrics.Mean.result
    is_share = type(metric) in (keras.metrics.Precision, keras.metrics.Recall)
    if not is_mean and not (is_share and len(metric.thresholds) == 1):
        raise InputError(
            f"The metric {metric.name} is not one sum divided by another, so it cannot be pooled "
            "over clients. Use a mean over examples, or Precision or Recall at one threshold."
        )
    return metric


def _steady_names(metrics: Sequence[Any]) -> Iterator[str]:
    """Keras numbers unnamed metrics across the process; this numbers them within one model."""
    counts: collections.Counter[str] = collections.Counter()
    for metric in metrics:
        stem = re.sub(r"_\d+$", "", metric.name)
        if stem.replace("_", "") != type(metric).__name__.lower():
            yield metric.name
            continue
        yield f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1


def _has_several_labels(loss: Any, outputs: Tensor, y: np.ndarray) -> bool:
    """Whether "accuracy" is to score each output as a yes or no."""
    if y.shape != tuple(outputs.shape) or y.ndim < 2 or y.shape[-1] == 1:
        return False
    name = f"{loss.name} {getattr(loss.call, '__name__', '')}"
    is_one_hot = are_distributions(y, -1)
    if is_one_hot and "binary" in name:
        raise unclear_accuracy("the loss is binary, but the first targets are one-hot")
    if have_several_labels(y, -1) and "categorical" in name:
        raise unclear_accuracy("the loss is for one class, but an example has several")
    return not is_one_hot and "categorical" not in name


def _with_last_axis(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Keras reduces the last axis, so a lone number needs one on both sides."""
    if len(outputs.shape) == 1:
        outputs = outputs[:, None]
    if outputs.shape[-1] == 1 and len(y.shape) < len(outputs.shape):
        y = y[..., None]
    return outputs, y


def _called(metric: Callable[..., Any], y: np.ndarray, outputs: Tensor) -> Any:
    outputs, y = _with_last_axis(outputs, y)
    return metric(tf.cast(y, tf.float32), tf.cast(outputs, tf.float32))


def _of_split(metric: Callable[..., Any], y: np.ndarray, outputs: np.ndarray) -> float:
    return float(_called(metric, y, outputs))


def _gives_one_number(metric: Any, outputs: Tensor, y: np.ndarray) -> bool:
    if not isinstance(metric, types.FunctionType):
        return False
    try:
        return np.ndim(_called(metric, y, outputs)) == 0
    except (ValueError, ZeroDivisionError):
        return True  # A few rows may lack a class. Any other fault shows in round 0.


class KerasScores:
    """`sample` holds the outputs and the targets of some rows."""

    def __init__(
        self, loss: Any, metrics: Sequence[Any], sample: tuple[Tensor, np.ndarray] | None = None
    ) -> None:
        keras = import_keras()
        self._loss = _as_loss(keras, loss)
        self.takes_logits = getattr(self._loss, "from_logits", False)
        listed: Sequence[Any] = metrics if isinstance(metrics, list | tuple) else [metrics]
        has_accuracy = "accuracy" in listed or "acc" in listed
        self.needs_sample = has_accuracy or any(isinstance(m, types.FunctionType) for m in listed)
        has_labels = bool(sample and has_accuracy and _has_several_labels(self._loss, *sample))
        made = [_as_metric(keras, metric, self.takes_logits, has_labels) for metric in listed]
        names = list(_steady_names(made))
        check_metric_names(names)
        self._metrics = dict(zip(names, made, strict=True))
        self.split_metrics: dict[str, SplitMetric] = {}
        for name, metric in zip(names, listed, strict=True):
            if sample and _gives_one_number(metric, *sample):
                self.split_metrics[name] = functools.partial(_of_split, metric)
                del self._metrics[name]

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        outputs, y = _with_last_axis(outputs, y)
        weights = tf.reshape(mask, [-1] + [1] * (outputs.shape.rank - 2))
        loss = tf.cast(self._loss(y, outputs, weights), tf.float32)
        if self._loss.reduction in ("sum_over_batch_size", "mean"):
            loss /= tf.reduce_mean(mask)
        sums = {}
        for name, metric in self._metrics.items():
            try:
                sums[name] = _ratio(metric, outputs, y, weights)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                raise _misfit(name, outputs, y) from error
        return Score(loss, sums)


def _misfit(metric: str, outputs: Tensor, y: Tensor) -> InputError:
    return InputError(
        f"The metric {metric} does not fit outputs of shape {tuple(outputs.shape[1:])} with labels "
        f"of shape {tuple(y.shape[1:])}. Precision and Recall need one output with labels of 0 "
        "and 1, or one-hot labels. For whole-number labels of several classes, use "
        "--metrics=macro_f1,balanced_accuracy."
    )


def _ratio(metric: Any, outputs: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    zeros = [tf.zeros(variable.shape, variable.dtype) for variable in metric.variables]
    weights = tf.broadcast_to(weights, tf.shape(outputs)[:-1])
    if hasattr(metric, "true_positives"):
        outputs.shape.assert_is_compatible_with(y.shape)
        hits, misses = metric.stateless_update_state(zeros, y, outputs, weights[..., None])
        return hits[0], hits[0] + misses[0]
    total, count = metric.stateless_update_state(zeros, y, outputs, weights)
    return total, count
