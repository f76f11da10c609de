"""Predictions of a pretrained model for a table of texts."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.backend import Tree
from fedopt.data.clients import FederatedData
from fedopt.data.tables.rows import Layout
from fedopt.data.text.tokens import TokenEncoding
from fedopt.data.unlabelled import tables
from fedopt.errors import InputError
from fedopt.models.probabilities import probabilities
from fedopt.tasks.predictors.base import Columns, Encoder, Inputs, Outputs, Predictor, Source

_log = logging.getLogger(__name__)


class TextPredictor(Predictor):
    """Each text's class; or, from a language model, the likeliest token to follow it.

    Args:
        kept: The names of the classes.
        layout: Its `inputs` are the column of texts, and perhaps that of prompts.
        encoding: How the run made tokens of them.
        data: What `stand_in` gives.
    """

    def __init__(
        self, kept: Mapping[str, Any], layout: Layout, encoding: TokenEncoding, data: FederatedData
    ) -> None:
        super().__init__(kept)
        self._layout, self._encoding, self._data = layout, encoding, data

    def stand_in(self) -> FederatedData:
        return self._data

    def _as_table(self, source: Source) -> Source:
        import pandas as pd

        if isinstance(source, Path | pd.DataFrame):
            return source
        columns = source if isinstance(source, Mapping) else {self._layout.inputs[0]: source}
        try:
            table = pd.DataFrame(dict(columns))
        except (ValueError, TypeError) as error:
            raise InputError(f"The data is no table, and no list of texts: {error}") from error
        return table

    def read(self, source: Source, encode: Encoder) -> Inputs:
        new, encoding = tables.read(self._as_table(source), self._layout), self._encoding
        texts, *prompts = map(new.texts, self._layout.inputs)
        tokens = encoding.to_predict(texts, prompts[0] if prompts else None)
        if cut := tokens.is_cut.sum():
            _log.warning("%d of %d texts are cut at %d tokens.", cut, len(texts), encoding.most)

        def rows(places: np.ndarray) -> Tree:
            return tokens.padded(places, tokens.lengths[places].max(), encoding.tokenizer.padding)

        return Inputs(len(texts), rows, new.clients, new.origins, new.column_to_keep)

    def columns(self, outputs: Outputs) -> Columns:
        if not self._encoding.is_language:
            return super().columns(outputs)
        chances = probabilities(outputs.values, outputs.are_logits)
        words = list(map(self._encoding.tokenizer.text_of, chances.argmax(1).tolist()))
        return {"prediction": np.array(words, object), "probability": chances.max(1)}
