"""The images of --task=classification, for a pretrained model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Tree
from fedopt.data.clients import Records
from fedopt.data.images.pixels import Images
from fedopt.data.images.shapes import MOST_CHANNELS, as_image, has_channels_first, is_image
from fedopt.errors import FlagError, InputError
from fedopt.models.wrappers import Wrapper
from fedopt.tasks.base import Compactable, Examples
from fedopt.tasks.pretrained import ImageProcessor

if TYPE_CHECKING:
    from PIL.Image import Image

Opener = Callable[[np.ndarray], list["Image"]]
"""From rows of the records, which are pixels or numbers of files, to their images."""


def white_of(arrays: Iterable[np.ndarray]) -> int:
    """The value of the brightest pixel that the arrays could hold."""
    ranges = np.array([(x.min(), x.max()) for x in arrays if len(x)], np.float64)
    low, high = ranges.min(), ranges.max()
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"The inputs lie from {low:g} to {high:g}, but --pretrained needs pixels from 0 to 1 "
            "or from 0 to 255. Give them as they were before any scaling."
        )
    return 1 if high <= 1 else 255


def file_opener(images: Images) -> Opener:
    if images.mode == "F":
        raise FlagError("pretrained", "needs images of 8 bits, and these have more.")
    return lambda numbers: list(map(images.original, numbers.tolist()))


def array_opener(shape: tuple[int, ...], white: int) -> Opener:
    """For examples of this shape."""
    import PIL.Image

    layout = as_image(shape)
    if layout is None or layout[2] > MOST_CHANNELS or not is_image(shape):
        raise FlagError("pretrained", f"needs images, but an example has the shape {shape}.")

    def images_of(x: np.ndarray) -> list["Image"]:
        x = x.transpose(0, 2, 3, 1) if has_channels_first(shape) else x
        pixels = np.rint(x * np.float32(255 / white)).astype(np.uint8).reshape(-1, *layout)
        return [PIL.Image.fromarray(image[..., 0] if layout[2] == 1 else image) for image in pixels]

    return images_of


@dataclass(frozen=True)
class _WithProcessing(Wrapper):
    process: Callable[[np.ndarray], Tree]

    def inputs(self, x: Tree) -> Tree:
        return trees.map_leaves(xp.asarray, self.process(xp.to_numpy(x)))


def preprocessor(feature: str, images_of: Opener, processor: ImageProcessor) -> Compactable:
    """A processed image takes 600 kB, so only a batch of them is made at a time."""

    def process(rows: np.ndarray) -> Tree:
        return processor(images_of(rows))

    def whole(records: Records, rng: np.random.Generator | None) -> Examples:
        return process(records[feature]), records["y"]

    def compact(records: Records, rng: np.random.Generator | None) -> Examples:
        return records[feature], records["y"]

    return Compactable(whole, compact, lambda model: _WithProcessing(model, process))
