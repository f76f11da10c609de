"""A seeded split of each client's records in two.

Two features of the records, which stay with them through any partition, have a say in it: `TIME`
and `COPY_GROUP`.
"""

import math

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData, Records, join, take
from fedopt.data.copies import ALONE, COPY_GROUP
from fedopt.errors import FlagError, InputError

TEST_FRACTION = 0.2
TIME = "time_rank"
"""The feature that orders records in time. The latest are held out."""
_MOST_REMEMBERED = 50_000


def _held_count(size: int, fraction: float) -> int:
    # A client always keeps a record to train on.
    return max(0, min(math.floor(size * fraction + 0.5), size - 1))


def _drawn(size: int, fraction: float, draws: np.random.Generator) -> np.ndarray:
    is_held = np.zeros(size, bool)
    is_held[draws.permutation(size)[: _held_count(size, fraction)]] = True
    return is_held


def _latest(times: np.ndarray, fraction: float) -> np.ndarray:
    """As near to the share as can be, with the records of one moment on one side."""
    moments, starts = np.unique(np.sort(times), return_index=True)
    wanted = _held_count(len(times), fraction)
    if not wanted or len(moments) < 2:
        return np.zeros(len(times), bool)
    return times >= moments[1:][abs(len(times) - starts[1:] - wanted).argmin()]


class _Part(ClientData):
    def __init__(
        self, whole: ClientData, fraction: float, seed: int, purpose: str, held: bool
    ) -> None:
        self.ids = whole.ids
        self._whole, self._fraction, self._held = whole, fraction, held
        self._seed, self._purpose = seed, purpose
        self._known: list[bytes] = [b""] * min(len(whole), _MOST_REMEMBERED)
        """A bit for each of a client's records. Drawing them costs more than taking the records."""

    def size(self, index: int) -> int:
        size = self._whole.size(index)
        held = _held_count(size, self._fraction)
        return held if self._held else size - held

    def __getitem__(self, index: int) -> Records:
        size = self._whole.size(index)
        is_remembered = 0 <= index < len(self._known)
        if not (bits := self._known[index] if is_remembered else b""):
            draws = rng.generator(self._seed, self._purpose, index)
            bits = np.packbits(_drawn(size, self._fraction, draws) == self._held).tobytes()
            if is_remembered:
                self._known[index] = bits
        return take(self._whole[index], np.unpackbits(np.frombuffer(bits, np.uint8)).nonzero()[0])


class _Chosen(ClientData):
    """The records that a mask, over those of all clients in order, marks."""

    def __init__(self, whole: ClientData, mask: np.ndarray) -> None:
        self.ids = whole.ids
        self._whole, self._masks = whole, np.split(mask, whole.sizes().cumsum()[:-1])

    def size(self, index: int) -> int:
        return int(self._masks[index].sum())

    def __getitem__(self, index: int) -> Records:
        return take(self._whole[index], np.flatnonzero(self._masks[index]))


def _held(clients: ClientData, fraction: float, seed: int, purpose: str) -> np.ndarray:
    """Marks the held-out records of all clients. A copy goes where its first occurrence does."""
    marks = [{n: rows[n] for n in (TIME, COPY_GROUP) if n in rows} for rows in clients]
    sizes = clients.sizes()
    first = np.arange(sizes.sum())
    if COPY_GROUP in marks[0]:
        groups = np.concatenate([own[COPY_GROUP] for own in marks])
        _, starts, places = np.unique(groups, return_index=True, return_inverse=True)
        first = np.where(groups == ALONE, first, starts[places])
    is_held = np.zeros(len(first), bool)
    spans = np.split(np.arange(len(first)), sizes.cumsum()[:-1])
    for index, (span, own) in enumerate(zip(spans, marks, strict=True)):
        if TIME in own:
            is_held[span] = _latest(own[TIME], fraction)
        else:
            firsts = span[first[span] == span]
            is_held[firsts] = _drawn(len(firsts), fraction, rng.generator(seed, purpose, index))
    for span in filter(len, spans):
        if is_held[first[span]].all():  # It has only copies, and still needs one to train on.
            is_held[first[span[0]]] = False
    return is_held[first]


def hold_out(
    clients: ClientData, fraction: float, seed: int, purpose: str
) -> tuple[ClientData, ClientData]:
    """What the clients keep, and the `fraction` of their records that is held out."""
    if len(clients) and clients[0].keys() & {TIME, COPY_GROUP}:
        is_held = _held(clients, fraction, seed, purpose)
        return _Chosen(clients, ~is_held), _Chosen(clients, is_held)
    kept, held = (_Part(clients, fraction, seed, purpose, side) for side in (False, True))
    return kept, held


def taken_for_server(clients: ClientData, count: int, seed: int) -> tuple[ClientData, Records]:
    """What the clients keep, and a uniform sample of all their records. None loses its last."""
    sizes, draws = clients.sizes(), rng.generator(seed, "server examples")
    is_spare = np.ones(sizes.sum(), bool)
    filled = np.flatnonzero(sizes)
    is_spare[(sizes.cumsum() - sizes)[filled] + draws.integers(sizes[filled])] = False
    if count > is_spare.sum():
        raise FlagError(
            "server_examples", f"is {count:,}, but the clients can spare only {is_spare.sum():,}."
        )
    is_taken = np.zeros_like(is_spare)
    is_taken[draws.choice(np.flatnonzero(is_spare), count, replace=False)] = True
    taken = _Chosen(clients, is_taken)
    return _Chosen(clients, ~is_taken), join(taken[i] for i in filled.tolist() if taken.size(i))


def with_test_split(
    clients: ClientData, fraction: float, seed: int, flag: str
) -> tuple[ClientData, ClientData]:
    """Training and test records, for data that comes without a test split."""
    train, test = hold_out(clients, fraction, seed, "test")
    if not test.sizes().any():
        if TIME in clients[0] and all(len(set(rows[TIME].tolist())) < 2 for rows in clients):
            raise InputError("All of each client's rows have one time, so none is the latest.")
        raise FlagError(
            flag,
            f"is {fraction}, and the largest client has {clients.sizes().max()} examples, so none "
            "is left for testing. Raise it, or make larger clients.",
        )
    return train, test
