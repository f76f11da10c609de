"""How each objective makes a row of tokens of a text and its prompt."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedopt.data import cache
from fedopt.data.text import chats
from fedopt.data.text.tokens import Ids, Message, Row, RowError, Tokenizer, Tokens

_VERSION = 3
"""Raise it whenever the same texts and tokenizer would give other rows."""
_MOST_CHARACTERS_PER_TOKEN = 32
"""A text is cut at this many for each token that a row can have, before it is tokenized."""
_ROWS_AT_ONCE = 200

Texts = list[str]


@dataclass(frozen=True)
class Encoding(ABC):
    tokenizer: Tokenizer
    most: int
    """Tokens in a row, special ones included."""

    @abstractmethod
    def rows(self, texts: Texts, prompts: Texts | None) -> list[Row]:
        """To train on, and to score."""

    def questions(self, texts: Texts, prompts: Texts | None, room: int) -> list[Row]:
        """What the model is given to predict, with room for so many new tokens."""
        return self.rows(texts, prompts)

    def references(self, texts: Texts, prompts: Texts | None) -> Texts:
        """What it should write."""
        return texts

    def _starts(self, texts: Texts) -> Texts:
        return [text[: self.most * _MOST_CHARACTERS_PER_TOKEN] for text in texts]

    def _ends(self, texts: Texts) -> Texts:
        return [text[-self.most * _MOST_CHARACTERS_PER_TOKEN :] for text in texts]

    def of(self, texts: np.ndarray, prompts: np.ndarray | None) -> Tokens:
        return Tokens.of(_in_pieces(self.rows, texts, prompts))

    def to_predict(self, texts: np.ndarray, prompts: np.ndarray | None, room: int = 0) -> Tokens:
        return Tokens.of(_in_pieces(functools.partial(self.questions, room=room), texts, prompts))

    def cached(self, texts: np.ndarray, prompts: np.ndarray | None, fingerprint: str) -> Tokens:
        """Like `of`, once for each `fingerprint` of the texts."""

        def build(folder: Path) -> None:
            for name, values in self.of(texts, prompts)._asdict().items():
                np.save(folder / f"{name}.npy", values)

        how = [_VERSION, type(self).__name__, self.tokenizer.fingerprint, self.most]
        folder = cache.made("parsed", ["tokens", fingerprint, *how], build)
        return Tokens(*(np.asarray(np.load(folder / f"{n}.npy", "r")) for n in Tokens._fields))


def _in_pieces(
    encode: Callable[[Texts, Texts | None], list[Row]],
    texts: np.ndarray,
    prompts: np.ndarray | None,
) -> Iterator[list[Row]]:
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        try:
            yield encode(texts[some].tolist(), None if prompts is None else prompts[some].tolist())
        except RowError as error:
            error.number += start
            raise


def _each(make: Callable[..., Row], *columns: list) -> list[Row]:
    rows: list[Row] = []
    try:
        rows.extend(make(*cells) for cells in zip(*columns, strict=True))
    except RowError as error:
        error.number = len(rows)
        raise
    return rows


class ForClassifier(Encoding):
    def rows(self, texts: Texts, prompts: Texts | None) -> list[Row]:
        framed = zip(*self.tokenizer.framed(self._starts(texts), self.most), strict=True)
        return [Row(ids, is_cut=is_cut) for ids, is_cut in framed]


class SequenceToSequence(Encoding):
    """A row is the encoder's tokens, and then the decoder's, which are the scored ones."""

    def rows(self, texts: Texts, prompts: Texts | None) -> list[Row]:
        targets = zip(*self.tokenizer.framed(self._starts(texts), self.most, True), strict=True)
        return [
            Row(lead.ids + ids, [(len(lead.ids), len(lead.ids) + len(ids))], lead.is_cut or is_cut)
            for lead, (ids, is_cut) in zip(self.questions(texts, prompts, 0), targets, strict=True)
        ]

    def questions(self, texts: Texts, prompts: Texts | None, room: int) -> list[Row]:
        return ForClassifier(self.tokenizer, self.most).rows(prompts or [], None)


class Continuation(Encoding):
    """The prompt and the text are tokenized as one, unless a token would span the two."""

    def _lead(self) -> Ids:
        """What the tokenizer puts before any text."""
        (usual,), (plain,) = self.tokenizer.usual(["a"]), self.tokenizer.plain(["a"])
        return usual[: usual.index(plain[0])]

    def _open(self, texts: Texts) -> list[Ids]:
        return self.tokenizer.plain(texts)

    def _prompts(self, prompts: Texts) -> list[Ids]:
        """With any closing white space as it is before a word, whose token may take it in."""
        spaced = [prompt[-1:].isspace() for prompt in prompts]
        rows = self._open(
            [p + "a" * is_spaced for p, is_spaced in zip(prompts, spaced, strict=True)]
        )
        return [ids[:-1] if is_spaced else ids for ids, is_spaced in zip(rows, spaced, strict=True)]

    def _parts(self, texts: Texts, prompts: Texts) -> Iterator[tuple[Ids, Ids]]:
        """Each prompt's tokens, which generation also starts from, and its text's."""
        joined = self.tokenizer.plain(list(map(str.__add__, prompts, texts)))
        for given, ids, text in zip(self._prompts(prompts), joined, texts, strict=True):
            is_merged = ids[: len(given)] != given
            yield given, self.tokenizer.plain([text])[0] if is_merged else ids[len(given) :]

    def rows(self, texts: Texts, prompts: Texts | None) -> list[Row]:
        """A row that is too long loses the text's end and the prompt's start, the longer first."""
        lead, (_, last) = self._lead(), self.tokenizer.marks()
        room, rows = self.most - len(lead), []
        parts = self._parts(self._starts(texts), self._ends(prompts or [""] * len(texts)))
        for prompt, text in parts:
            text = text if text[-1:] == [last] else [*text, last]
            is_cut = len(prompt) + len(text) > room
            text = text[: max(room - len(prompt), room - room // 2)]
            given = lead + prompt[max(len(prompt) + len(text) - room, 0) :]
            ids = given + text
            rows.append(Row(ids, [(max(len(given), 1), len(ids))], is_cut))
        return rows

    def questions(self, texts: Texts, prompts: Texts | None, room: int) -> list[Row]:
        """The prompt, or without one the text. If it is too long, it loses its start."""
        lead, first = self._lead(), self.tokenizer.marks()[0]
        most = min(self.most, self.tokenizer.most_tokens - room) - len(lead)
        rows = self._prompts(self._ends(prompts)) if prompts else self._open(self._ends(texts))
        return [Row(lead + ids[-most:] or [first], is_cut=len(ids) > most) for ids in rows]


class Marked(Continuation):
    """A BOS token always comes first, and the prompt and the text are tokenized apart."""

    def _lead(self) -> Ids:
        return [self.tokenizer.marks()[0]]

    def _open(self, texts: Texts) -> list[Ids]:
        lead = self._lead()
        return [ids[1:] if ids[:1] == lead else ids for ids in self.tokenizer.plain(texts)]

    def _prompts(self, prompts: Texts) -> list[Ids]:
        return self._open(prompts)

    def _parts(self, texts: Texts, prompts: Texts) -> Iterator[tuple[Ids, Ids]]:
        return zip(self._open(prompts), self.tokenizer.plain(texts), strict=True)


class Chat(Encoding):
    """The texts are lists of messages in JSON; or, with prompts, the answers to those."""

    def _messages(self, text: str, prompt: str | None) -> list[Message]:
        messages = chats.parsed(text) if prompt is None else chats.exchange(prompt, text)
        return [m | {"content": self._starts([m["content"]])[0]} for m in messages]

    def rows(self, texts: Texts, prompts: Texts | None) -> list[Row]:
        def row(text: str, prompt: str | None) -> Row:
            return chats.row_of(self._messages(text, prompt), self.tokenizer, self.most)

        return _each(row, texts, prompts or [None] * len(texts))

    def questions(self, texts: Texts, prompts: Texts | None, room: int) -> list[Row]:
        """A chat that ends with an answer is asked for that answer anew."""
        most = min(self.most, self.tokenizer.most_tokens - room)

        def row(text: str, prompt: str | None) -> Row:
            messages = self._messages(text, prompt)
            asking = messages[:-1] if messages[-1]["role"] == "assistant" else messages
            (ids,) = self.tokenizer.plain([self.tokenizer.chat(asking, invites_answer=True)])
            return Row(ids[-most:], is_cut=len(ids) > most)

        return _each(row, texts, prompts or [None] * len(texts))

    def references(self, texts: Texts, prompts: Texts | None) -> Texts:
        return texts if prompts else [chats.parsed(text)[-1]["content"] for text in texts]
