"""Ways to deal examples out to clients."""

import dataclasses
import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from fedopt import rng
from fedopt.data import fingerprint
from fedopt.data.clients import ClientData, FederatedData, GroupedClients, Records, count, join
from fedopt.data.io import index_lists
from fedopt.errors import FlagError, SettingError
from fedopt.registry import Registry
from fedopt.settings import REQUIRED, Settings, setting

_MOST_POOL_BYTES = 8 * 2**30
_MOST_POOL_EXAMPLES = 50_000_000
_MOST_SHARES = 100_000_000
_MOST_DRAWS = 10_000


@dataclass(frozen=True)
class Partition(Settings, ABC):
    reads_classes: ClassVar[bool] = True

    @abstractmethod
    def apply(self, data: FederatedData, label: str | None, seed: int) -> FederatedData:
        """The data with its new clients. `label` is the feature that holds the class, if any."""

    def fingerprint(self) -> str | None:
        """Of a file that it reads."""
        return None


registry: Registry[Partition] = Registry("partition", Partition, "fedopt.data")


@registry.register("natural")
class Natural(Partition):
    """The clients that the data comes with."""

    reads_classes: ClassVar[bool] = False

    def apply(self, data: FederatedData, label: str | None, seed: int) -> FederatedData:
        if not data.has_natural_clients:
            raise FlagError(
                "partition",
                "is natural, but this data names no clients. Try --partition=iid --num_clients=10.",
            )
        return data


@dataclass(frozen=True)
class _Dealing(Partition):
    """Pools each split, and deals it out again. Every client gets a training example."""

    num_clients: int = setting(
        REQUIRED, "How many clients to make.", at_least=1, flag="num_clients"
    )

    @abstractmethod
    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        """Each example's client, given its class 0, 1, ...; split by split, training first."""

    def apply(self, data: FederatedData, label: str | None, seed: int) -> FederatedData:
        if label is None and self.reads_classes:
            raise FlagError(
                "partition",
                f"is {registry.name_of(self)}, but this task has no classes. Try --partition=iid.",
            )
        pools = _pools(data)
        if self.num_clients > (examples := count(pools["train"])):
            raise FlagError(
                "num_clients",
                f"is {self.num_clients}, but there are {examples} examples to train on. Lower it.",
            )
        classes = _classes(list(pools.values()), label if self.reads_classes else None)
        owners = self.owners(classes, rng.generator(seed, "partition"))
        width = len(str(self.num_clients - 1))
        names = [f"{number:0{width}}" for number in range(self.num_clients)]
        return _dealt(data, pools, owners, names)


@registry.register("iid")
class Iid(_Dealing):
    """Shuffled examples in equal parts."""

    reads_classes: ClassVar[bool] = False

    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        return [draws.permutation(len(split)) % self.num_clients for split in classes]


@registry.register("dirichlet")
class Dirichlet(_Dealing):
    """Each class is shared among the clients in proportions drawn from Dirichlet(alpha)."""

    alpha: float = setting(
        0.5, "Small values give each client few classes.", at_least=1e-6, at_most=1e9
    )
    balance: bool = setting(
        False, "A client that has its equal share already gets none of the later classes."
    )
    min_size: int | None = setting(
        None, "Draw anew until every client has this many training examples.", at_least=1
    )

    def _shares(self, sizes: np.ndarray, draws: np.random.Generator) -> np.ndarray:
        """A row for each class, which has this many training examples."""
        if not self.balance:
            return draws.dirichlet(np.full(self.num_clients, self.alpha), len(sizes))
        shares, held = np.zeros((len(sizes), self.num_clients)), np.zeros(self.num_clients)
        for row, size in zip(shares, sizes, strict=True):
            has_room = (held < sizes.sum() / self.num_clients) | (size == 0)
            row[has_room] = draws.dirichlet(np.full(has_room.sum(), self.alpha))
            held += row * size
        return shares

    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        sizes = np.bincount(classes[0], minlength=_count_kinds(classes, self.num_clients))
        least = self.min_size or 0
        for _ in range(_MOST_DRAWS if least * self.num_clients <= sizes.sum() else 0):
            shares = self._shares(sizes, draws)
            if (sizes @ shares).min() + len(sizes) < least:  # Rounding could not make it up.
                continue
            owners = _in_shares(classes, shares, draws)
            if np.bincount(owners[0], minlength=self.num_clients).min() >= least:
                _leave_none_empty(owners[0], self.num_clients)
                return owners
        raise FlagError(
            "partition_dirichlet_min_size",
            f"is {least}, which no draw met. Lower it or --num_clients, or raise alpha.",
        )


