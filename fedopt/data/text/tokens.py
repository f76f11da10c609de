"""Texts as token ids. They lie end to end, and are padded only when they are used."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

Ids = list[int]
Message = dict[str, str]


class RowError(Exception):
    """What is wrong with one example, to follow "In FILE, row N"."""

    number: int
    """Its place among the texts."""


class Tokenizer(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def most_tokens(self) -> int:
        """That the model can read."""

    @property
    def padding(self) -> int: ...

    def marks(self) -> tuple[int, int]:
        """The BOS token, or else the EOS token; and the EOS token."""

    def plain(self, texts: Sequence[str]) -> list[Ids]:
        """Without special tokens, and uncut."""

    def usual(self, texts: Sequence[str]) -> list[Ids]:
        """With the special tokens that it adds by itself, and uncut."""

    def framed(
        self, texts: Sequence[str], most: int, is_target: bool = False
    ) -> tuple[list[Ids], list[bool]]:
        """Like `usual`, cut as the tokenizer cuts; and whether each was."""

    def chat(self, messages: Sequence[Message], invites_answer: bool = False) -> str:
        """By the model's own template."""

    def end_of_turn(self) -> int:
        """The token with which that template ends what the assistant says."""

    def text_of(self, ids: Sequence[int], with_special: bool = False) -> str: ...


class Row(NamedTuple):
    ids: Ids
    scored: Sequence[tuple[int, int]] = ()
    """Where each stretch of scored tokens starts and stops."""
    is_cut: bool = False


def shared_start(first: Ids, second: Ids) -> int:
    """How many tokens they begin with alike."""
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class Tokens(NamedTuple):
    ids: np.ndarray
    is_scored: np.ndarray
    """For each of `ids`; or empty, where no token is."""
    lengths: np.ndarray
    offsets: np.ndarray
    """Where each row starts in `ids`."""
    is_cut: np.ndarray

    @classmethod
    def of(cls, pieces: Iterable[Sequence[Row]]) -> "Tokens":
        """Piece by piece, as lists of Python's numbers take many times the room of an array."""
        parts = zip(*map(_as_arrays, pieces), strict=True)
        ids, is_scored, lengths, is_cut = map(np.concatenate, parts)
        offsets = lengths.cumsum(dtype=np.int64) - lengths
        return cls(ids, is_scored if is_scored.any() else is_scored[:0], lengths, offsets, is_cut)

    def padded(self, numbers: np.ndarray, width: int, padding: int) -> dict[str, np.ndarray]:
        """These rows, as a model takes them."""
        positions = np.arange(width)
        is_real = positions < self.lengths[numbers, None]
        places = (self.offsets[numbers, None] + positions)[is_real]
        x = {"input_ids": np.full(is_real.shape, padding, np.int32), "attention_mask": is_real}
        x["input_ids"][is_real] = self.ids[places]
        if len(self.is_scored):
            x["is_scored"] = is_real.copy()
            x["is_scored"][is_real] = self.is_scored[places]
        return x


def _as_arrays(rows: Sequence[Row]) -> tuple[np.ndarray, ...]:
    ids = np.fromiter(itertools.chain.from_iterable(row.ids for row in rows), np.int32)
    lengths = np.array([len(row.ids) for row in rows], np.int32)
    is_scored = np.zeros(len(ids), bool)
    for row, offset in zip(rows, (lengths.cumsum() - lengths).tolist(), strict=True):
        for start, stop in row.scored:
            is_scored[offset + start : offset + stop] = True
    return ids, is_scored, lengths, np.array([row.is_cut for row in rows], bool)
