"""Predictions of the benchmarks on text: the token that comes next, or a post's tags."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.data.clients import FederatedData, Records
from fedopt.models.base import Model
from fedopt.models.probabilities import probabilities
from fedopt.models.wrappers import Wrapper
from fedopt.tasks.predictors.arrays import ArrayPredictor
from fedopt.tasks.predictors.base import Columns, Encoder, Inputs, Outputs, Source


@dataclass(frozen=True)
class Vocabulary:
    """What a model of next tokens reads and writes."""

    names: Sequence[str]
    """Of the ids 0, 1, ...; 0 is padding."""
    ids_of: Callable[[bytes], Sequence[int]]
    """A text's ids: the one that begins a text, and not the one that ends it."""
    length: int
    """How many ids the model reads."""


@dataclass(frozen=True)
class _AtLastToken(Wrapper):
    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        last = xp.sum(xp.astype(xp.not_equal(x, 0), xp.int32), 1) - 1
        chosen = xp.one_hot(last, x.shape[1])[:, :, None]
        return xp.sum(self.inner.apply(params, x, key, training) * chosen, 1)


class NextTokenPredictor(ArrayPredictor):
    """For each text, the likeliest token to follow it. Of a long text, the end is read."""

    def __init__(
        self, kept: Mapping[str, Any], feature: str, data: FederatedData, vocabulary: Vocabulary
    ) -> None:
        super().__init__(kept, inputs=[feature])
        self._feature, self._data, self._vocabulary = feature, data, vocabulary

    def stand_in(self) -> FederatedData:
        return self._data

    def read(self, source: Source, encode: Encoder) -> Inputs:
        return super().read(source, self._encoded)

    def _encoded(self, records: Records) -> Tree:
        texts, length = records[self._feature], self._vocabulary.length
        x = np.zeros((len(texts), length), np.int32)
        for row, text in zip(x, texts.tolist(), strict=True):
            ids = self._vocabulary.ids_of(text.encode() if isinstance(text, str) else text)
            row[: len(ids)] = ids[-length:]
        return x

    def for_prediction(self, model: Model) -> Model:
        return _AtLastToken(model)

    def columns(self, outputs: Outputs) -> Columns:
        chances = probabilities(outputs.values, outputs.are_logits)
        names = np.array(self._vocabulary.names, object)
        return {"prediction": names[chances.argmax(1)], "probability": chances.max(1)}


class TagPredictor(ArrayPredictor):
    """Each tag's probability, and those above one half joined by `|`."""

    def __init__(self, kept: Mapping[str, Any], data: FederatedData, tags: Sequence[str]) -> None:
        super().__init__(kept, inputs=["tokens", "title"])
        self._data, self._tags = data, np.array(tags, object)

    def stand_in(self) -> FederatedData:
        return self._data

    def columns(self, outputs: Outputs) -> Columns:
        from scipy.special import expit

        chances = expit(outputs.values.astype(np.float64))
        claimed = np.array(["|".join(self._tags[row > 0.5]) for row in chances], object)
        by_tag = zip(self._tags, chances.T, strict=True)
        return {"prediction": claimed, **{f"probability/{tag}": p for tag, p in by_tag}}
