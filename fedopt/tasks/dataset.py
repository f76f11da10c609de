"""A user's own PyTorch `Dataset`s, from --data."""

import copy
import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt.data import contents
from fedopt.data.clients import FederatedData, InMemoryClients, MappedClients, Records
from fedopt.data.partitions import Partition
from fedopt.data.settings import DataSettings
from fedopt.data.torch_data import TorchData
from fedopt.errors import FedoptError, FlagError, InputError
from fedopt.models.base import Model
from fedopt.tasks.base import Task, registry
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.datasets import DatasetPredictor

_log = logging.getLogger(__name__)

_ITEMS_READ = 64
_DATASETS_READ = 256


@dataclass(frozen=True)
class DatasetClients(FederatedData):
    """A record's `x` is its item's number. `y` is its class where that is needed, and else 0."""

    items: Any = None
    has_labels: bool = False


def _fingerprint(data: TorchData, items: Any) -> str:
    """With a sample of the items, for what their attributes do not tell."""
    filled = [(a, b) for a, b in zip(data.starts, data.starts[1:], strict=False) if b > a]
    filled = filled[:: -(-len(filled) // _DATASETS_READ)]
    each = max(_ITEMS_READ // len(filled), 1)
    numbers = np.unique([np.linspace(a, b - 1, each).astype(np.int64) for a, b in filled])
    digest = hashlib.sha256(data.digest.encode())
    for item in items.each(numbers):
        digest.update(contents.digest_of((item,)).encode())
    return digest.hexdigest()


def _with_labels(data: DatasetClients, labels: np.ndarray) -> DatasetClients:
    def labelled(records: Records) -> Records:
        return records | {"y": labels[records["x"]]}

    splits = {name: getattr(data, name) for name in ("train", "test", "validation")}
    changed: dict[str, Any] = {n: MappedClients(s, labelled) for n, s in splits.items() if s}
    return dataclasses.replace(data, **changed)


def _read_labels(data: DatasetClients, first: int = 0) -> np.ndarray | None:
    """The second parts of the items from this number on, if each is one whole number."""
    numbers = np.arange(first, data.items.data.starts[-1])
    if None in data.items.labels(numbers[:1]):
        return None
    _log.info("  Reading the labels of %s items", f"{len(numbers):,}")
    labels = data.items.labels(numbers)
    return None if None in labels else np.array(labels, np.int64)


@registry.register("dataset")
class Dataset(Task):
    """Your own PyTorch Datasets. --data selects it, and --model is required."""

    keeps_clients_apart = True

    def given(self, source: Any, processes: int, needs_labels: str | None) -> "Dataset":
        """With what --data names, the loader processes, and any flag that needs the classes."""
        task = copy.copy(self)
        object.__setattr__(task, "_given", (source, processes, needs_labels))
        return task

    def load(self, source: DataSettings) -> FederatedData:
        from fedopt.interop.script import Items, seeded_draws

        given, processes, needs_labels = vars(self)["_given"]
        with seeded_draws(0):  # So that `random_split` gives every run the same split.
            own = given if isinstance(given, TorchData) else given()
        if not isinstance(own, TorchData):
            kind = type(own).__name__
            raise FlagError("data", f"must return what fedopt.data.from_torch gives, not {kind}.")
        items = Items(own, processes)
        splits = {
            split: InMemoryClients({c: {"x": x, "y": np.zeros_like(x)} for c, x in clients.items()})
            for split, clients in own.splits.items()
        }
        data = DatasetClients(
            *(splits["train"], splits["test"], splits.get("validation")),
            fingerprint=_fingerprint(own, items),
            has_natural_clients=own.has_clients,
            items=items,
            keeps_order=not own.has_clients,
        )
        if needs_labels is None:
            return data
        if (labels := _read_labels(data)) is None or labels.min() < 0:
            raise FlagError(needs_labels, "needs a class from 0 up as each item's second part.")
        return dataclasses.replace(_with_labels(data, labels), has_labels=True)

    def partitioned(self, data: FederatedData, partition: Partition, seed: int) -> FederatedData:
        assert isinstance(data, DatasetClients)
        given = data.items.data.labels
        if not partition.reads_classes or (data.has_labels and given is None):
            return partition.apply(data, "y", seed)
        read = _read_labels(data, 0 if given is None else len(given))
        if given is None and read is None:
            raise FlagError(
                "partition",
                "needs each item's class, but its second part is not one whole number. Give "
                "`from_torch` the `labels`, or set --partition=iid.",
            )
        if given is None:
            assert read is not None
            return partition.apply(_with_labels(data, read), "y", seed)
        if data.has_labels and not np.array_equal(given, _read_labels(data)[: len(given)]):  # type: ignore[index]
            raise InputError("`labels` are not the items' classes, which another flag needs.")
        are_alike = read is not None and given.dtype.kind in "iu" and np.isin(read, given).all()
        codes = given if are_alike else np.unique(given, return_inverse=True)[1]
        others = read if are_alike else np.zeros(data.items.data.starts[-1] - len(given), int)
        dealt = partition.apply(_with_labels(data, np.append(codes, others)), "y", seed)  # type: ignore[arg-type]
        # Held-out items of unknown classes cannot follow their clients' mix, and stay whole.
        return dealt if are_alike else dataclasses.replace(data, train=dealt.train)

    def model(self, data: FederatedData) -> Model:
        raise FedoptError("A Dataset has no model of its own: --model builds it.")

    def kept(self, data: FederatedData) -> dict[str, Any]:
        return {"class_names": []}

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        return DatasetPredictor(kept)

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        return dict.fromkeys(
            ("data_path", "use_synthetic_data"), "--data gives the data. Drop one."
        )
