"""A user's own texts, for a pretrained model."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fedopt.data.clients import FederatedData, InMemoryClients, Records
from fedopt.data.holdout import TEST_FRACTION
from fedopt.data.io.hub import Snapshot
from fedopt.data.settings import DataSettings
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source
from fedopt.data.text import corpus
from fedopt.data.text.tokens import TokenEncoding
from fedopt.errors import FlagError, SettingError
from fedopt.models.base import Model
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Preprocessor, registry
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.texts import TextPredictor
from fedopt.tasks.pretrained import FineTuning, library

_log = logging.getLogger(__name__)

_USUAL_MOST_TOKENS = 512
_STAND_IN = "stand-in"


@dataclass(frozen=True, kw_only=True)
class TextData(FederatedData):
    """Its records have under `text` each example's place in `texts` and `prompts`."""

    texts: np.ndarray = dataclasses.field(compare=False)
    prompts: np.ndarray | None = dataclasses.field(compare=False)
    snapshot: Snapshot


@registry.register("text")
class Text(FineTuning):
    """Your own table of texts, for a --pretrained model: classify them, or predict their tokens."""

    column: str = setting("text", "The column of texts.")
    label_column: str | None = setting(None, "The column of classes. Required to classify.")
    client_column: str | None = setting(
        None, "Each row's client; needless with a table for each client, or a --partition."
    )
    split_column: str | None = setting(None, "Each row's split: train, validation or test.")
    objective: Literal["classification", "language_model"] = setting(
        "classification", "Whether to predict a text's class, or each of its tokens."
    )
    prompt_column: str | None = setting(
        None, "What a language model reads before each text, and is not scored on."
    )
    max_tokens: int | None = setting(
        None, "Longer rows are cut; by default at 512, or at the model's limit.", at_least=4
    )
    test_fraction: float = setting(
        TEST_FRACTION, "Share of each client's rows held out for testing.", above=0, below=1
    )
    header: bool | None = setting(
        None, "False if the table has no header; its columns are then called 1, 2, ..."
    )
    sheet: str | None = setting(None, "The sheet of a workbook; else all that have the columns.")
    ignore_split_columns: bool = setting(
        False, "Do not obey a column of train and test that --text_split_column does not name."
    )
    split_duplicates: bool = setting(
        False, "Treat copies of a text as separate, so that they may be trained and tested on."
    )
    skip_other_files: bool = setting(
        False, "Pass over a folder's files that tell no split beside `train`, or cannot be read."
    )

    clients_flag: ClassVar[str | None] = "text_client_column"

    def validate(self) -> None:
        super().validate()
        if self.pretrained is None:
            raise SettingError("pretrained", "is required, as --task is text.")
        if self.is_language and self.adapter == "head":
            raise SettingError("adapter", "is head, but a language model gets no new head.")
        if not self.is_language and self.label_column is None:
            problem = "is required, unless you set --text_objective=language_model."
            raise SettingError("label_column", problem)

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        if flags.get("text_objective") == "language_model":
            unused = {corpus.LABEL: "a language model has no classes. Drop it."}
        else:
            unused = {corpus.PROMPT: "only --text_objective=language_model reads a prompt."}
        return {**super().ignored_flags(flags), **unused}

    @property
    def is_language(self) -> bool:
        return self.objective == "language_model"

    @property
    def label(self) -> str | None:
        return None if self.is_language else "y"

    def load(self, source: DataSettings) -> FederatedData:
        if source.path is None:
            raise FlagError("data_path", "is required, as --task is text.")
        return self.load_table(source.path, source.partition_seed)

    def _layout(self) -> Layout:
        return Layout({}, self.client_column, header=self.header, sheet=self.sheet, task="text")

    def load_table(self, table: Source, seed: int) -> TextData:
        """Like `load`, from a path or a pandas DataFrame."""
        snapshot = self.snapshot()
        columns = {corpus.TEXT: self.column}
        if self.is_language and self.prompt_column is not None:
            columns[corpus.PROMPT] = self.prompt_column
        if not self.is_language and self.label_column is not None:
            columns[corpus.LABEL] = self.label_column
        layout = self._layout()._replace(
            columns=columns, split=self.split_column, skips_files=self.skip_other_files
        )
        rows = corpus.read(
            table,
            layout,
            finds_split=not self.ignore_split_columns,
            splits_copies=self.split_duplicates,
        )
        splits = reading.divided(rows.arrays, rows.client_ids, self.test_fraction, seed, "text")
        return TextData(
            splits["train"],
            splits["test"],
            splits.get("validation"),
            rows.fingerprint,
            bool(rows.client_ids),
            rows.class_names,
            texts=rows.texts,
            prompts=rows.prompts,
            snapshot=snapshot,
        )

    def encoding(self, snapshot: Snapshot) -> TokenEncoding:
        tokenizer = library().tokenizer(snapshot)
        most = self.max_tokens or min(_USUAL_MOST_TOKENS, tokenizer.most_tokens)
        if most > tokenizer.most_tokens:
            raise FlagError(
                "text_max_tokens",
                f"is {most}, but the model reads {tokenizer.most_tokens} at most.",
            )
        return TokenEncoding(tokenizer, most, self.is_language)

    @property
    def fits_to_data(self) -> bool:
        return type(self).preprocessor is not Text.preprocessor

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        assert isinstance(data, TextData)
        encoding = self.encoding(data.snapshot)
        tokens = encoding.cached(data.texts, data.prompts, data.fingerprint)
        # All rows have one width, so that clients can be pooled. The model drops the padding.
        width, padding, cut = tokens.lengths.max(), encoding.tokenizer.padding, tokens.is_cut.sum()
        told = f"{cut:,} of {len(data.texts):,} texts are cut at {encoding.most:,} tokens"
        if cut:
            _log.warning("%s (--text_max_tokens).", told)
        elif data.fingerprint != _STAND_IN:
            _log.info("  tokens: %s; %s", f"{len(tokens.ids):,}", told)

        def examples(records: Records, rng: np.random.Generator | None) -> Examples:
            x = tokens.padded(records["text"], width, padding)
            return x, x["is_scored"].sum(1, np.float32) if self.is_language else records["y"]

        return examples

    def model(self, data: FederatedData) -> Model:
        assert isinstance(data, TextData)
        objective = "language" if self.is_language else "texts"
        return library().model(data.snapshot, self.tuning, objective, data.class_names)

    def kept(self, data: FederatedData) -> dict[str, Any]:
        return {"class_names": list(data.class_names)}

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        snapshot = self.snapshot()
        records = {"text": np.zeros(1, np.int32), "y": np.zeros(1, np.int32)}
        clients = InMemoryClients({_STAND_IN: records})
        stand_in = TextData(
            clients,
            clients,
            fingerprint=_STAND_IN,
            class_names=kept["class_names"],
            texts=np.array(["a"], object),
            prompts=None,
            snapshot=snapshot,
        )
        inputs = tuple(name for name in (self.column, self.prompt_column) if name is not None)
        layout = self._layout()._replace(inputs=inputs)
        return TextPredictor(kept, layout, self.encoding(snapshot), stand_in)
