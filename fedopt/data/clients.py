"""Populations of clients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fedopt.errors import InputError

Records: TypeAlias = dict[str, np.ndarray]
"""A client's features by name, each with one entry per record on axis 0."""
Examples: TypeAlias = tuple[Any, np.ndarray]
"""Inputs and targets, one row each on axis 0. The inputs are an array, or a dict of arrays."""
Preprocessor: TypeAlias = Callable[[Records, np.random.Generator | None], Examples]


def count(records: Records) -> int:
    return len(next(iter(records.values())))


def take(records: Records, indices: np.ndarray) -> Records:
    # `take` is the quicker, but would first copy the whole of an array that is not contiguous.
    return {
        name: values.take(indices, 0) if values.flags.c_contiguous else values[indices]
        for name, values in records.items()
    }


def join(parts: Iterable[Records]) -> Records:
    listed = list(parts)
    if len(listed) == 1:
        return listed[0]
    return {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}


class ClientData(ABC):
    """A lazy sequence of clients, sorted by id as strings. Several threads may read it at once."""

    ids: Sequence[str]

    @abstractmethod
    def __getitem__(self, index: int) -> Records: ...

    def size(self, index: int) -> int:
        """How many records a client has. Override it where that is known without reading them."""
        return count(self[index])

    def sizes(self) -> np.ndarray:
        """Every client's `size`."""
        return np.array([self.size(index) for index in range(len(self))], np.int64)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Records]:
        return (self[index] for index in range(len(self)))


def _features(records: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    for name, values in records.items():
        if isinstance(values, Mapping):
            yield from ((f"{name}/{key}", part) for key, part in _features(values))
        else:
            yield name, np.asarray(values)


class InMemoryClients(ClientData):
    """Clients from a mapping of id to records.

    Inputs `x` that are a dict of arrays become the features `x/NAME`, and reach a model as a dict.
    """

    def __init__(self, clients: Mapping[str, Records]) -> None:
        self.ids = sorted(clients)
        self._records = [dict(_features(clients[client])) for client in self.ids]
        for client, records in zip(self.ids, self._records, strict=True):
            lengths = {name: len(values) for name, values in records.items()}
            if len(set(lengths.values())) != 1:
                raise InputError(f"Client {client!r} has features of unequal lengths: {lengths}.")

    def __getitem__(self, index: int) -> Records:
        return self._records[index]


class GroupedClients(ClientData):
    """Clients that share one pool of records. `owners` gives each record's place in `names`.

    `among` marks the records that they have, if not all.
    """

    def __init__(
        self,
        pool: Records,
        owners: np.ndarray,
        names: Sequence[str],
        among: np.ndarray | None = None,
    ) -> None:
        owners = owners if among is None else owners[among]
        sizes = np.bincount(owners, minlength=len(names))
        present = sorted(np.flatnonzero(sizes).tolist(), key=names.__getitem__)
        self.ids = [names[owner] for owner in present]
        rows = np.argsort(owners, kind="stable")
        rows = rows if among is None else np.flatnonzero(among)[rows]
        self._pool, self._rows = pool, rows.astype(np.min_scalar_type(rows.max(initial=0)))
        self._sizes, self._ends = sizes[present], sizes.cumsum()[present]

    def __getitem__(self, index: int) -> Records:
        end = self._ends.item(index)
        return take(self._pool, self._rows[end - self.size(index) : end])

    def size(self, index: int) -> int:
        return self._sizes.item(index)


class MappedClients(ClientData):
    """Other clients, whose records pass through a function that keeps their number."""

    def __init__(self, clients: ClientData, function: Callable[[Records], Records]) -> None:
        self.ids = clients.ids
        self._clients = clients
        self._function = function

    def __getitem__(self, index: int) -> Records:
        return self._function(self._clients[index])

    def size(self, index: int) -> int:
        return self._clients.size(index)


class MarkedClients(ClientData):
    """Other clients with one more feature, whose `values` are for all their records in order."""

    def __init__(self, clients: ClientData, name: str, values: np.ndarray) -> None:
        self.ids = clients.ids
        self._clients, self._name = clients, name
        self._values = np.split(values, clients.sizes().cumsum()[:-1])

    def __getitem__(self, index: int) -> Records:
        return self._clients[index] | {self._name: self._values[index]}

    def size(self, index: int) -> int:
        return len(self._values[index])


@dataclass(frozen=True)
class FederatedData:
    """A task's splits."""

    train: ClientData
    test: ClientData
    validation: ClientData | None = None
    fingerprint: str = ""
    """Changes whenever the data does. Left empty, it is computed by reading every client."""
    has_natural_clients: bool = True
    """False for a pool of examples, held as one client, that only a partition can divide."""
    class_names: Sequence[str] = ()
    """What the classes 0, 1, ... are called, where the data says so."""
    input_names: Sequence[str] = ()
    """What the model's inputs are called, in their order, where the data says so."""
    keeps_order: bool = field(default=False, kw_only=True)
    """Whether `train` is one client with all the source's training examples, in their order.
    --partition=file needs that."""
    server: Records | None = field(default=None, kw_only=True, compare=False)
    """What --server_examples has taken from the training clients."""
