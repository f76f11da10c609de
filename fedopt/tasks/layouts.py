"""How the examples of an array reach a network from --model."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.data.images.shapes import as_image
from fedopt.errors import FlagError
from fedopt.models.base import Arrays, Classifier

Layout: TypeAlias = Literal["auto", "as_stored", "channels_last", "image_or_flat"]

_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE = 8


def is_plainly_image(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """A sequence has two axes as well, so a grey image must be square or hold bytes."""
    if len(shape) == 2:
        return min(shape) >= _SMALLEST_SIDE and (shape[0] == shape[1] or dtype == np.uint8)
    if len(shape) != 3:
        return False
    first, middle, last = shape
    channels, other_side = min(first, last), max(first, last)
    return channels in _CHANNELS and min(middle, other_side) > max(_CHANNELS)


def with_channels_last(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Height, width and channels, of examples that the user says are images."""
    if (image := shape if len(shape) == 3 else as_image(shape)) is None:
        raise FlagError(
            "classification_layout",
            f"is channels_last, but an example has the shape {shape}. It must be (height, width), "
            "(height, width, channels) or a flat square.",
        )
    return image


def may_be_ids(dtype: np.dtype) -> bool:
    """Not bytes, which no embedding takes."""
    return dtype.kind in "iu" and dtype != np.uint8


@dataclass(frozen=True)
class LossAlone(Classifier):
    """The loss and metrics alone, for rows that only the user's network knows how to read."""

    classes: int
    has_images: bool

    stackable = True

    def init(self, rng: np.random.Generator) -> Arrays:
        return {}

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return xp.zeros([x.shape[0], self.classes])

    def takes_images(self, x: Tensor) -> bool:
        return self.has_images
