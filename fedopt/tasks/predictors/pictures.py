"""Predictions of a pretrained model for images, which may have any size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.backend import Tree
from fedopt.data.unlabelled import arrays
from fedopt.errors import InputError
from fedopt.tasks import pictures
from fedopt.tasks.predictors.arrays import ArrayPredictor
from fedopt.tasks.predictors.base import Encoder, Inputs, Source
from fedopt.tasks.pretrained import ImageProcessor


class PicturePredictor(ArrayPredictor):
    """Gives the model's own processor the images as they are.

    Args:
        kept: As `Task.kept` gives it by default, and `white`, the scale of the run's arrays.
        processor: The model's.
    """

    def __init__(self, kept: Mapping[str, Any], processor: ImageProcessor) -> None:
        super().__init__(kept, inputs=["x"])
        self._processor = processor

    def read(self, source: Source, encode: Encoder) -> Inputs:
        if found := self.images_in(source):
            opener = pictures.file_opener(found.images)

            def processed(places: np.ndarray) -> Tree:
                return self._processor(opener(places))

            return Inputs(len(found.images), processed, found.clients, found.origins, found.column)
        where = source if isinstance(source, Path) else f"The {type(source).__name__}"
        given, clients, origins = arrays.read(source, self.features, where)
        x, white = given["x"], self.kept["white"]
        opener = pictures.array_opener(x.shape[1:], white)
        has_other_scale = pictures.white_of([x]) != white
        if has_other_scale and (white == 1 or (x % 1 > 0).any()):
            raise InputError(f"{where} must have pixels from 0 to {white}, as in training.")

        def rows(places: np.ndarray) -> Tree:
            return self._processor(opener(x[places]))

        return Inputs(len(x), rows, clients, origins)
