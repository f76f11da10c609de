"""What a run took from its table, as a plain value that applies to another table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt.data.clients import Records
from fedopt.data.scaling import Scaling
from fedopt.data.spelling import word_of
from fedopt.data.tables.encoding import Encoding
from fedopt.data.tables.rows import Layout, Schema

if TYPE_CHECKING:
    from fedopt.data.tables.columns import Column, Table
    from fedopt.data.tables.numbers import ColumnProfile

_log = logging.getLogger(__name__)

_FAR_SPREADS = 10


def _warn_of_empty_rows(table: "Table", records: Records) -> None:
    is_empty = np.isnan(records["numbers"]).all(1) & (records["categories"] < 0).all(1)
    if is_empty.any():
        row = int(is_empty.argmax())
        _log.warning(
            "In %s, row %d has none of the model's inputs. Such rows (%s) still get a prediction.",
            *(table.places.path(row), table.rows[row], f"{is_empty.sum():,}"),
        )


@dataclass(frozen=True, eq=False)
class FittedTable:
    schema: Schema
    encoding: Encoding
    target: Scaling | None
    """Of a regression's label, which is the model's output × `spread` + `mean`."""
    class_names: Sequence[str]

    @property
    def input_names(self) -> list[str]:
        return self.encoding.input_names(self.schema)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": self.schema._asdict(),
            # Their order counts, and a writer of JSON may sort an object's keys.
            "categories": list(self.schema.categories),
            "encoding": self.encoding.to_json(),
            "target": self.target and self.target.to_json(),
            "class_names": list(self.class_names),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "FittedTable":
        schema = Schema(**saved["schema"])
        in_order = {name: schema.categories[name] for name in saved["categories"]}
        return cls(
            schema._replace(categories=in_order),
            Encoding.from_json(saved["encoding"]),
            saved["target"] and Scaling.from_json(saved["target"]),
            saved["class_names"],
        )

    def layout(self, **flags: Any) -> Layout:
        """For `reading.gathered`: a table that has the model's columns."""
        names = [*self.schema.numbers, *self.schema.categories]
        return Layout({}, inputs=tuple(names), **flags)

    def records(self, table: "Table", decimal: str | None = None) -> Records:
        """Every row of a table, in order, as `encoding` takes it. Columns go by their names."""
        from fedopt.data.tables.numbers import ColumnProfile, NumberReader
        from fedopt.data.tables.schema import side_by_side

        table.named_columns()
        columns = {name: table.column(table.input_name(name)) for name in self.layout().inputs}
        profiles = {name: ColumnProfile(columns[name]) for name in self.schema.numbers}
        number_reader = NumberReader(table, profiles, decimal, table.typed)
        numbers = [number_reader.values(profile, "") for profile in profiles.values()]
        categories = [self._codes(name, columns[name]) for name in self.schema.categories]
        every = np.ones(len(table), bool)
        records = {
            "numbers": side_by_side(numbers, np.float64, every),
            "categories": side_by_side(categories, np.int32, every),
        }
        self._warn_of_gaps(list(profiles.values()))
        self._warn_of_other_units(table, records["numbers"])
        _warn_of_empty_rows(table, records)
        return records

    def _warn_of_gaps(self, profiles: Sequence["ColumnProfile"]) -> None:
        """A gap is worth a word where the model never met one, and infinity anywhere."""
        pairs = zip(profiles, self.encoding.scaling.has_gaps, strict=True)
        odd = [(one.column, one.infinite if is_usual else ~one.numbers) for one, is_usual in pairs]
        if found := [(column, cells) for column, cells in odd if cells.any()]:
            column, cells = found[0]
            _log.warning(
                "%s, where the run had a number. Such cells (%s) count as their column's mean.",
                column.first(cells),
                f"{sum(column.counts[cells].sum() for column, cells in found):,}",
            )

    def _warn_of_other_units(self, table: "Table", numbers: np.ndarray) -> None:
        scaling = self.encoding.scaling
        is_far = abs(numbers - scaling.mean) > _FAR_SPREADS * scaling.spread
        for place in np.flatnonzero(2 * is_far.sum(0) > np.isfinite(numbers).sum(0)):
            _log.warning(
                "In %s, most of column %s lies far from the run's %.4g ± %.3g. Check its unit.",
                *(table.path, self.schema.numbers[place]),
                *(scaling.mean[place], scaling.spread[place]),
            )

    def made_up_records(self) -> Records:
        """Two rows that `encoding` takes, which hold nobody's values."""
        scaling = self.encoding.scaling
        return {
            "numbers": scaling.mean + scaling.spread * np.array([[1], [-1]]),
            "categories": np.arange(2, dtype=np.int32)[:, None].repeat(
                len(self.encoding.places), 1
            ),
        }

    def _codes(self, name: str, column: "Column") -> np.ndarray:
        from fedopt.data.tables.numbers import missing

        known = self.schema.categories[name]
        key = str if name in self.schema.as_written else word_of
        places = {key(word): place for place, word in enumerate(known)}
        codes = np.array(
            [places.get(key(text), len(known)) for text in column.composed()], np.int32
        )
        codes[column.matching("") if name in self.schema.declared else missing(column)] = -1
        inputs = self.encoding.inputs_of(list(self.schema.categories).index(name), codes)
        if (unknown := inputs < 0).any():
            _log.warning(
                "%s, a category that the run never saw. Such cells (%s) count as none.",
                column.first(unknown),
                f"{column.counts[unknown].sum():,}",
            )
        return codes[column.codes]
