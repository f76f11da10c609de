from dataclasses import dataclass

import numpy as np

from fedopt.backend import Params, Tensor
from fedopt.models import initializers, layers
from fedopt.models.base import Arrays
from fedopt.models.language import LanguageModel
from fedopt.models.layers import dense

_EMBEDDING, _UNITS = 96, 670


@dataclass(frozen=True)
class WordLSTM(LanguageModel):
    """The Stack Overflow benchmark's model: an embedding of 96, an LSTM of 670, a projection.

    Ids run: padding, the known words, the buckets of unknown words, `begin`, `end`.
    """

    words: int
    buckets: int
    lstm_names = ("lstm",)

    @property
    def begin(self) -> int:
        return self.words + self.buckets + 1

    @property
    def end(self) -> int:
        return self.begin + 1

    def init(self, rng: np.random.Generator) -> Arrays:
        ids = self.end + 1
        return (
            {"embedding/embeddings": initializers.uniform(rng, (ids, _EMBEDDING), 0.05)}
            | layers.init(rng, "lstm", initializers.glorot_uniform(rng, (_EMBEDDING, 4 * _UNITS)))
            | initializers.layer(rng, "projection", (_UNITS, _EMBEDDING))
            | initializers.layer(rng, "output", (_EMBEDDING, ids))
        )

    def head(self, params: Params, states: Tensor) -> Tensor:
        return dense(params, "output", dense(params, "projection", states))

    def accuracies(self) -> dict[str, tuple[int, ...]]:
        unknown = range(self.words + 1, self.begin)
        return {
            "accuracy": (0,),
            "accuracy_without_out_of_vocab": (0, *unknown),
            "accuracy_without_out_of_vocab_or_end_of_sentence": (0, *unknown, self.end),
        }
