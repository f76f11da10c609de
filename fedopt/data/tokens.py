"""Texts as token ids. They lie end to end, and are padded only when they are used."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from fedopt.data import cache

_VERSION = 1
"""Raise it whenever the same texts and tokenizer would give other rows."""
_TEXTS_AT_ONCE = 2000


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

    def plain(self, texts: Sequence[str]) -> list[list[int]]:
        """Without special tokens, and uncut."""

    def framed(self, texts: Sequence[str], most: int) -> tuple[list[list[int]], list[bool]]:
        """With the special tokens that a classifier expects; and whether each was cut."""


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


class Encoding(NamedTuple):
    tokenizer: Tokenizer
    most: int
    """Tokens in a row, special ones included."""
    is_language: bool

    def of(self, texts: np.ndarray, prompts: np.ndarray | None) -> Tokens:
        pieces = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = slice(start, start + _TEXTS_AT_ONCE)
            if self.is_language:
                rows, unscored, is_cut = self._continued(
                    texts[some].tolist(), None if prompts is None else prompts[some].tolist()
                )
            else:
                (rows, is_cut), unscored = (
                    self.tokenizer.framed(texts[some].tolist(), self.most),
                    [],
                )
            parts = (list(itertools.chain(*rows)), list(map(len, rows)), unscored, is_cut)
            pieces.append([np.array(part, np.int32) for part in parts])
        ids, lengths, given, cut = map(np.concatenate, zip(*pieces, strict=True))
        return Tokens(ids, lengths, lengths.cumsum(dtype=np.int64) - lengths, given, cut > 0)

    def _continued(
        self, texts: list[str], prompts: list[str] | None
    ) -> tuple[list[list[int]], list[int], list[bool]]:
        """The first mark, the prompt, the text and the last mark.

        A row that is too long loses the text's end and the prompt's start, the longer one first.
        """
        first, last = self.tokenizer.marks()
        leads = [[]] * len(texts) if prompts is None else self.tokenizer.plain(prompts)
        rows, unscored, is_cut, room = [], [], [], self.most - 1
        for prompt, text in zip(leads, self.tokenizer.plain(texts), strict=True):
            # Chat templates write the marks out.
            prompt = prompt[1:] if prompt[:1] == [first] else prompt
            text = text if text[-1:] == [last] else [*text, last]
            is_cut.append(len(prompt) + len(text) > room)
            text = text[: max(room - len(prompt), room - room // 2)]
            prompt = prompt[max(len(prompt) + len(text) - room, 0) :]
            rows.append([first, *prompt, *text])
            unscored.append(1 + len(prompt))
        return rows, unscored, is_cut

    def cached(self, texts: np.ndarray, prompts: np.ndarray | None, fingerprint: str) -> Tokens:
        """Like `of`, once for each `fingerprint` of the texts."""

        def build(folder: Path) -> None:
            for name, values in self.of(texts, prompts)._asdict().items():
                np.save(folder / f"{name}.npy", values)

        recipe = ["tokens", _VERSION, fingerprint, self.tokenizer.fingerprint, *self[1:]]
        folder = cache.made("parsed", recipe, build)
        return Tokens(*(np.asarray(np.load(folder / f"{n}.npy", "r")) for n in Tokens._fields))
