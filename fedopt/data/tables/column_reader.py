"""Reads one column as a label, as numbers or as categories, and says what it found."""

import collections
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedopt.data import spelling
from fedopt.data.formats.splits import is_split
from fedopt.data.spelling import shown, some_of
from fedopt.data.tables import numbers
from fedopt.data.tables.columns import SEMICOLONS, Column, Table, flag_for
from fedopt.data.tables.numbers import Marks, Survey
from fedopt.errors import InputError

MOST_CATEGORIES = 1000
_FEW_ROWS = 20
_VERSION_NAME = re.compile(r"(?i)(?<!con)(?<!in)(?<!di)version|firmware|release")


def _keep(name: str) -> str:
    return flag_for("tabular_categorical_columns", name)


def _drop(name: str) -> str:
    return flag_for("tabular_drop_columns", name)


def _advice(name: str) -> str:
    return f"To read the column as categories, add {_keep(name)}; to leave it out, {_drop(name)}."


def _figure(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def _gaps(absent: np.ndarray) -> str:
    return f"; {absent.sum():,} missing" if absent.any() else ""


def code_columns(table: Table, surveys: Mapping[str, Survey], decimal: str | None) -> set[str]:
    """The columns of addresses or version numbers, some of which would pass for numbers."""
    texts = {name: survey for name, survey in surveys.items() if name not in table.typed}
    others = numbers.usual_decimal(s for s in texts.values() if not s.dotted.any())
    likelier = "comma" if SEMICOLONS in table.places.by_style() else "point"
    groups_by_points = (decimal or others or likelier) == "comma"
    return {
        name
        for name, survey in texts.items()
        if survey.holds_addresses()
        or (survey.may_be_versions() and not (groups_by_points and survey.is_numeric))
        or (_VERSION_NAME.search(name) and survey.has_twin_versions())
    }


@dataclass
class ColumnReader:
    """Collects a note on each column that it reads, and the warnings."""

    path: Path
    marks: Marks
    as_written: Collection[str]
    declared: Collection[str]
    """The columns that the user or the file calls categorical."""
    codes: Collection[str]
    notes: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    vocabularies: dict[str, list[str]] = field(default_factory=dict)

    def values(self, survey: Survey, advice: str) -> np.ndarray:
        """Each row's number."""
        values = self.marks.values(survey, advice)
        if infinite := survey.column.counts[survey.infinite].sum():
            self.warnings.append(
                f"{survey.column.first(survey.infinite)}. Infinite values are read as missing: "
                f"{infinite:,} in this column."
            )
        return values

    def categories(self, column: Column, absent: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the sorted texts, or -1."""
        texts = [unicodedata.normalize("NFC", text) for text in column.texts.to_pylist()]
        counts: collections.Counter[str] = collections.Counter()
        for text, count, is_absent in zip(texts, column.counts.tolist(), absent, strict=True):
            if not is_absent:
                counts[text] += count
        name, is_written = shown(column.name), column.name in self.as_written
        usual = {} if is_written else spelling.commonest(counts)
        if usual:
            self.warnings.append(
                f"In column {name}, spellings are merged, reading {spelling.merges(usual)}. "
                f"To keep them apart, add {_keep(column.name)}."
            )
        names = sorted(counts.keys() - usual.keys())
        if not is_written and (twins := spelling.kept_apart(names)):
            self.warnings.append(f"In column {name}, {twins}.")
        places = {word: place for place, word in enumerate(names)}
        codes = [places.get(usual.get(text, text), -1) for text in texts]
        return np.array(codes, np.int32)[column.codes], names

    def is_numeric(self, survey: Survey) -> bool:
        name = survey.column.name
        return name not in self.declared and name not in self.codes and survey.is_numeric

    def target(self, survey: Survey) -> np.ndarray:
        y = self.values(survey, "Classes need --tabular_objective=classification.")
        if not np.isnan(y).all():
            span = f"{np.nanmin(y):g} to {np.nanmax(y):g}"
            self.notes[survey.column.name] = f"label: a number from {span}{_gaps(np.isnan(y))}"
        return y

    def classes(self, survey: Survey) -> tuple[np.ndarray, list[str]]:
        column, regress = survey.column, "To predict a number, set --tabular_objective=regression."
        if not self.is_numeric(survey):
            y, names = self._words(survey)
        else:
            advice = f"If it is a class, add {_keep(column.name)}."
            values = self.values(survey, advice)
            if (fractions := values % 1 > 0).any():
                marked = np.arange(len(column.texts)) == column.codes[fractions.argmax()]
                raise InputError(f"{column.first(marked)}, which is no class. {regress} {advice}")
            distinct = np.unique(values[~np.isnan(values)])
            y = np.where(np.isnan(values), -1, np.searchsorted(distinct, values)).astype(np.int32)
            names = [_figure(value) for value in distinct.tolist()]
        if not 2 <= len(names) <= MOST_CATEGORIES:
            raise InputError(
                f"In {self.path}, column {shown(column.name)} has {len(names):,} different "
                f"labels, but classes must number from 2 to {MOST_CATEGORIES:,}. {regress}"
            )
        self.notes[column.name] = f"label: {len(names):,} classes ({some_of(names)}){_gaps(y < 0)}"
        return y, names

    def _words(self, survey: Survey) -> tuple[np.ndarray, list[str]]:
        column = survey.column
        if column.name in self.declared:
            return self.categories(column, column.matching(""))
        if column.name in self.codes and survey.numbers.any():
            self.warnings.append(
                f"{column.first(survey.numbers)}, like an address or a version, so it is read as "
                "categories."
            )
        elif survey.numbers.any():
            self.warnings.append(
                f"{column.first(survey.numbers)}, but most of its cells are no numbers, "
                "so it is read as categories."
            )
        return self.categories(column, numbers.missing(column))

    def number_feature(self, survey: Survey) -> np.ndarray:
        name = survey.column.name
        values = self.values(survey, _advice(name))
        span = f"{np.nanmin(values):g} to {np.nanmax(values):g}"
        self.notes[name] = f"number: {span}{_gaps(np.isnan(values))}"
        if _counts_rows(values):
            self._warn_of_id(name, "another whole number in every row")
        if survey.may_be_versions() or (_VERSION_NAME.search(name) and (values % 1 > 0).any()):
            self.warnings.append(
                f"Column {shown(name)} is read as numbers. If it holds versions, add {_keep(name)}."
            )
        return values

    def category_feature(self, survey: Survey) -> np.ndarray | None:
        """Nothing for an empty column."""
        column, name = survey.column, survey.column.name
        is_guess = name not in self.declared and name not in self.codes
        counts, dressed = column.counts, survey.dressed()
        if is_guess and 2 * counts[dressed].sum() > counts[survey.words].sum():
            raise InputError(
                f"{column.first(dressed)}, a date or an amount with its unit. "
                f"Write plain numbers. {_advice(name)}"
            )
        if len(column.texts) > MOST_CATEGORIES:
            raise InputError(
                f"In {self.path}, column {shown(name)} has {len(column.texts):,} different "
                f"texts, over the limit of {MOST_CATEGORIES:,} categories. Add {_drop(name)}."
            )
        codes, names = self._words(survey)
        if not names:
            self.notes[name] = "left out: it is empty"
            return None
        if name not in self.declared and len(names) > max(_FEW_ROWS, len(codes) / 2):
            self._warn_of_id(name, "another text in most rows")
        if len(names) > 1 and all(map(is_split, names)):
            self.warnings.append(
                f"Column {shown(name)} is an input, though it seems to tell each row's split. "
                f"To divide the rows by it, add {flag_for('tabular_split_column', name)}."
            )
        self.vocabularies[name] = names
        self.notes[name] = (
            f"category: {len(names):,} values ({some_of(names, 6)}){_gaps(codes < 0)}"
        )
        return codes

    def _warn_of_id(self, name: str, evidence: str) -> None:
        self.warnings.append(
            f"Column {shown(name)} has {evidence}, like an id. To leave it out, add {_drop(name)}."
        )


def _counts_rows(values: np.ndarray) -> bool:
    """Measurements that lie so close together would repeat."""
    is_dense = len(values) > _FEW_ROWS and np.ptp(values) < 10 * len(values)
    return bool(is_dense and not (values % 1).any() and len(np.unique(values)) == len(values))
