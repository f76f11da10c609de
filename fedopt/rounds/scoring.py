"""A model's metrics as one vector of sums, which batches and clients simply add up."""

from typing import NamedTuple

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.models.base import Model, Score

_EVALUATION_KEY = np.zeros(2, np.int64)
_BATCHES, _LOSS_SUM, _LOSS_ROWS = 1, 2, 3


class Exponential(NamedTuple):
    """In `Score.sums`, a metric that is exp(total / weight), as a perplexity is."""

    total: Tensor
    weight: Tensor


def full_mask(rows: Tensor) -> Tensor:
    return xp.ones([xp.rows(rows)])


class Scorer:
    """Packs scores into vectors, reads them back, and evaluates.

    It learns the model's metrics from the first batch, which an engine scores at once.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._is_ratio = {"num_examples": False, "num_batches": False, "loss": True}
        self._exponentials: set[str] = set()

    @property
    def names(self) -> list[str]:
        return list(self._is_ratio)

    def outputs(self, weights: Params, x: Tree) -> Tree:
        return self._outputs(weights, self._model.inputs_of(x))

    def _outputs(self, weights: Params, x: Tree) -> Tree:
        return self._model.apply(weights, x, xp.random.as_key(_EVALUATION_KEY), False)

    def scored_outputs(self, weights: Params, x: Tree, y: Tensor) -> tuple[Tensor, Tree]:
        """The sums for one batch, and its outputs."""
        return self._scored(weights, *self._model.loaded(x, y), full_mask(y))

    def _scored(self, weights: Params, x: Tree, y: Tensor, mask: Tensor) -> tuple[Tensor, Tree]:
        outputs = self._outputs(weights, x)
        score = self._model.score(outputs, y, mask)
        if not score.sums.keys() <= self._is_ratio.keys():
            self._is_ratio |= {name: total is not None for name, (_, total) in score.sums.items()}
            self._exponentials = {n for n, s in score.sums.items() if isinstance(s, Exponential)}
        return self.pack(score, xp.astype(xp.rows(mask), xp.float32)), outputs

    def evaluate(self, weights: Params, x: Tree, y: Tensor, batch_size: Tensor) -> Tensor:
        """The sums over some rows, taken in batches."""

        def add_batch(number: Tensor, batch: Tree, sums: Tensor) -> Tensor:
            return sums + self._scored(weights, *batch)[0]

        return self._model.fold_batches(add_batch, self.zero(), (x, y, full_mask(y)), batch_size)

    def zero(self) -> Tensor:
        return xp.zeros([len(self._is_ratio) + sum(self._is_ratio.values())], xp.float64)

    def pack(self, score: Score, rows: Tensor) -> Tensor:
        common = {"num_examples": (rows, None), "num_batches": (1.0, None)}
        sums = {**common, "loss": (score.loss * rows, rows), **score.sums}
        terms = [term for name in self._is_ratio for term in sums[name] if term is not None]
        return xp.astype(xp.stack([xp.astype(term, xp.float32) for term in terms]), xp.float64)

    def as_one_batch(self, sums: Tensor) -> Tensor:
        """For sums that were packed row by row."""
        return xp.concat([sums[:_BATCHES], xp.ones([1], xp.float64), sums[_BATCHES + 1 :]])

    def mean_loss(self, sums: Tensor) -> Tensor:
        return xp.astype(xp.divide_no_nan(sums[_LOSS_SUM], sums[_LOSS_ROWS]), xp.float32)

    def read(self, sums: np.ndarray) -> dict[str, float]:
        """The metrics by name. A ratio of nothing, as recall without positives, is left out."""
        terms = iter(np.asarray(sums).tolist())
        metrics: dict[str, float] = {}
        for name, is_ratio in self._is_ratio.items():
            amount = next(terms)
            if not is_ratio:
                metrics[name] = int(amount) if amount.is_integer() else amount
            elif total := next(terms):
                metrics[name] = amount / total
        with np.errstate(over="ignore"):
            for name in self._exponentials & metrics.keys():
                metrics[name] = float(np.exp(metrics[name]))
        return metrics
