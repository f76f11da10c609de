"""The rows of a split that is evaluated."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from fedopt import rng
from fedopt.data.clients import ClientData
from fedopt.rounds.rows import joined, size_of, sliced
from fedopt.tasks.base import Examples, Preprocessor

_MOST_CACHED_BYTES = 256 * 2**20


def in_chunks(parts: Iterable[Examples], size: int, most_rows: int | None) -> Iterator[Examples]:
    """The parts joined end to end, and cut every `size` rows."""
    waiting: list[Examples] = []
    held = taken = 0
    for part in parts:
        kept = len(part[1]) if most_rows is None else min(len(part[1]), most_rows - taken)
        waiting.append(sliced(part, 0, kept))
        held, taken = held + kept, taken + kept
        if held >= size:
            rows, whole = joined(waiting), held - held % size
            yield from (sliced(rows, start, start + size) for start in range(0, whole, size))
            waiting, held = [sliced(rows, whole, None)], held % size
        if taken == most_rows:
            break
    if held:
        yield joined(waiting)


class Split:
    """A split's clients, or a fixed sample of them."""

    def __init__(
        self,
        clients: ClientData,
        preprocess: Preprocessor,
        seed: int,
        most_clients: int | None,
        most_rows: int | None = None,
        keeps_apart: bool = False,
    ) -> None:
        """With `keeps_apart`, no chunk holds rows of two clients."""
        self.keeps_apart = keeps_apart
        self.clients, self._preprocess, self.most_rows = clients, preprocess, most_rows
        self._seed, self._most_clients = seed, most_clients
        self._cached: list[Examples] | None = None

    @cached_property
    def chosen(self) -> list[int]:
        """The clients that are evaluated, in order. One without examples takes no place."""
        population = len(self.clients)
        order: Iterable[int] = range(population)
        if self.most_rows is not None or (self._most_clients or population) < population:
            order = rng.generator(self._seed, "evaluation").permutation(population)
        chosen, records = [], 0
        for index in map(int, order):
            if size := self.clients.size(index):
                chosen.append(index)
                records += size
            # A record makes at least one row.
            if len(chosen) == self._most_clients or records >= (self.most_rows or math.inf):
                break
        return chosen

    def narrowed(self, is_kept: Callable[[str], bool]) -> "Split":
        """With those of the chosen clients whose ids pass."""
        chosen = [index for index in self.chosen if is_kept(self.clients.ids[index])]
        if chosen == self.chosen:
            return self
        narrow = copy.copy(self)
        narrow.chosen, narrow._cached = chosen, None
        return narrow

    def examples(self, index: int) -> Examples:
        x, y = self._preprocess(self.clients[index], None)
        return x, y

    def sizes(self) -> Iterator[tuple[int, int]]:
        """Each chosen client, and how many of its records count."""
        room = self.most_rows or math.inf
        for index in self.chosen:
            yield index, (size := int(min(self.clients.size(index), room)))
            room -= size

    def by_client(self) -> Iterator[tuple[int, Examples]]:
        room = self.most_rows
        for index in self.chosen:
            examples = sliced(self.examples(index), 0, room)
            yield index, examples
            if room is not None and (room := room - len(examples[1])) == 0:
                return

    def pooled(self, rows: int) -> Iterator[Examples]:
        """In chunks of this many rows, which must be the same in every call."""
        if self.keeps_apart:
            for _, examples in self.by_client():
                yield from in_chunks([examples], rows, None)
            return
        if self._cached is not None:
            yield from self._cached
            return
        records = min(sum(map(self.clients.size, self.chosen)), self.most_rows or math.inf)
        kept: list[Examples] | None = []
        size = seen = 0
        for chunk in in_chunks(map(self.examples, self.chosen), rows, self.most_rows):
            size, seen = size + size_of(chunk), seen + len(chunk[1])
            # Rows that will not all fit are not worth holding until that is certain.
            if kept is not None and size * max(records / seen, 1) <= _MOST_CACHED_BYTES:
                kept.append(chunk)
            else:
                kept = None
            yield chunk
        self._cached = kept
