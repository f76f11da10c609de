"""Predictions of a module that was trained on a user's `Dataset`s."""

from pathlib import Path

import numpy as np

from fedopt.backend import Tree
from fedopt.data.clients import FederatedData
from fedopt.data.torch_data import TorchData
from fedopt.data.unlabelled import arrays
from fedopt.errors import FedoptError, InputError
from fedopt.tasks.predictors.base import (
    Columns,
    Encoder,
    Inputs,
    Outputs,
    Predictor,
    Source,
    number_columns,
)


class DatasetPredictor(Predictor):
    """Takes a `Dataset` like those of the run, or an array of what the module takes."""

    needs_training_data = True

    def stand_in(self) -> FederatedData:
        raise FedoptError("No made-up record can stand for an item of a Dataset.")

    def learn(self, data: FederatedData) -> None:
        self._collate_fn = vars(data)["items"].data.collate_fn

    def read(self, source: Source, encode: Encoder) -> Inputs:
        from fedopt.interop.script import batch_of

        if isinstance(source, Path | np.ndarray) or hasattr(source, "detach"):
            given, clients, origins = arrays.read(
                source, ["x"], source if isinstance(source, Path) else "The array"
            )
            return Inputs(len(given["x"]), given["x"].__getitem__, clients, origins)
        if not hasattr(source, "__getitem__") or hasattr(source, "columns") or not len(source):
            raise InputError("This run predicts the items of a Dataset, or an array of inputs.")
        data = TorchData([source], ["the Dataset"], {}, False, None, self._collate_fn)

        def rows(places: np.ndarray) -> Tree:
            batch = batch_of(data, places, int(places[0]))
            return batch[0] if isinstance(batch, tuple | list) else batch

        return Inputs(len(source), rows)

    def columns(self, outputs: Outputs) -> Columns:
        if outputs.has_whole_targets and outputs.values.ndim <= 2:
            return super().columns(outputs)
        return number_columns(outputs.values)
