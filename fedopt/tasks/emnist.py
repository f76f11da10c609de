"""Federated EMNIST: handwritten characters, one client for each writer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData, FederatedData, InMemoryClients, Records, take
from fedopt.data.io.sources import open_dataset
from fedopt.data.settings import DataSettings
from fedopt.errors import InputError
from fedopt.models.autoencoder import Autoencoder
from fedopt.models.base import Model
from fedopt.models.cnn import CNN, DropoutCNN
from fedopt.models.mlp import MLP
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Task, registry
from fedopt.tasks.conversion import converted, each_split, first_records, labelled_images
from fedopt.tasks.predictors.arrays import ArrayPredictor
from fedopt.tasks.predictors.base import Predictor

_IMAGE = (28, 28, 1)


class _Digits(ClientData):
    """The digits of the writers that wrote any. Only their row numbers are kept in memory."""

    def __init__(self, writers: ClientData) -> None:
        rows = (np.flatnonzero(records["y"] < 10) for records in writers)
        self._kept = [(index, digits) for index, digits in enumerate(rows) if len(digits)]
        self._writers = writers
        self.ids = [writers.ids[index] for index, _ in self._kept]

    def __getitem__(self, index: int) -> Records:
        writer, digits = self._kept[index]
        return take(self._writers[writer], digits)

    def size(self, index: int) -> int:
        return len(self._kept[index][1])


class _Predictor(ArrayPredictor):
    """EMNIST's pixels run from 0 for ink to 1 for paper."""

    def image_mode(self) -> str:
        return "L"

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return super().from_pixels(pixels) / np.float32(255)

    def checked(self, name: str, values: np.ndarray, where: object) -> np.ndarray:
        values = super().checked(name, values, where)
        if not 0 <= values.min() <= values.max() <= 1:
            raise InputError(f"{where} is not like EMNIST: its pixels must lie from 0 to 1.")
        return values


@dataclass(frozen=True)
class Emnist(Task):
    only_digits: bool = setting(False, "Keep the 10 digits, instead of all 62 characters.")

    defaults: ClassVar[Mapping[str, Any]] = {"client_batching": "across_epochs"}
    shuffle_buffer: ClassVar[int | None] = 418

    def load(self, source: DataSettings) -> FederatedData:
        refusal = f"{source.data_path or 'The cached data'} is not EMNIST"

        def as_images(records: Records) -> Records:
            images = labelled_images(records, "pixels", _IMAGE, 62, refusal)
            return images | {"x": np.asarray(images["x"], np.float32)}

        raw = open_dataset("emnist_digits" if self.only_digits else "emnist", source.path)
        data = converted(raw, as_images)
        sample = first_records(data.train)
        if sample is not None and not 0 <= sample["x"].min() <= sample["x"].max() <= 1:
            raise InputError(
                f"{refusal}: its pixels must lie from 0 to 1. For other images, "
                "use --task=classification."
            )
        # The hosted file has a split of digits; a user's may hold all the characters.
        return each_split(data, _Digits) if self.only_digits and source.path else data

    def synthetic(self) -> FederatedData:
        """Two writers of ten digits, each digit a bar at its own height."""
        bars = np.ones((10, *_IMAGE), np.float32)
        for digit in range(10):
            bars[digit, 4 + 2 * digit : 6 + 2 * digit, 4:24] = 0
        smudges = rng.generator(0, "emnist").uniform(0.9, 1, (2, *bars.shape)).astype(np.float32)
        labels = np.arange(10, dtype=np.int32)
        clients = InMemoryClients({str(i): {"x": bars * smudges[i], "y": labels} for i in (0, 1)})
        return FederatedData(clients, clients)

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        return _Predictor(kept, ["x"])


@registry.register("emnist_character")
class EmnistCharacter(Emnist):
    """Recognize handwritten characters, with one client for each writer."""

    model_id: Literal["cnn_dropout", "cnn", "2nn", "logistic"] = setting(
        "cnn_dropout", "The model."
    )
    debug_seed: int | None = setting(None, "Seeds weights and shuffling in place of --seed.")

    reference_names: ClassVar[Mapping[str, str]] = {"accuracy": "sparse_categorical_accuracy"}

    def model(self, data: FederatedData) -> Model:
        classes = 10 if self.only_digits else 62
        return {
            "cnn_dropout": DropoutCNN(_IMAGE, classes),
            "cnn": CNN(_IMAGE, classes),
            "2nn": MLP((784, 200, 200, classes)),
            "logistic": MLP((784, classes)),
        }[self.model_id]

    def weights_and_shuffle_seed(self, seed: int) -> int:
        return seed if self.debug_seed is None else self.debug_seed


@registry.register("emnist_autoencoder")
class EmnistAutoencoder(Emnist):
    """Reconstruct handwritten characters from 30 numbers, with one client for each writer."""

    def examples(self, records: Records, rng: np.random.Generator | None) -> Examples:
        ink = 1 - records["x"].reshape(-1, 784)
        return ink, ink

    def model(self, data: FederatedData) -> Autoencoder:
        return Autoencoder((784, 1000, 500, 250, 30))
