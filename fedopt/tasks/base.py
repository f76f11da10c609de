"""The task interface."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fedopt.data import fingerprint
from fedopt.data.clients import Examples, FederatedData, Preprocessor, Records
from fedopt.data.holdout import hold_out, taken_for_server
from fedopt.data.partitions import Natural, Partition
from fedopt.data.settings import VALIDATION_FRACTION, DataSettings
from fedopt.errors import FlagError, InputError
from fedopt.metrics import direction
from fedopt.models.base import Model
from fedopt.registry import Registry
from fedopt.settings import Settings
from fedopt.tasks.predictors import feature_spec
from fedopt.tasks.predictors.arrays import ArrayPredictor
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.writer import Writer


@dataclass(frozen=True)
class Compactable:
    """A preprocessor whose rows are large. A run keeps them compact, and expands each batch."""

    whole: Preprocessor
    compact: Preprocessor
    expanding: Callable[[Model], Model]
    """Makes a model for whole rows take compact ones."""

    def __call__(self, records: Records, rng: np.random.Generator | None) -> Examples:
        return self.whole(records, rng)


@dataclass(frozen=True)
class Task(Settings, ABC):
    """What is learnt, and from what. Write `load` and `model`; its fields become flags."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Flags whose defaults differ for this task."""
    shuffle_buffer: ClassVar[int | None] = None
    """How many records a client's shuffle looks ahead; None for all."""
    eval_batch_size: ClassVar[int] = 64
    reference_names: ClassVar[Mapping[str, str]] = {}
    """What google-research/federated calls the metrics that we name otherwise."""
    clients_flag: ClassVar[str | None] = None
    """The flag, if there is one, that says which client an example belongs to."""
    headline_metric: ClassVar[str | None] = None
    """The metric that reports show and select by, such as `macro_f1`; by default the accuracy."""
    keeps_clients_apart: ClassVar[bool] = False
    """Whether clients' rows may differ in shape, so that no batch of a split holds two clients."""
    advice_on_inputs: ClassVar[str] = ""
    """For a user whose --model fails on the task's inputs."""

    @abstractmethod
    def load(self, source: DataSettings) -> FederatedData:
        """The records as the source has them, before any partition or validation split."""

    @abstractmethod
    def model(self, data: FederatedData) -> Model:
        """The model, which may take its shape from the data."""

    def partitioned(self, data: FederatedData, partition: Partition, seed: int) -> FederatedData:
        return partition.apply(data, self.label, seed)

    def synthetic(self) -> FederatedData:
        """A few tiny made-up clients, for --use_synthetic_data."""
        raise FlagError("use_synthetic_data", "is set, but this task has no made-up data.")

    def examples(self, records: Records, rng: np.random.Generator | None) -> Examples:
        """The model's rows for some records. `rng` is for augmentation, and None in evaluation."""
        if "x" in records:
            return records["x"], records["y"]
        inputs = {name[2:]: values for name, values in records.items() if name.startswith("x/")}
        if not inputs:
            raise InputError(
                f"A client has no inputs `x`, only {', '.join(records)}. Rename them, or give "
                "the task a method `examples`."
            )
        return inputs, records["y"]

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        """`examples`, unless the preprocessing must first be fitted to `data.train`."""
        return self.examples

    @property
    def fits_to_data(self) -> bool:
        """Whether `preprocessor` takes anything from the training data, which ε would not cover."""
        return type(self).preprocessor is not Task.preprocessor

    def for_own_model(self, data: FederatedData) -> "Task":
        """The task whose rows a network from --model is given."""
        return self

    @classmethod
    def defaults_for(cls, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        """`defaults`, unless they depend on the user's other flags."""
        return cls.defaults

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        """Those of its flags that the others leave without a say. Each reason follows "but"."""
        return {}

    def kept(self, data: FederatedData) -> dict[str, Any]:
        """What predictions need once the training data is gone, as JSON can hold it.

        A run stores it beside its checkpoints, so it should hold no example. By default it is the
        features' shapes and types, and the names of the classes.
        """
        return feature_spec.of(data)

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        """What rebuilds the model from `kept`, reads new data for it, and words its outputs.

        The default serves records that are arrays, texts or images. A task that fits its `model`
        or `preprocessor` to the data needs its own, or else the training data.
        """
        features = kept["features"]
        inputs = [name for name in features if name not in ("y", self.label)]
        if type(self).examples is Task.examples and type(self).preprocessor is Task.preprocessor:
            inputs = ["x"] if "x" in features else [n for n in inputs if n.startswith("x/")]
        return ArrayPredictor(kept, inputs)

    @property
    def label(self) -> str | None:
        """The feature that holds each record's class, or None if there are no classes."""
        return "y"

    @property
    def lora_ranks(self) -> tuple[int, ...]:
        """The ranks that its clients are dealt, if the server averages LoRA's products."""
        return ()

    @property
    def generates(self) -> bool:
        """Whether its model answers prompts with texts. It then has a `writer`."""
        return False

    def writer(self, data: FederatedData) -> Writer:
        raise NotImplementedError

    def weights_and_shuffle_seed(self, seed: int) -> int:
        return seed


def prepare(task: Task, source: DataSettings, partition: Partition) -> FederatedData:
    """A task's data as a run sees it: loaded, partitioned, and with validation held out."""
    if task.headline_metric and (
        "/" in task.headline_metric or not direction(task.headline_metric)
    ):
        raise InputError(
            f"The task's headline_metric is {task.headline_metric!r}. It must be a metric's bare "
            "name that tells whether more is better, such as 'macro_f1' or 'ranking_loss'."
        )
    data = task.synthetic() if source.use_synthetic_data else task.load(source)
    for name, split in (("training", data.train), ("test", data.test)):
        if not any(split.size(index) for index in range(len(split))):
            raise InputError(f"{source.data_path or 'The data'} has no {name} examples.")
    digest = data.fingerprint or fingerprint.of_clients(data.train, data.test, data.validation)
    if task.clients_flag and isinstance(partition, Natural) and not data.has_natural_clients:
        raise FlagError(
            task.clients_flag, "is required, unless you set --partition and --num_clients."
        )
    data = task.partitioned(data, partition, source.partition_seed)
    if source.validation_fraction:
        data = _with_validation(data, source.validation_fraction, source.partition_seed)
    if source.server_examples:
        train, server = taken_for_server(data.train, source.server_examples, source.partition_seed)
        data = dataclasses.replace(data, train=train, server=server)
    return dataclasses.replace(data, fingerprint=digest)


def _with_validation(data: FederatedData, fraction: float, seed: int) -> FederatedData:
    if data.validation is not None:
        if fraction == VALIDATION_FRACTION:
            return data
        raise FlagError("validation_fraction", "is set, but the data has a validation split.")
    train, validation = hold_out(data.train, fraction, seed, "validation")
    if not any(validation.size(index) for index in range(len(validation))):
        raise FlagError("validation_fraction", f"is {fraction}: no client has an example to spare.")
    return dataclasses.replace(data, train=train, validation=validation)


registry: Registry[Task] = Registry("task", Task, "fedopt.tasks")


def is_plain(preprocess: Preprocessor) -> bool:
    """Whether it gives a client's `x` and `y` as they are."""
    return getattr(preprocess, "__func__", None) is Task.examples
