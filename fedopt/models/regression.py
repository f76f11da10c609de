from dataclasses import dataclass, replace

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models.base import Arrays, Model, Score
from fedopt.models.mlp import MLP


@dataclass(frozen=True)
class Regressor(Model):
    """An `MLP` with one output, for a standardized target; the loss is its mean squared error.

    `unit` is the target's standard deviation, which gives the metrics its original scale.
    """

    widths: tuple[int, ...]
    unit: float = 1.0

    def narrowed(self, width: float) -> "Regressor":
        return replace(self, widths=MLP(self.widths).narrowed(width).widths)

    def init(self, rng: np.random.Generator) -> Arrays:
        return MLP(self.widths).init(rng)

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return xp.squeeze(MLP(self.widths).apply(params, x, key, training), 1)

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        errors, rows = (outputs - y) * mask, xp.sum(mask)
        squares = xp.sum(xp.square(errors))
        sums = {
            "mean_squared_error": (squares * self.unit**2, rows),
            "mean_absolute_error": (xp.sum(xp.abs(errors)) * self.unit, rows),
        }
        return Score(squares / rows, sums)
