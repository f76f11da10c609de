"""A seeded split of each client's records in two."""

import math

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData, Records, take
from fedopt.errors import FlagError

TEST_FRACTION = 0.2
_MOST_REMEMBERED = 50_000


class _Part(ClientData):
    def __init__(
        self, whole: ClientData, fraction: float, seed: int, purpose: str, held: bool
    ) -> None:
        self.ids = whole.ids
        self._whole, self._fraction, self._held = whole, fraction, held
        self._seed, self._purpose = seed, purpose
        self._known: list[bytes] = [b""] * min(len(whole), _MOST_REMEMBERED)
        """A bit for each of a client's records. Drawing them costs more than taking the records."""

    def _held_count(self, size: int) -> int:
        # A client always keeps a record to train on.
        return max(0, min(math.floor(size * self._fraction + 0.5), size - 1))

    def size(self, index: int) -> int:
        size = self._whole.size(index)
        return self._held_count(size) if self._held else size - self._held_count(size)

    def __getitem__(self, index: int) -> Records:
        size = self._whole.size(index)
        is_remembered = 0 <= index < len(self._known)
        if not (bits := self._known[index] if is_remembered else b""):
            order = rng.generator(self._seed, self._purpose, index).permutation(size)
            is_mine = np.full(size, not self._held)
            is_mine[order[: self._held_count(size)]] = self._held
            bits = np.packbits(is_mine).tobytes()
            if is_remembered:
                self._known[index] = bits
        return take(self._whole[index], np.unpackbits(np.frombuffer(bits, np.uint8)).nonzero()[0])


def hold_out(
    clients: ClientData, fraction: float, seed: int, purpose: str
) -> tuple[ClientData, ClientData]:
    """What the clients keep, and the `fraction` of their records that is held out."""
    kept, held = (_Part(clients, fraction, seed, purpose, side) for side in (False, True))
    return kept, held


def with_test_split(
    clients: ClientData, fraction: float, seed: int, flag: str
) -> tuple[ClientData, ClientData]:
    """Training and test records, for data that comes without a test split."""
    train, test = hold_out(clients, fraction, seed, "test")
    if not test.sizes().any():
        raise FlagError(
            flag,
            f"is {fraction}, and the largest client has {clients.sizes().max()} examples, so none "
            "is left for testing. Raise it, or make larger clients.",
        )
    return train, test
