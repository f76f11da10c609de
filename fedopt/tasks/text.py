"""A user's own texts, for a pretrained model."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fedopt.data.clients import FederatedData, InMemoryClients, Records
from fedopt.data.holdout import TEST_FRACTION
from fedopt.data.io.hub import Snapshot
from fedopt.data.settings import DataSettings
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source
from fedopt.data.text import corpus, encoding
from fedopt.data.text.encoding import Encoding
from fedopt.data.text.prompts import Template
from fedopt.data.text.tokens import RowError, Tokens
from fedopt.errors import FlagError, InputError, SettingError
from fedopt.models.base import Model
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Preprocessor, registry
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.texts import AnswerPredictor, TextPredictor
from fedopt.tasks.pretrained import FineTuning, library
from fedopt.tasks.writer import Writer

_log = logging.getLogger(__name__)

_USUAL_MOST_TOKENS, _FEWEST_GIVEN_TOKENS = 512, 4
_STAND_IN = "stand-in"
_PROMPT_FLAGS = (corpus.PROMPT, "text_prompt_template")
_ENCODINGS: dict[str, type[Encoding]] = {
    "classification": encoding.ForClassifier,
    "language_model": encoding.Continuation,
    "chat": encoding.Chat,
    "seq2seq": encoding.SequenceToSequence,
}
_OBJECTIVES = {"classification": "texts", "language_model": "language"}


def _has_prompt(flags: Mapping[str, Any]) -> bool:
    return any(flags.get(name) is not None for name in _PROMPT_FLAGS)


@dataclass(frozen=True, kw_only=True)
class TextData(FederatedData):
    """Its records have under `text` each example's place in `texts` and `prompts`."""

    texts: np.ndarray = dataclasses.field(compare=False)
    prompts: np.ndarray | None = dataclasses.field(compare=False)
    snapshot: Snapshot
    where: Callable[[int], str] = dataclasses.field(default=str, compare=False)


