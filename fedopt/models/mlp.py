import itertools
from dataclasses import dataclass, replace

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers
from fedopt.models.base import Arrays, Classifier
from fedopt.models.layers import dense, flatten, share_of


@dataclass(frozen=True)
class MLP(Classifier):
    """Dense layers `dense_1`, `dense_2`, ... with ReLU, then `output`.

    `widths` runs from the inputs to the classes; with only those two it is logistic regression.
    """

    widths: tuple[int, ...]
    stackable = True

    @property
    def _hidden(self) -> list[str]:
        return [f"dense_{number}" for number in range(1, len(self.widths) - 1)]

    def takes_images(self, x: Tensor) -> bool:
        """It flattens any shape, so only a short last axis can be taken for channels."""
        return len(x.shape) == 4 and x.shape[-1] <= 4

    def narrowed(self, width: float) -> "MLP":
        inputs, *hidden, classes = self.widths
        return replace(self, widths=(inputs, *(share_of(n, width) for n in hidden), classes))

    def init(self, rng: np.random.Generator) -> Arrays:
        weights: Arrays = {}
        shapes = itertools.pairwise(self.widths)
        for name, shape in zip([*self._hidden, "output"], shapes, strict=True):
            weights |= initializers.layer(rng, name, shape)
        return weights

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        x = flatten(x)
        for name in self._hidden:
            x = xp.nn.relu(dense(params, name, x))
        return dense(params, "output", x)
