"""A user's PyTorch `Dataset`s as clients. A record is only an item's number."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt.data import contents
from fedopt.errors import InputError

WHOLE = "all"
"""The id of a split's one client, if it names none."""


@dataclass(frozen=True, eq=False)
class TorchData:
    """What `from_torch` gives. Items are numbered through all the datasets, end to end."""

    datasets: Sequence[Any]
    names: Sequence[str]
    """What messages call each dataset."""
    splits: Mapping[str, Mapping[str, np.ndarray]]
    """The numbers of each client's items."""
    has_clients: bool
    labels: np.ndarray | None
    collate_fn: Callable[[list[Any]], Any] | None

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.datasets)])

    @property
    def digest(self) -> str:
        """Of the clients, and of all that the datasets hold or name. No item is loaded."""
        digest = hashlib.sha256()
        for part in (self.splits, self.labels, self.collate_fn, *self.datasets):
            digest.update(contents.digest_of(part).encode())
        return digest.hexdigest()


def _is_dataset(given: object) -> bool:
    kinds = {kind.__name__ for kind in type(given).__mro__}
    if isinstance(given, Mapping | str) or "DataLoader" in kinds:
        return False
    if isinstance(given, list | tuple):  # A list of items is a dataset too.
        first = given[0] if given else given
        is_source = hasattr(first, "__getitem__") or hasattr(first, "__iter__")
        is_row = (
            isinstance(first, list) and bool(first) and not isinstance(first[0], tuple | Mapping)
        )
        return isinstance(first, tuple | Mapping | str) or is_row or not is_source
    return "IterableDataset" not in kinds and hasattr(given, "__getitem__")


def _checked(name: str, dataset: Any) -> Any:
    kinds = {kind.__name__ for kind in type(dataset).__mro__}
    if "IterableDataset" in kinds:
        raise InputError(
            f"{name} is an IterableDataset, but items are shuffled and loaded by their index. "
            "Give it `__getitem__` and `__len__`, and derive it from Dataset."
        )
    if "DataLoader" in kinds:
        raise InputError(f"{name} is a DataLoader. Give its `dataset`, and its `collate_fn`.")
    if not (_is_dataset(dataset) or dataset == []) or not hasattr(dataset, "__len__"):
        kind = type(dataset).__name__
        raise InputError(f"{name} must be a Dataset with `__getitem__` and `__len__`, not {kind}.")
    return dataset


def _by_id(name: str, given: Mapping[Any, Any] | Sequence[Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        width = len(str(len(given) - 1))
        given = {f"{number:0{width}}": part for number, part in enumerate(given)}
    if len(by_id := {str(client): part for client, part in given.items()}) < len(given):
        raise InputError(f"In {name}, two clients have ids that are written alike.")
    if not by_id:
        raise InputError(f"{name} has no clients.")
    return dict(sorted(by_id.items()))


def _dealt(clients: Any, size: int) -> dict[str, np.ndarray]:
    """Each client's indices. Items that no client has are left out."""
    dealt, owners = _by_id("`clients`", clients), np.full(size, -1)
    for place, (client, given) in enumerate(dealt.items()):
        indices = np.asarray(sorted(given) if isinstance(given, set | frozenset) else given)
        if not indices.size:
            raise InputError(f"Client {client!r} is empty. Leave it out of `clients`.")
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise InputError(f"`clients` must hold a list of indices for client {client!r}.")
        if len(outside := indices[(indices < 0) | (indices >= size)]):
            raise InputError(
                f"Client {client!r} has the index {outside[0]}, but `train` has {size:,} items."
            )
        if len(taken := indices[owners[indices] >= 0]):
            other = list(dealt)[owners[taken[0]]]
            raise InputError(f"Index {taken[0]} is given to both {other!r} and {client!r}.")
        distinct, times = np.unique(indices, return_counts=True)
        if (times > 1).any():
            raise InputError(f"Client {client!r} has the index {distinct[times.argmax()]} twice.")
        owners[indices], dealt[client] = place, indices.astype(np.int64)
    return dealt


def from_torch(
    train: Any,
    test: Any,
    validation: Any = None,
    *,
    clients: Any = None,
    labels: Any = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
) -> TorchData:
    """Makes map-style `Dataset`s the data of a run, for `data=` or --data.

    Args:
        train: A `Dataset`; or a dict or list of them, with one for each client.
        test: Likewise. A single one is scored as a whole.
        validation: Likewise, for the columns `eval/*`.
        clients: For a single `train`: a dict or list with each client's indices. Without clients,
            --partition makes them.
        labels: For --partition: each training item's class, if that is not its second part, or to
            spare reading every item.
        collate_fn: Makes a batch of a list of items, as for a `DataLoader`.
    """
    datasets: list[Any] = []
    names: list[str] = []
    splits: dict[str, dict[str, np.ndarray]] = {}
    total, is_single = 0, {}
    given = {"train": train, "test": test} | (
        {} if validation is None else {"validation": validation}
    )
    for split, part in given.items():
        is_single[split] = _is_dataset(part) or not isinstance(part, Mapping | list | tuple)
        splits[split] = {}
        for client, dataset in ({WHOLE: part} if is_single[split] else _by_id(split, part)).items():
            names.append(f"`{split}`" if is_single[split] else f"`{split}` of client {client!r}")
            datasets.append(_checked(names[-1], dataset))
            if not len(dataset) and (split == "train" or is_single[split]):
                raise InputError(f"{names[-1]} is empty.")
            splits[split][client] = np.arange(total, total := total + len(dataset))
    if not is_single["train"] and (clients is not None or labels is not None):
        raise InputError("`clients` and `labels` are for a single `train`, but it has clients.")
    if clients is not None:
        splits["train"] = _dealt(clients, len(train))
    if labels is not None and np.shape(labels := np.asarray(labels)) != (len(train),):
        raise InputError(f"`labels` has the shape {labels.shape}, for {len(train):,} items.")
    has_clients = clients is not None or not is_single["train"]
    return TorchData(datasets, names, splits, has_clients, labels, collate_fn)
