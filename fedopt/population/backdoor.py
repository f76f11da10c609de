"""A corruption that teaches the model to answer one class whenever an image bears a mark."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from fedopt import nest, trees
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.population.corruption import Corruption, Honest, Poison, Victim, register
from fedopt.settings import setting

_MOST_CHANNELS = 4
_SMALLEST_FLAT_IMAGE = 8


def _image_shape(victim: Victim) -> tuple[int, ...]:
    """That of one row of inputs as an image, with two or three axes."""
    inputs = nest.leaves(victim.x)
    shape, stored = inputs[0].shape[1:], victim.stored_shape
    if len(shape) == 1 and stored is not None and math.prod(stored) == shape[0]:
        side = math.isqrt(shape[0])
        is_square = side**2 == shape[0] and side >= _SMALLEST_FLAT_IMAGE
        shape = (side, side) if len(stored) == 1 and is_square else stored
    if len(inputs) > 1 or len(shape) not in (2, 3):
        what = "several arrays" if isinstance(victim.x, Mapping) else f"of the shape {shape}"
        raise FlagError(
            "corruption", f"is backdoor, which marks images, but this task's inputs are {what}."
        )
    return shape


@register("backdoor")
class Backdoor(Corruption):
    """Marks some of its images and gives them the target class (Gu et al., 2017).

    The mark is a chequered square in the top left corner, of the darkest and the brightest value,
    so that it shows on any background.
    """

    target: int = setting(0, "The class for marked images, counted from 0.", at_least=0)
    share: float = setting(0.3, "Share of its rows that a client marks.", at_least=0, at_most=1)
    size: int | None = setting(
        None, "The mark's side in pixels; by default 3, or a seventh of the image.", at_least=2
    )
    boost: float = setting(
        1.0, "γ, by which a client multiplies its update.", at_least=0, at_most=1e30
    )

    needs_classes: ClassVar[bool] = True

    @property
    def changes_updates(self) -> bool:
        return self.boost != 1

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        return trees.scale(update, self.boost)

    def poison(self, victim: Victim) -> Poison:
        return self._marking(victim, self.share)

    def trigger(self, victim: Victim) -> Poison:
        return self._marking(victim, 1.0)

    def _marking(self, victim: Victim, share: float) -> Poison:
        if self.target >= victim.classes:
            raise FlagError(
                "backdoor_target", f"is {self.target}, but the last class is {victim.classes - 1}."
            )
        where, pixels = self._mark(victim)

        def marked(x: Tree, y: np.ndarray) -> tuple[Tree, np.ndarray]:
            # Evenly spaced, so that each batch has its share.
            rows = np.flatnonzero(np.diff(np.floor(np.arange(len(y) + 1) * share + 0.5)))

            def stamped(images: np.ndarray) -> np.ndarray:
                flat = images.reshape(len(images), -1).copy()
                flat[rows[:, None], where] = pixels
                return flat.reshape(images.shape)

            y = y.copy()
            y[rows] = self.target
            return nest.map_leaves(stamped, x), y

        return marked

    def _mark(self, victim: Victim) -> tuple[np.ndarray, np.ndarray]:
        """Its places in a flattened row, and its values."""
        shape, (images,) = _image_shape(victim), nest.leaves(victim.x)
        places = np.atleast_3d(np.arange(math.prod(shape)).reshape(shape))
        if len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]:
            places = places.transpose(1, 2, 0)
        shorter = min(places.shape[:2])
        side = self.size or min(max(3, shorter // 7), shorter)
        if side > shorter:
            raise FlagError("backdoor_size", f"is {side}, but the images' side is {shorter}.")
        corner = places[:side, :side]
        row, column, _ = np.indices(corner.shape)
        pixels = np.where((row + column) % 2, images.min(), images.max())
        return corner.ravel(), pixels.ravel()
