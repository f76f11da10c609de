"""Predictions of a pretrained model for a table of texts."""

import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.backend import Tree
from fedopt.data.clients import FederatedData
from fedopt.data.tables.rows import Layout
from fedopt.data.text.encoding import Encoding, ForClassifier
from fedopt.data.text.prompts import Template
from fedopt.data.text.tokens import RowError, Tokens
from fedopt.data.unlabelled import tables
from fedopt.errors import InputError
from fedopt.models.probabilities import probabilities
from fedopt.tasks.predictors.base import Columns, Encoder, Inputs, Outputs, Predictor, Source
from fedopt.tasks.writer import Writer

_log = logging.getLogger(__name__)


class TextPredictor(Predictor):
    """Each text's class; or, from a language model, the likeliest token to follow it.

    Args:
        kept: The names of the classes.
        layout: Its `inputs` are the columns that new data must have.
        encoding: How the run made tokens of them.
        data: What `stand_in` gives.
    """

    def __init__(
        self, kept: Mapping[str, Any], layout: Layout, encoding: Encoding, data: FederatedData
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
            return pd.DataFrame(dict(columns))
        except (ValueError, TypeError) as error:
            raise InputError(f"The data is no table, and no list of texts: {error}") from error

    def _warn_of_cuts(self, tokens: Tokens) -> None:
        if cut := tokens.is_cut.sum():
            most = tokens.lengths[tokens.is_cut].max()
            _log.warning("%d of %d texts are cut at %d tokens.", cut, len(tokens.lengths), most)

    def read(self, source: Source, encode: Encoder) -> Inputs:
        new, encoding = tables.read(self._as_table(source), self._layout), self._encoding
        texts = new.texts(self._layout.inputs[0])
        self._warn_of_cuts(tokens := encoding.to_predict(texts, None))

        def rows(places: np.ndarray) -> Tree:
            return tokens.padded(places, tokens.lengths[places].max(), encoding.tokenizer.padding)

        return Inputs(len(texts), rows, new.clients, new.origins, new.column_to_keep)

    def columns(self, outputs: Outputs) -> Columns:
        if isinstance(self._encoding, ForClassifier):
            return super().columns(outputs)
        chances = probabilities(outputs.values, outputs.are_logits)
        text_of = self._encoding.tokenizer.text_of
        words = [text_of([token], with_special=True) for token in chances.argmax(1).tolist()]
        return {"prediction": np.array(words, object), "probability": chances.max(1)}


class AnswerPredictor(TextPredictor):
    """What the model writes after each prompt or chat.

    Args:
        writer: Makes one for texts and their prompts.
        template: Makes the prompts of `layout.inputs`. Without it, that column holds chats.
    """

    def __init__(
        self,
        kept: Mapping[str, Any],
        layout: Layout,
        encoding: Encoding,
        data: FederatedData,
        writer: Callable[[np.ndarray, np.ndarray | None], Writer],
        template: Template | None,
    ) -> None:
        super().__init__(kept, layout, encoding, data)
        self._writer_for, self._template = writer, template

    def read(self, source: Source, encode: Encoder) -> Inputs:
        new = tables.read(self._as_table(source), self._layout)
        cells = list(map(new.texts, self._layout.inputs))
        if self._template is None:
            self._writer = self._writer_for(cells[0], None)
        else:
            self._writer = self._writer_for(
                np.full(len(cells[0]), "", object), self._template.filled(cells)
            )
        try:
            questions = self._writer.questions(np.arange(len(cells[0])))
        except RowError as error:
            raise InputError(f"{new.table.places.where(error.number)} {error}") from None
        self._warn_of_cuts(questions)
        rows = functools.partial(self._writer.inputs, questions)
        return Inputs(len(cells[0]), rows, new.clients, new.origins, new.column_to_keep)

    def columns(self, outputs: Outputs) -> Columns:
        return {"prediction": np.array(self._writer.written(outputs.values), object)}