@registry.register("text")
class Text(FineTuning):
    """Your own table of texts, for a --pretrained model: classify them, or learn to write them."""

    column: str = setting("text", "The column of texts.")
    label_column: str | None = setting(None, "The column of classes. Required to classify.")
    client_column: str | None = setting(
        None, "Each row's client; needless with a table for each client, or a --partition."
    )
    split_column: str | None = setting(None, "Each row's split: train, validation or test.")
    objective: Literal["classification", "language_model", "chat", "seq2seq"] = setting(
        "classification",
        "What is predicted: a text's class; its tokens; the assistant's turns in a list of "
        "messages; or the text from its prompt, by an encoder and a decoder.",
    )
    prompt_column: str | None = setting(
        None, "What a language model reads before each text, and is not scored on."
    )
    prompt_template: str | None = setting(
        None, 'A prompt from several columns, as in "{instruction}\\n{context}\\n".'
    )
    tokens: Literal["usual", "always_bos"] = setting(
        "usual",
        "A language model's row: as its tokenizer makes it; or a BOS token, and then the prompt "
        "and the text, each tokenized by itself.",
    )
    max_new_tokens: int = setting(
        64, "The longest text to generate.", at_least=1, at_most=100_000, flag="max_new_tokens"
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
            problem = "is required, unless you set another --text_objective."
            raise SettingError("label_column", problem)
        if self.prompt_column is not None and self._template:
            raise SettingError(
                "prompt_template", "is set, and so is --text_prompt_column. Drop one."
            )
        if self.objective == "seq2seq" and not self._prompt_columns:
            raise SettingError("prompt_column", "is required for seq2seq, or else a template.")

    @classmethod
    def defaults_for(cls, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        has_messages = flags.get("text_objective") == "chat" and not _has_prompt(flags)
        return {
            **({corpus.TEXT: "messages"} if has_messages else {}),
            **super().defaults_for(flags),
        }

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        objective = flags.get("text_objective", "classification")
        if objective == "classification":
            reason = "--text_objective is classification, which reads no prompt."
            unused = dict.fromkeys(_PROMPT_FLAGS, reason)
        else:
            unused = {corpus.LABEL: "a language model has no classes. Drop it."}
        if objective != "language_model":
            unused["text_tokens"] = "it is for --text_objective=language_model. Drop it."
        if objective == "classification" or (
            objective == "language_model" and not _has_prompt(flags)
        ):
            unused["max_new_tokens"] = "there is no prompt to answer. Drop it."
        return {**super().ignored_flags(flags), **unused}

    @property
    def is_language(self) -> bool:
        return self.objective != "classification"

    @property
    def generates(self) -> bool:
        return self.objective == "chat" or (self.is_language and bool(self._prompt_columns))

    @property
    def _template(self) -> Template | None:
        return None if self.prompt_template is None else Template.parse(self.prompt_template)

    @property
    def _prompt_columns(self) -> tuple[str, ...]:
        if self._template:
            return self._template.columns
        return () if self.prompt_column is None else (self.prompt_column,)

    @property
    def label(self) -> str | None:
        return None if self.is_language else "y"

    def load(self, source: DataSettings) -> FederatedData:
        if source.path is None:
            raise FlagError("data_path", "is required, as --task is text.")
        return self.load_table(source.path, source.partition_seed)

    def _layout(self) -> Layout:
        layout = Layout({}, self.client_column, header=self.header, sheet=self.sheet, task="text")
        has_messages = self.objective == "chat" and not self._prompt_columns
        return layout._replace(nested=self.column if has_messages else None)

    def load_table(self, table: Source, seed: int) -> TextData:
        """Like `load`, from a path or a pandas DataFrame."""
        snapshot = self.snapshot()
        columns = {corpus.TEXT: self.column}
        if self.is_language and self.prompt_column is not None:
            columns[corpus.PROMPT] = self.prompt_column
        if self._template:
            columns |= corpus.fields_of(self._template)
        if not self.is_language and self.label_column is not None:
            columns[corpus.LABEL] = self.label_column
        layout = self._layout()._replace(
            columns=columns,
            split=self.split_column,
            skips_files=self.skip_other_files,
            splits_copies=self.split_duplicates,
        )
        rows = corpus.read(
            table, layout, finds_split=not self.ignore_split_columns, template=self._template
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
            where=rows.where,
        )

    def encoding(self, snapshot: Snapshot) -> Encoding:
        tokenizer = library().tokenizer(snapshot)
        most = self.max_tokens or min(_USUAL_MOST_TOKENS, tokenizer.most_tokens)
        if most > tokenizer.most_tokens:
            raise FlagError(
                "text_max_tokens",
                f"is {most}, but the model reads {tokenizer.most_tokens} at most.",
            )
        kind = encoding.Marked if self.tokens == "always_bos" else _ENCODINGS[self.objective]
        return kind(tokenizer, most)

    def _writer(self, snapshot: Snapshot, texts: np.ndarray, prompts: np.ndarray | None) -> Writer:
        own = self.encoding(snapshot)
        if self.max_new_tokens + _FEWEST_GIVEN_TOKENS > (most := own.tokenizer.most_tokens):
            problem = (
                f"is {self.max_new_tokens}, but the model reads {most} tokens in all. Lower it."
            )
            raise FlagError("max_new_tokens", problem)
        return Writer(own, self.max_new_tokens, texts, prompts)

    def writer(self, data: FederatedData) -> Writer:
        assert isinstance(data, TextData)
        return self._writer(data.snapshot, data.texts, data.prompts)

    @property
    def fits_to_data(self) -> bool:
        return type(self).preprocessor is not Text.preprocessor

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        assert isinstance(data, TextData)
        own = self.encoding(data.snapshot)
        try:
            tokens = own.cached(data.texts, data.prompts, data.fingerprint)
        except RowError as error:
            raise InputError(f"{data.where(error.number)} {error}") from None
        if data.fingerprint != _STAND_IN:
            _report(tokens, own.most)
        # All rows have one width, so that clients can be pooled. The model drops the padding.
        width, padding = tokens.lengths.max(), own.tokenizer.padding

        def examples(records: Records, rng: np.random.Generator | None) -> Examples:
            x = tokens.padded(records["text"], width, padding)
            return x, x["is_scored"].sum(1, np.float32) if self.is_language else records["y"]

        return examples

    def model(self, data: FederatedData) -> Model:
        assert isinstance(data, TextData)
        objective = _OBJECTIVES.get(self.objective, self.objective)
        adds_bos = self.tokens != "usual"
        if self.objective == "chat":
            library().tokenizer(data.snapshot).end_of_turn()  # Before any download of weights.
        return library().model(data.snapshot, self.tuning, objective, data.class_names, adds_bos)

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
            texts=np.array(["a a"], object),
            prompts=np.array(["a "], object) if self.generates else None,
            snapshot=snapshot,
        )
        layout = self._layout()._replace(inputs=self._prompt_columns or (self.column,))
        if not self.generates:
            return TextPredictor(kept, layout, self.encoding(snapshot), stand_in)
        writer = functools.partial(self._writer, snapshot)
        template = self._template or (
            Template(layout.inputs, ("", "")) if self.prompt_column else None
        )
        return AnswerPredictor(kept, layout, self.encoding(snapshot), stand_in, writer, template)


def _report(tokens: Tokens, most: int) -> None:
    cut, rows = tokens.is_cut.sum(), len(tokens.lengths)
    told = f"{cut:,} of {rows:,} texts are cut at {most:,} tokens"
    if cut:
        _log.warning("%s (--text_max_tokens).", told)
    else:
        _log.info("  tokens: %s; %s", f"{len(tokens.ids):,}", told)
