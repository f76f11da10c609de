"""Finds the examples that are copies of one another, and not alike by chance.

Each function gives every example the number of its group of copies, or `ALONE`.
"""

import hashlib
import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np

from fedopt.data.clients import ClientData, MarkedClients, Records, join

_log = logging.getLogger(__name__)

COPY_GROUP = "copy_group"
"""The feature that holds those numbers. Examples that share one are held out together."""
ALONE = -1

_MARGIN = 4
"""How many times more repeats there must be than chance explains."""
_LEAST_SURPRISE = math.log(100)
_LARGEST_SHARE = 0.1
"""An example that fills more of the data is its common case, and belongs on both sides."""
_MOST_COLUMNS_VARIED = 32
_MOST_VALUES_ALIKE_BY_CHANCE = 256
_LONGEST_STOCK_PHRASE = 32
_FEW_TEXTS = 50


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _repeats(keys: np.ndarray) -> np.ndarray:
    """How many others have each one's key."""
    codes = _codes(keys)
    return np.bincount(codes)[codes] - 1


def _groups(keys: np.ndarray, is_no_chance: np.ndarray | bool = True) -> np.ndarray:
    repeats = _repeats(keys)
    is_copy = is_no_chance & (repeats > 0) & (repeats < _LARGEST_SHARE * len(keys))
    return np.where(is_copy, _codes(keys), ALONE).astype(np.int32)


def key_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def _terms(column: np.ndarray, place: int) -> np.ndarray:
    """A random number for each value. A row's key is their sum, so a column can be taken out."""
    codes = _codes(column)
    return np.random.PCG64(place).random_raw(codes.max(initial=0) + 1)[codes]


def _may_repeat(columns: Sequence[np.ndarray]) -> bool:
    """Equal rows have equal weighted sums. That takes one sort, and most tables end here."""
    sums, draws = np.zeros(len(columns[0])), np.random.default_rng(0)
    for column in columns:
        if column.dtype.kind in "biuf":
            sums += draws.random() * np.where(np.isfinite(column), column, 0).astype(np.float64)
    sums.sort()
    return not (sums[1:] > sums[:-1]).all()


def of_columns(columns: Sequence[np.ndarray]) -> np.ndarray:
    """For the rows of a table, whose last column is the label.

    Chance is reckoned twice: as if the inputs were independent; and, as they seldom are, from the
    rows that differ in a single column, of which chance makes many and copying none.
    """
    size = len(columns[0])
    if not _may_repeat(columns):
        return np.full(size, ALONE, np.int32)
    keys = np.zeros(size, np.uint64)
    for place, column in enumerate(columns):
        keys += _terms(column, place)
    if not (repeats := _repeats(keys)).any():
        return np.full(size, ALONE, np.int32)
    by_chance, by_neighbours = np.full(size, size - 1.0), []
    step = -(-len(columns) // _MOST_COLUMNS_VARIED)
    for column in columns[:-1]:  # The label may follow from the inputs.
        by_chance *= _repeats(column) / (size - 1)
    is_rare = _MARGIN * by_chance < np.maximum(repeats, 1)
    for place in range(len(columns) - 1, -1, -step):
        alike = _repeats(columns[place])
        neighbours = _repeats(keys - _terms(columns[place], place)) - repeats
        by_neighbours.append(
            _pairs((neighbours * alike / np.maximum(size - 1 - alike, 1))[is_rare])
        )
    found = (repeats[is_rare] > 0).sum() / 2
    expected = max(_pairs(by_chance[is_rare]), *by_neighbours)
    return _groups(keys, is_rare & _is_beyond_chance(found, expected))


def _pairs(repeats: np.ndarray) -> float:
    """Half the number of rows that will recur, given how many repeats each can expect."""
    return float(-np.expm1(-repeats).sum() / 2)


def _is_beyond_chance(found: float, expected: float) -> bool:
    if found <= _MARGIN * expected or not expected:
        return bool(found > _MARGIN * expected)
    # Chernoff's bound on a Poisson count, so that a lone pair in a small table proves nothing.
    return found * math.log(found / expected) - found + expected > _LEAST_SURPRISE


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """People repeat short phrases. Yet most phrases occur once, unless they were copied."""
    contents = [text.strip().encode(errors="replace") for text in texts]
    keys = np.array(list(map(key_of, contents)), np.uint64)
    counts = np.unique(keys, return_counts=True)[1]
    most_recur = (counts > 1).sum() > max(len(counts) / 2, _FEW_TEXTS)
    return _groups(keys, most_recur | (np.array(list(map(len, contents))) > _LONGEST_STOCK_PHRASE))


def of_keys(keys: np.ndarray) -> np.ndarray:
    """For examples that are too large to be alike by chance, from a `key_of` each."""
    return _groups(keys)


def of_arrays(clients: ClientData) -> np.ndarray:
    """For the examples `x` and `y` of all clients, in their order."""
    holders = np.flatnonzero(clients.sizes()).tolist()
    keys = np.array([key_of(x.tobytes()) for i in holders for x in clients[i]["x"]], np.uint64)
    if clients[holders[0]]["x"][0].size > _MOST_VALUES_ALIKE_BY_CHANCE or not _repeats(keys).any():
        return of_keys(keys)
    pool: Records = join(clients[index] for index in holders)
    return of_columns([*pool["x"].reshape(len(keys), -1).T, pool["y"]])


def account(groups: np.ndarray) -> str:
    copied = groups[groups != ALONE]
    return (
        f"  copies: {len(copied):,} examples are {len(np.unique(copied)):,} over again; "
        "an example is held out only with all its copies"
    )


def marked(clients: ClientData, groups: np.ndarray) -> ClientData:
    """The clients with their examples' groups, if any example has copies."""
    if (groups == ALONE).all():
        return clients
    _log.info("%s", account(groups))
    return MarkedClients(clients, COPY_GROUP, groups)
