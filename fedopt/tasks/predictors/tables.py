"""Predictions for the rows of a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedopt.backend import Tree
from fedopt.data.clients import FederatedData, Records, count, take
from fedopt.data.tables.fitted import FittedTable
from fedopt.data.tables.rows import LABEL, Plan
from fedopt.data.unlabelled import tables
from fedopt.errors import InputError
from fedopt.tasks.predictors.base import Columns, Encoder, Inputs, Outputs, Predictor, Source


class TablePredictor(Predictor):
    """Encodes the columns that the run was trained on, as it did.

    Args:
        kept: A `FittedTable`, as JSON.
        plan: How the run read its own table.
        as_data: Makes the task's data of one client's records.
    """

    def __init__(
        self,
        kept: Mapping[str, Any],
        plan: Plan,
        as_data: Callable[[FittedTable, Records], FederatedData],
    ) -> None:
        super().__init__(kept)
        self._fitted, self._plan, self._as_data = FittedTable.from_json(kept), plan, as_data

    def _with_labels(self, records: Records) -> Records:
        kind = np.int32 if self._fitted.target is None else np.float64
        return records | {"y": np.zeros(count(records), kind)}

    def stand_in(self) -> FederatedData:
        return self._as_data(self._fitted, self._with_labels(self._fitted.made_up_records()))

    def read(self, source: Source, encode: Encoder) -> Inputs:
        run = self._plan.layout
        layout = self._fitted.layout(
            client=run.client, header=run.header, sheet=run.sheet, dropped=run.dropped
        )
        new = tables.read(source, layout)
        table = new.table
        if run.header is False and table.header_row is None:
            self._check_numbering(table.path, len(table.names))
        records = self._with_labels(self._fitted.records(table, self._plan.decimal))

        def rows(places: np.ndarray) -> Tree:
            return encode(take(records, places))

        return Inputs(len(table), rows, new.clients, new.origins, new.column_to_keep)

    def labels(self, source: Source, inputs: Inputs) -> Sequence[str] | None:
        if self._fitted.target is not None or inputs.column is None:
            return None
        return inputs.column(self._plan.layout.columns[LABEL])

    def _check_numbering(self, path: object, width: int) -> None:
        """Without a header, a column that is left out gives those after it other names."""
        run = self._plan.layout
        dropped = (name for given in run.dropped for name in given.split(","))
        others = [*self._fitted.layout().inputs, *self._fitted.schema.others, *dropped]
        others += filter(None, (run.client, run.split))
        last = max(int(name) for name in others if name.strip().isdigit())
        if not last <= width <= max(last, int(run.columns[LABEL])):
            raise InputError(
                f"{path} has {width} columns, and no header to match them by. Give it the columns "
                "of the table that was trained on; the label's cells may be empty."
            )

    def columns(self, outputs: Outputs) -> Columns:
        if (target := self._fitted.target) is None:
            return super().columns(outputs)
        return {"prediction": outputs.values.reshape(-1) * target.spread + target.mean}
