"""The model interface."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models.layers import cross_entropy, is_top_class

Arrays: TypeAlias = dict[str, np.ndarray]


class Score(NamedTuple):
    """How a model did on one batch."""

    loss: Tensor
    """What training differentiates. It is reported as a mean weighted by the batches' rows."""
    sums: Mapping[str, tuple[Tensor, Tensor | None]]
    """Each metric's numerator and denominator. A count has None for its denominator."""


class Model(ABC):
    """Weights by name, and functions of them. Equal models share their traced programs."""

    frozen: Collection[str] = ()
    """Weights that never change."""
    statistics: Collection[str] = ()
    """Weights that `forward` moves, and that the server averages outside its optimizer."""
    stackable: bool = False
    """Whether `tf.vectorized_map` batches it well, and padded rows leave the others alone."""

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Arrays:
        """All the starting weights."""

    @abstractmethod
    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        """The outputs for a batch. Any randomness comes from `key`."""

    @abstractmethod
    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        """The loss and metrics over the rows whose `mask` is 1.0; the others are padding."""

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        """The outputs in training, and the new values of `statistics`."""
        return self.apply(params, x, key, True), {}

    def penalty(self, params: Params) -> Tensor | None:
        """A term that is added to the loss in training, and never reported."""
        return None


class Classifier(Model):
    """A model whose outputs are one row of logits for each example."""

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        rows = xp.sum(mask)
        correct = xp.sum(is_top_class(outputs, y) * mask)
        return Score(cross_entropy(outputs, y, mask / rows), {"accuracy": (correct, rows)})
