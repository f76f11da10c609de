"""What a task does for `fedopt predict` and `fedopt export`, when its data may be gone.

A run stores `Task.kept(data)` as JSON. Later, `Task.predictor(kept)` gives a `Predictor`, and:

1. `Task.model` and `Task.preprocessor` are called as in training, but on `stand_in()`.
2. That model gets the run's weights. Its `restorable_weights` stay as `init` gives them.
3. `read` turns the user's file into the model's inputs, and `columns` words its outputs.

An export stops after step 2, and calls `Model.export_to`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from fedopt import nest
from fedopt.backend import Tree
from fedopt.data.clients import FederatedData, Records
from fedopt.models.base import Model
from fedopt.models.probabilities import probabilities

Source: TypeAlias = Any
"""A `Path`; or, from Python, a DataFrame, an array, a list or a dict of arrays."""
Encoder: TypeAlias = Callable[[Records], Tree]
"""The stand-in's preprocessor, as in evaluation, giving only `x`. It is never the compact one."""
Columns: TypeAlias = dict[str, np.ndarray]
"""By name, each with one value for each row."""


@dataclass(frozen=True)
class Inputs:
    """The rows to predict, in the order of their source."""

    count: int
    rows: Callable[[np.ndarray], Tree]
    """The model's inputs for the rows at these places. It is called batch by batch."""
    clients: Sequence[str] | None = None
    """Each row's client, if the source names them."""
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Columns that tell which row is which, such as `file`, where the order alone does not."""
    column: Callable[[str], Sequence[str]] | None = None
    """The cells of a column that --keep_columns names, if the source is a table."""


class Outputs(NamedTuple):
    """What the model made of one batch, as NumPy arrays."""

    x: Tree
    values: np.ndarray
    are_logits: bool | None
    has_whole_targets: bool
    """Whether the model was trained on one whole number for each row, as a classifier is."""


class Predictor(ABC):
    """Stands between a trained model and new data.

    Args:
        kept: What `Task.kept` gave when the run began.
    """

    needs_training_data: ClassVar[bool] = False
    """Whether the model is rebuilt from the real data, and not from `stand_in`."""

    def __init__(self, kept: Mapping[str, Any]) -> None:
        self.kept = kept

    def learn(self, data: FederatedData) -> None:
        """Is shown the data that the model is rebuilt from."""
        return

    @abstractmethod
    def stand_in(self) -> FederatedData:
        """One client of made-up records, of which the task makes the run's model again."""

    @abstractmethod
    def read(self, source: Source, encode: Encoder) -> Inputs:
        """Every row of the source. It need have no labels, and no row may be left out.

        `fedopt.data.unlabelled` reads tables, arrays and images. Using `encode` is optional.
        """

    def labels(self, source: Source, inputs: Inputs) -> Sequence[str] | None:
        """Each row's class as it is written, for --server_data_path. None if it cannot be told."""
        return None

    def for_prediction(self, model: Model) -> Model:
        """What to apply to the rows, if the outputs in training are of no use. Same weights."""
        return model

    def columns(self, outputs: Outputs) -> Columns:
        """The predictions for one batch; by default those of a classifier of `class_names`.

        They are `prediction` and `probability/<class>`. Classes without names go by their numbers.
        """
        names, chances = self.kept["class_names"], probabilities(outputs.values, outputs.are_logits)
        classes = [*names, *map(str, range(len(names), chances.shape[1]))]
        by_class = {f"probability/{name}": p for name, p in zip(classes, chances.T, strict=False)}
        return {"prediction": _typed(classes)[chances.argmax(1)], **by_class}


def number_columns(values: Tree) -> Columns:
    """`prediction`, or `prediction/<place>` for each of a row's outputs."""
    columns: Columns = {}
    for path, part in nest.named_leaves(values, "prediction"):
        flat = part.reshape(len(part), -1).T
        columns |= {path if len(flat) == 1 else f"{path}/{i}": one for i, one in enumerate(flat)}
    return columns


def _typed(classes: list[str]) -> np.ndarray:
    """Classes that were numbers or truth values are such again, to compare equal to the labels."""
    if {name.lower() for name in classes} == {"false", "true"} and len(classes) == 2:
        return np.array([name.lower() == "true" for name in classes])
    for kind in (np.int64, np.float64):
        try:
            numbers = np.array(classes).astype(kind)
        except (ValueError, OverflowError):
            continue
        written = [repr(number).removesuffix(".0") for number in numbers.tolist()]
        is_exact = written == [name.removesuffix(".0") for name in classes]
        if is_exact and np.isfinite(numbers).all() and len(set(written)) == len(written):
            return numbers
    return np.array(classes, object)
