"""Texts as token ids. They lie end to end, and are padded only when they are used."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from fedopt.data import cache

_VERSION = 1
"""Raise it whenever the same texts and tokenizer would give other rows."""
_TEXTS_AT_ONCE = 2000

Ids = list[int]


class Tokenizer(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def most_tokens(self) -> int:
        """That the model can read."""

    @property
    def padding(self) -> int: ...

    def marks(self) -> tuple[int, int]:
        """What begins and what ends a text, for a language model."""

    def plain(self, texts: Sequence[str]) -> list[Ids]:
        """Without special tokens, and uncut."""

    def framed(self, texts: Sequence[str], most: int) -> tuple[list[Ids], list[bool]]:
        """With the special tokens that a classifier expects; and whether each was cut."""

    def text_of(self, token: int) -> str: ...


class Tokens(NamedTuple):
    ids: np.ndarray
    lengths: np.ndarray
    offsets: np.ndarray
    """Where each text starts in `ids`."""
    unscored: np.ndarray
    """For a language model: how many of each text's first tokens are given, and not predicted."""
    is_cut: np.ndarray

    def padded(self, numbers: np.ndarray, width: int, padding: int) -> dict[str, np.ndarray]:
        """These texts, as a model takes them."""
        positions = np.arange(width)
        is_real = positions < self.lengths[numbers, None]
        ids = np.full(is_real.shape, padding, np.int32)
        ids[is_real] = self.ids[(self.offsets[numbers, None] + positions)[is_real]]
        x = {"input_ids": ids, "attention_mask": is_real}
        if len(self.unscored):
            x["is_scored"] = is_real & (positions >= self.unscored[numbers, None])
        return x


class _Rows(NamedTuple):
    ids: list[Ids]
    unscored: list[int]
    is_cut: list[bool]


def _in_pieces(
    encode: Callable[[list[str], list[str] | None], _Rows],
    texts: np.ndarray,
    prompts: np.ndarray | None,
) -> Tokens:
    """Lists of Python's numbers take many times the room of an array."""
    pieces = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = slice(start, start + _TEXTS_AT_ONCE)
        rows = encode(texts[some].tolist(), None if prompts is None else prompts[some].tolist())
        parts = (list(itertools.chain(*rows.ids)), list(map(len, rows.ids)), *rows[1:])
        pieces.append([np.array(part, np.int32) for part in parts])
    ids, lengths, unscored, cut = map(np.concatenate, zip(*pieces, strict=True))
    return Tokens(ids, lengths, lengths.cumsum(dtype=np.int64) - lengths, unscored, cut > 0)


class TokenEncoding(NamedTuple):
    tokenizer: Tokenizer
    most: int
    """Tokens in a row, special ones included."""
    is_language: bool

    def of(self, texts: np.ndarray, prompts: np.ndarray | None) -> Tokens:
        return _in_pieces(self._scored if self.is_language else self._framed, texts, prompts)

    def to_predict(self, texts: np.ndarray, prompts: np.ndarray | None) -> Tokens:
        """Like `of`, but a language model's texts are left open, for the token that comes next."""
        return _in_pieces(self._open if self.is_language else self._framed, texts, prompts)

    def _framed(self, texts: list[str], prompts: list[str] | None) -> _Rows:
        rows, is_cut = self.tokenizer.framed(texts, self.most)
        return _Rows(rows, [], is_cut)

    def _pairs(self, texts: list[str], prompts: list[str] | None) -> Iterator[tuple[Ids, Ids]]:
        """Each prompt and text, without the marks, which chat templates write out."""
        first, last = self.tokenizer.marks()
        leads = [[]] * len(texts) if prompts is None else self.tokenizer.plain(prompts)
        for prompt, text in zip(leads, self.tokenizer.plain(texts), strict=True):
            yield (
                prompt[1:] if prompt[:1] == [first] else prompt,
                text[:-1] if text[-1:] == [last] else text,
            )

    def _scored(self, texts: list[str], prompts: list[str] | None) -> _Rows:
        """The first mark, the prompt, the text and the last mark.

        A row that is too long loses the text's end and the prompt's start, the longer one first.
        """
        (first, last), room, made = self.tokenizer.marks(), self.most - 1, _Rows([], [], [])
        for prompt, text in self._pairs(texts, prompts):
            made.is_cut.append(len(prompt) + len(text) + 1 > room)
            text = [*text, last][: max(room - len(prompt), room - room // 2)]
            prompt = prompt[max(len(prompt) + len(text) - room, 0) :]
            made.ids.append([first, *prompt, *text])
            made.unscored.append(1 + len(prompt))
        return made

    def _open(self, texts: list[str], prompts: list[str] | None) -> _Rows:
        """The first mark, the prompt and the text. A row that is too long loses its start."""
        (first, _), room = self.tokenizer.marks(), self.most - 1
        rows = [prompt + text for prompt, text in self._pairs(texts, prompts)]
        return _Rows([[first, *row[-room:]] for row in rows], [], [len(row) > room for row in rows])

    def cached(self, texts: np.ndarray, prompts: np.ndarray | None, fingerprint: str) -> Tokens:
        """Like `of`, once for each `fingerprint` of the texts."""

        def build(folder: Path) -> None:
            for name, values in self.of(texts, prompts)._asdict().items():
                np.save(folder / f"{name}.npy", values)

        recipe = ["tokens", _VERSION, fingerprint, self.tokenizer.fingerprint, *self[1:]]
        folder = cache.made("parsed", recipe, build)
        return Tokens(*(np.asarray(np.load(folder / f"{n}.npy", "r")) for n in Tokens._fields))
