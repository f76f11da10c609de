from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from fedopt import rng
from fedopt.data.clients import FederatedData, InMemoryClients, Records
from fedopt.data.io.sources import open_dataset
from fedopt.data.settings import DataSettings
from fedopt.models.resnet import ResNet
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Task, registry
from fedopt.tasks.conversion import converted, labelled_images

_SIDE, _CLASSES = 32, 100
_IMAGE = (_SIDE, _SIDE, 3)


def _standardized(images: np.ndarray) -> np.ndarray:
    """Each image with mean 0 and deviation 1; a flat one becomes all zeros."""
    values, axes = images.astype(np.float32), (1, 2, 3)
    values -= values.mean(axes, np.float64, keepdims=True)
    variance = np.square(values).mean(axes, np.float64, keepdims=True)
    values /= np.sqrt(np.maximum(variance, 1 / np.prod(images.shape[1:])))
    return values


@registry.register("cifar100_image")
class Cifar100Image(Task):
    """Classify colour images into 100 classes, over 500 clients of skewed labels; a ResNet."""

    model_id: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"] = setting(
        "resnet18", "The model."
    )
    crop_height: int = setting(24, "Height that images are cut to.", at_least=1, at_most=_SIDE)
    crop_width: int = setting(24, "Width that images are cut to.", at_least=1, at_most=_SIDE)
    distort_train_images: bool = setting(False, "In training, crop and flip at random.")

    defaults: ClassVar[Mapping[str, Any]] = {"client_batching": "across_epochs"}
    shuffle_buffer: ClassVar[int | None] = 500
    reference_names: ClassVar[Mapping[str, str]] = {"accuracy": "sparse_categorical_accuracy"}

    def load(self, source: DataSettings) -> FederatedData:
        refusal = f"{source.data_path or 'The cached data'} is not CIFAR-100"
        return converted(
            open_dataset("cifar100", source.path),
            lambda records: labelled_images(records, "image", _IMAGE, _CLASSES, refusal),
        )

    def synthetic(self) -> FederatedData:
        """Two clients of three images, each class a colour under some noise."""
        noise = rng.generator(0, "cifar100").integers(0, 56, (2, 3, *_IMAGE), np.uint8)
        images = noise + 200 * np.eye(3, dtype=np.uint8)[:, None, None]
        labels = np.arange(3, dtype=np.int32)
        clients = InMemoryClients({str(i): {"x": images[i], "y": labels} for i in (0, 1)})
        return FederatedData(clients, clients)

    def examples(self, records: Records, rng: np.random.Generator | None) -> Examples:
        images, size = records["x"], (self.crop_height, self.crop_width)
        # Axes: image, top, left, channel, row, column.
        windows = np.lib.stride_tricks.sliding_window_view(images, size, (1, 2))
        if self.distort_train_images and rng is not None:
            tops, lefts, flips = rng.integers([*windows.shape[1:3], 2], size=(len(images), 3)).T
            crops = windows[np.arange(len(images)), tops, lefts]
            crops = np.where(flips[:, None, None, None], crops[..., ::-1], crops)
        else:
            crops = windows[:, (_SIDE - size[0]) // 2, (_SIDE - size[1]) // 2]
        return _standardized(np.ascontiguousarray(crops.transpose(0, 2, 3, 1))), records["y"]

    def model(self, data: FederatedData) -> ResNet:
        return ResNet(int(self.model_id.removeprefix("resnet")), _CLASSES)
