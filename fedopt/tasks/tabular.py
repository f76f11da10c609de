"""A user's own table."""

import dataclasses
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fedopt.data.clients import ClientData, FederatedData, InMemoryClients, Records
from fedopt.data.holdout import TEST_FRACTION
from fedopt.data.scaling import Scaling
from fedopt.data.settings import DataSettings
from fedopt.data.tables import reading
from fedopt.data.tables.encoding import Encoding
from fedopt.data.tables.fitted import FittedTable
from fedopt.data.tables.rows import LABEL, Layout, Plan, Schema, Source
from fedopt.errors import FlagError
from fedopt.models.base import Model
from fedopt.models.mlp import MLP
from fedopt.models.regression import Regressor
from fedopt.models.wrappers import WithOneHotInputs
from fedopt.settings import REQUIRED, setting
from fedopt.tasks.base import Compactable, Examples, Preprocessor, Task, registry
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.tables import TablePredictor

_HIDDEN = {"linear": (), "mlp": (64, 64)}
_LARGEST_UNIT = 1e15
_MOST_ONE_HOT_INPUTS_KEPT_WHOLE = 256
_REGRESSION_RATE = 0.01
"""Squared error diverges at a rate above about 1 / the number of strongly correlated columns."""
_fits: weakref.WeakKeyDictionary[ClientData, tuple[Encoding, Scaling | None]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True)
class TableData(FederatedData):
    schema: Schema = dataclasses.field(kw_only=True, compare=False)


def _stand_in(fitted: FittedTable, records: Records) -> TableData:
    clients = InMemoryClients({"stand-in": records})
    _fits[clients] = fitted.encoding, fitted.target
    classes, inputs = fitted.class_names, fitted.input_names
    return TableData(
        clients, clients, class_names=classes, input_names=inputs, schema=fitted.schema
    )


@registry.register("tabular")
class Tabular(Task):
    """Your own table, or folder of tables: predict one column from the others."""

    label_column: str = setting(REQUIRED, "The column to predict.")
    client_column: str | None = setting(
        None, "Each row's client; needless with a table for each client, or a --partition."
    )
    objective: Literal["classification", "regression"] = setting(
        "classification", "Whether the label is a class or a number."
    )
    model_id: Literal["linear", "mlp"] = setting("linear", "The mlp has two hidden layers of 64.")
    drop_columns: tuple[str, ...] = setting((), "Columns to leave out.")
    categorical_columns: tuple[str, ...] = setting(
        (), "Columns whose cells are categories, just as they are written."
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark, where the numbers do not show it."
    )
    test_fraction: float = setting(
        TEST_FRACTION, "Share of each client's rows held out for testing.", above=0, below=1
    )
    split_column: str | None = setting(None, "Each row's split: train, validation or test.")
    header: bool | None = setting(
        None, "False if the table has no header; its columns are then called 1, 2, ..."
    )
    sheet: str | None = setting(None, "The sheet of a workbook; else all that have the label.")
    keep_columns: tuple[str, ...] = setting(
        (), "Columns that are inputs, though they look like an id or a split; * for all."
    )
    time_column: str | None = setting(
        None, "Each row's date or time. Each client's latest rows are then held out."
    )
    split_duplicates: bool = setting(
        False, "Treat copies of a row as separate, so that they may be trained and tested on."
    )
    skip_other_files: bool = setting(
        False, "Pass over a folder's files that tell no split beside `train`, or cannot be read."
    )

    eval_batch_size: ClassVar[int] = 1024
    clients_flag: ClassVar[str | None] = "tabular_client_column"

    @classmethod
    def defaults_for(cls, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        if flags.get("tabular_objective") == "regression":
            return {"client_learning_rate": _REGRESSION_RATE, **cls.defaults}
        return cls.defaults

    @property
    def label(self) -> str | None:
        return "y" if self.objective == "classification" else None

    def load(self, source: DataSettings) -> FederatedData:
        if source.path is None:
            raise FlagError("data_path", "is required, as --task is tabular.")
        return self.load_table(source.path, source.partition_seed)

    def _plan(self) -> Plan:
        layout = Layout(
            {LABEL: self.label_column},
            client=self.client_column,
            split=self.split_column,
            header=self.header,
            sheet=self.sheet,
            dropped=self.drop_columns,
            task="tabular",
            time=self.time_column,
            skips_files=self.skip_other_files,
            splits_copies=self.split_duplicates,
            uses_all=True,
        )
        is_regression = self.objective == "regression"
        return Plan(
            layout, is_regression, self.categorical_columns, self.decimal, self.keep_columns
        )

    def load_table(self, table: Source, seed: int) -> TableData:
        """Like `load`, from a path or a pandas DataFrame."""
        rows, digest = reading.read(table, self._plan())
        splits = reading.divided(rows.arrays, rows.client_ids, self.test_fraction, seed)
        rows.arrays.clear()  # Frees what only dividing needed.
        encoding, _ = self._fitted_to(splits["train"])
        return TableData(
            splits["train"],
            splits["test"],
            splits.get("validation"),
            digest,
            bool(rows.client_ids),
            rows.class_names,
            encoding.input_names(rows.schema),
            schema=rows.schema,
        )

    def _fitted_to(self, train: ClientData) -> tuple[Encoding, Scaling | None]:
        """The inputs' encoding and a regression target's scaling, from training rows alone."""
        if train not in _fits:
            targets = (records["y"][:, np.newaxis] for records in train)
            target = Scaling.fitted(targets) if self.objective == "regression" else None
            _fits[train] = Encoding.fitted(train), target
        return _fits[train]

    def fitted(self, data: TableData) -> FittedTable:
        """All that it takes to apply this run's model to another table."""
        return FittedTable(data.schema, *self._fitted_to(data.train), data.class_names)

    def kept(self, data: FederatedData) -> dict[str, Any]:
        if not isinstance(data, TableData):  # A plug-in has changed what `load` gave.
            return super().kept(data)
        return self.fitted(data).to_json()

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        if "schema" not in kept:
            return super().predictor(kept)
        return TablePredictor(kept, self._plan(), _stand_in)

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        encode, scale = self._fitted_to(data.train)

        def targets(records: Records) -> np.ndarray:
            return records["y"] if scale is None else scale(records["y"])

        def whole(records: Records, rng: np.random.Generator | None) -> Examples:
            return encode(records), targets(records)

        def compact(records: Records, rng: np.random.Generator | None) -> Examples:
            return encode.compact(records), targets(records)

        if encode.width - encode.num_numbers <= _MOST_ONE_HOT_INPUTS_KEPT_WHOLE:
            return whole
        return Compactable(whole, compact, lambda model: WithOneHotInputs(model, encode.width))

    def model(self, data: FederatedData) -> Model:
        encoding, target = self._fitted_to(data.train)
        layers = (encoding.width, *_HIDDEN[self.model_id])
        if target is None:
            return MLP((*layers, len(data.class_names)))
        if (unit := target.spread.item()) > _LARGEST_UNIT:
            raise FlagError(
                LABEL,
                f"has a standard deviation of {unit:.2g}, over {_LARGEST_UNIT:g}. Rescale it.",
            )
        return Regressor((*layers, 1), unit)
