from dataclasses import dataclass

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers
from fedopt.models.base import Arrays, Model, Score

_SUGGESTED = 5


@dataclass(frozen=True)
class Tagger(Model):
    """One logistic regression for each tag, on a bag of words. Outputs are logits."""

    words: int
    tags: int

    def init(self, rng: np.random.Generator) -> Arrays:
        return initializers.layer(rng, "output", (self.words, self.tags))

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return xp.nn.sparse_dense(x, params["output/kernel"], params["output/bias"])

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        def total(by_tag: Tensor) -> Tensor:
            return xp.sum(xp.sum(by_tag, 1) * mask)

        claimed = xp.astype(outputs > 0, xp.float32)
        _, best = xp.top_k(xp.stop_gradient(outputs), min(_SUGGESTED, self.tags))
        sums = {
            "precision": (total(claimed * y), total(claimed)),
            "recall_at_5": (total(xp.take_along_axis(y, best)), total(y)),
        }
        # The benchmark's loss is a mean over the tags, but a sum over the batch.
        return Score(total(xp.nn.softplus(outputs) - outputs * y) / self.tags, sums)