@registry.register("quantity")
class Quantity(_Dealing):
    """Shuffled examples, in parts whose sizes are drawn from Dirichlet(alpha)."""

    alpha: float = setting(0.5, "Small values give unequal sizes.", at_least=1e-6, at_most=1e9)

    reads_classes: ClassVar[bool] = False

    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        owners = _in_shares(
            classes, draws.dirichlet(np.full(self.num_clients, self.alpha), 1), draws
        )
        _leave_none_empty(owners[0], self.num_clients)
        return owners


@registry.register("labels")
class Labels(_Dealing):
    """Each client holds a few classes, and each class is split evenly among its holders.

    The classes are first dealt out in turn, and a client draws its others (Li et al., 2022).
    """

    per_client: int = setting(2, "Classes for each client.", at_least=1)

    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        sizes = np.bincount(classes[0], minlength=_count_kinds(classes, self.num_clients))
        trained, clients = np.flatnonzero(sizes), self.num_clients
        if not math.ceil(len(trained) / clients) <= self.per_client <= len(trained):
            raise FlagError(
                "partition_labels_per_client",
                f"is {self.per_client}, but for {clients:,} clients and {len(trained):,} classes "
                f"it must be from {math.ceil(len(trained) / clients)} to {len(trained)}.",
            )
        ranks, turns = draws.random((len(trained), clients)), np.arange(max(len(trained), clients))
        ranks[turns % len(trained), turns % clients] = -1
        holds = np.ones((len(sizes), clients), bool)
        holds[trained] = ranks.argsort(0).argsort(0) < self.per_client
        if (short := np.flatnonzero(holds[trained].sum(1) > sizes[trained])).size:
            raise FlagError(
                "partition_labels_per_client",
                f"gives a class of {sizes[trained[short[0]]]} training examples to more clients "
                "than that. Lower it, or --num_clients.",
            )
        return _in_shares(classes, holds / holds.sum(1, keepdims=True), draws)


@registry.register("file")
class FromFile(Partition):
    """The clients that a JSON file lists, each with the indices of its training examples.

    The indices count from 0. Test and validation examples are dealt in the training proportions.
    """

    path: str = setting(REQUIRED, "A list of lists of indices, or an object of them by client.")

    def validate(self) -> None:
        if not Path(self.path).expanduser().is_file():
            raise SettingError("path", f"names {self.path!r}, which is not a file.")

    def fingerprint(self) -> str:
        lists = index_lists.read(Path(self.path).expanduser())
        return fingerprint.of_value({name: sorted(own) for name, own in sorted(lists.items())})

    def apply(self, data: FederatedData, label: str | None, seed: int) -> FederatedData:
        if not data.keeps_order:
            raise FlagError(
                "partition",
                "is file, whose indices need one pool of training examples in a known order: "
                "arrays with a test split of their own and no clients, or one Dataset.",
            )
        pools, path = _pools(data), Path(self.path).expanduser()
        names, trainers = index_lists.owners(path, count(pools["train"]))
        is_listed = trainers >= 0
        classes = _classes(list(pools.values()), label)
        shares = np.zeros((_count_kinds(classes, len(names)), len(names)))
        np.add.at(shares, (classes[0][is_listed], trainers[is_listed]), 1)
        shares[~shares.any(1)] = shares.sum(0)
        draws = rng.generator(seed, "partition")
        others = _in_shares(classes[1:], shares / shares.sum(1, keepdims=True), draws)
        dealt = _dealt(data, pools, [np.maximum(trainers, 0), *others], names)
        return dataclasses.replace(
            dealt, train=GroupedClients(pools["train"], trainers, names, is_listed)
        )


