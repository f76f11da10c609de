"""Finds a file that pools the clients' files beside it, and so is no client of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedopt.data.io.layout import HELD_OUT
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

FEWEST_FILES = 3
_MOST_TRIED = 8
"""A pooled file is among the largest of its split."""
_FEW_VALUES = 20


class Examples(NamedTuple):
    """What a file has for one split."""

    name: str
    split: str
    keys: np.ndarray
    """A number for each example, which is the same for its copies."""


class _Pool(NamedTuple):
    place: int
    members: np.ndarray
    is_certain: bool


class _Tally:
    """How often each file has each different example."""

    def __init__(self, files: Sequence[Examples]) -> None:
        self.sizes = np.array([len(file.keys) for file in files])
        distinct, codes = np.unique(np.concatenate([f.keys for f in files]), return_inverse=True)
        self._width = len(distinct)
        holders = np.repeat(np.arange(len(files)), self.sizes)
        pairs, self._counts = np.unique(holders * self._width + codes, return_counts=True)
        self._holders, self._codes = np.divmod(pairs, self._width)

    def of(self, places: np.ndarray) -> np.ndarray:
        """How often these files together have each example."""
        own = np.isin(self._holders, places)
        return np.bincount(self._codes[own], self._counts[own], self._width)

    def shares_within(self, counts: np.ndarray) -> np.ndarray:
        """The share of each file's examples that are among these."""
        found = np.minimum(self._counts, counts[self._codes])
        return np.bincount(self._holders, found, len(self.sizes)) / np.maximum(self.sizes, 1)


def _as_pool(tally: _Tally, place: int, peers: np.ndarray, held_out: np.ndarray) -> _Pool | None:
    """`peers` marks the other files of its split, and `held_out` any more that it may pool."""
    counts, size = tally.of(np.array([place])), tally.sizes[place]
    shares = tally.shares_within(counts) * (tally.sizes < size)
    distinct = int(np.count_nonzero(counts))
    if distinct < 2 or not (shares[peers] > 0.5).any():
        return None
    # Among a few different values, a large client has a small one's rows by chance.
    is_varied = 2 * distinct > size
    for among in (peers, peers | held_out):
        members = np.flatnonzero(among & (shares == 1))
        if len(members) > 1 and peers[members].any() and (tally.of(members) == counts).all():
            return _Pool(place, members, is_varied or distinct > _FEW_VALUES)
    members = np.flatnonzero((peers | held_out) & (shares > 0.5))
    if is_varied and len(members) > 1 and 2 * np.minimum(tally.of(members), counts).sum() > size:
        return _Pool(place, members, is_certain=False)
    return None


def _pools(files: Sequence[Examples]) -> Iterator[_Pool]:
    tally = _Tally(files)
    splits = np.array([file.split if file.split in HELD_OUT else "train" for file in files])
    is_left = np.ones(len(files), bool)
    by_size = np.argsort(tally.sizes, kind="stable")
    # The smaller first, so that a pool of pools is compared with the clients' own files.
    for split in (*HELD_OUT, "train"):
        for place in by_size[splits[by_size] == split][-_MOST_TRIED:].tolist():
            held_out = is_left & (splits != "train") & (split == "train")
            if pool := _as_pool(tally, place, is_left & (splits == split), held_out):
                is_left[place] = False
                yield pool


def left_out(files: Sequence[Examples], task: str, skips_files: bool) -> dict[int, str]:
    """The pooled files' places, each with a warning. One that is in doubt is refused."""
    warnings = {}
    for place, members, is_certain in _pools(files):
        name, names = files[place].name, some_of([files[member].name for member in members], 6)
        if not is_certain and not skips_files:
            raise InputError(
                f"Most or all of the examples in {name} are also in {names}, so it seems to pool "
                f"those files. To go on without it, add --{task}_skip_other_files; if it is a "
                f"client of its own, add --{task}_split_duplicates."
            )
        warnings[place] = f"Not used, as it is a pooled copy of {names}: {name}."
    return warnings
