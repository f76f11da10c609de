import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers
from fedopt.models.base import Arrays, Model, Score
from fedopt.models.layers import dense


@dataclass(frozen=True)
class Autoencoder(Model):
    """Dense layers that narrow through `widths` and widen again; all sigmoid but the narrowest."""

    widths: tuple[int, ...]
    stackable = True

    def _layers(self) -> dict[str, tuple[int, int]]:
        return {
            f"{half}_{number}": shape
            for half, widths in (("encoder", self.widths), ("decoder", self.widths[::-1]))
            for number, shape in enumerate(itertools.pairwise(widths), 1)
        }

    def init(self, rng: np.random.Generator) -> Arrays:
        weights: Arrays = {}
        for name, shape in self._layers().items():
            weights |= initializers.layer(rng, name, shape)
        return weights

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        code = f"encoder_{len(self.widths) - 1}"
        for name in self._layers():
            x = dense(params, name, x)
            x = x if name == code else xp.nn.sigmoid(x)
        return x

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        last = list(self._layers())[-1]
        return {"head": [f"{last}/kernel", f"{last}/bias"], "batch_norm": ()}

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        errors, rows = outputs - y, xp.sum(mask)
        squared, absolute = (
            xp.sum(xp.mean(size_of(errors), 1) * mask) for size_of in (xp.square, xp.abs)
        )
        sums = {"mean_squared_error": (squared, rows), "mean_absolute_error": (absolute, rows)}
        return Score(squared / rows, sums)