@registry.register("shards")
class Shards(_Dealing):
    """Examples sorted by class and cut into equal shards, a few to each client.

    This is the pathological partition of McMahan et al. (2017).
    """

    per_client: int = setting(2, "Shards for each client.", at_least=1)

    def owners(self, classes: Sequence[np.ndarray], draws: np.random.Generator) -> list[np.ndarray]:
        train, shards = classes[0], self.num_clients * self.per_client
        if shards > len(train):
            raise FlagError(
                "partition_shards_per_client",
                f"times --num_clients makes {shards} shards, but there are {len(train)} examples "
                "to train on. Lower either.",
            )
        by_class = np.lexsort((draws.permutation(len(train)), train))
        holders = draws.permutation(shards) % self.num_clients
        owners = [np.empty(len(split), np.int64) for split in classes]
        owners[0][by_class] = holders[np.arange(len(train)) * shards // len(train)]
        # A client is tested on the classes that it trains on, in the same proportions.
        kinds = max(split.max(initial=0) for split in classes) + 1
        trainers = [np.sort(owners[0][members]) for members in _groups(train, kinds)]
        for split, owner in zip(classes[1:], owners[1:], strict=True):
            for members, among in zip(_groups(split, kinds), trainers, strict=True):
                among = among if len(among) else np.arange(self.num_clients)
                places = (_spread(len(members), draws) * len(among)).astype(np.int64)
                owner[draws.permutation(members)] = among.take(places, mode="clip")
        return owners


def _pools(data: FederatedData) -> dict[str, Records]:
    splits = {"train": data.train, "test": data.test, "validation": data.validation}
    return {name: _pooled(clients) for name, clients in splits.items() if clients}


def _dealt(
    data: FederatedData, pools: dict[str, Records], owners: list[np.ndarray], names: list[str]
) -> FederatedData:
    pairs = zip(pools.items(), owners, strict=True)
    dealt = {split: GroupedClients(pool, owner, names) for (split, pool), owner in pairs}
    return dataclasses.replace(
        data, train=dealt["train"], test=dealt["test"], validation=dealt.get("validation")
    )


def _count_kinds(classes: Sequence[np.ndarray], clients: int) -> int:
    kinds = max(split.max(initial=0) for split in classes) + 1
    if kinds * clients > _MOST_SHARES:
        raise FlagError("num_clients", f"times {kinds:,} classes is over {_MOST_SHARES:,}.")
    return kinds


def _in_shares(
    classes: Sequence[np.ndarray], shares: np.ndarray, draws: np.random.Generator
) -> list[np.ndarray]:
    """Each split's owners, given a row of the clients' shares for each class."""
    owners = [np.empty(len(split), np.int64) for split in classes]
    for split, owner in zip(classes, owners, strict=True):
        for members, row in zip(_groups(split, len(shares)), shares, strict=True):
            members, last = draws.permutation(members), np.flatnonzero(row)[-1]
            owner[members] = np.searchsorted(
                row.cumsum()[:last], _spread(len(members), draws), "right"
            )
    return owners


def _pooled(clients: ClientData) -> Records:
    sizes = clients.sizes()
    sample = clients[int(sizes.argmax())]
    size = sum(values.nbytes for values in sample.values()) / max(sizes.max(), 1) * sizes.sum()
    if sizes.sum() > _MOST_POOL_EXAMPLES or (len(clients) > 1 and size > _MOST_POOL_BYTES):
        raise FlagError(
            "partition",
            f"would pool {sizes.sum():,} examples, {size / 2**30:.1f} GiB, in memory; the limits "
            f"are {_MOST_POOL_EXAMPLES:,} and 8 GiB. Use --partition=natural.",
        )
    return join(clients)


def _classes(pools: Sequence[Records], label: str | None) -> list[np.ndarray]:
    """The labels numbered from 0, alike in all pools; without a label, all 0."""
    if label is None:
        return [np.zeros(count(pool), np.int64) for pool in pools]
    if any(label not in pool or pool[label].ndim != 1 for pool in pools):
        raise FlagError("partition", f"needs one class for each example, in the feature {label!r}.")
    distinct = np.unique(np.concatenate([pool[label] for pool in pools]))
    return [np.searchsorted(distinct, pool[label]) for pool in pools]


def _groups(values: np.ndarray, kinds: int) -> list[np.ndarray]:
    """The places of the 0s, of the 1s, and so on."""
    ends = np.bincount(values, minlength=kinds).cumsum()
    return np.split(np.argsort(values, kind="stable"), ends[:-1])


def _spread(number: int, draws: np.random.Generator) -> np.ndarray:
    """Evenly spaced points in [0, 1), so that every share is met to within one example."""
    return (np.arange(number) + draws.random()) / max(number, 1)


def _leave_none_empty(owners: np.ndarray, clients: int) -> None:
    """Gives each empty client one example of whichever is then the largest."""
    held = _groups(owners, clients)
    largest = [(-len(examples), client) for client, examples in enumerate(held)]
    heapq.heapify(largest)
    for empty in (client for client, examples in enumerate(held) if not len(examples)):
        minus_size, donor = largest[0]
        owners[held[donor][minus_size]] = empty
        heapq.heapreplace(largest, (minus_size + 1, donor))
