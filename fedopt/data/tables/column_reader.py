"""Reads one column as a label, as numbers or as categories, and says what it found."""

import collections
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedopt.data import spelling
from fedopt.data.spelling import shown, some_of
from fedopt.data.tables import numbers, roles
from fedopt.data.tables.columns import SEMICOLONS, Column, Table, flag_for
from fedopt.data.tables.numbers import ColumnProfile, NumberReader
from fedopt.errors import InputError

MOST_CATEGORIES = 1000
_VERSION_NAME = re.compile(r"(?i)(?<!con)(?<!in)(?<!di)version|firmware|release")


def _as_categories(name: str) -> str:
    return flag_for("tabular_categorical_columns", name)


def _drop(name: str) -> str:
    return flag_for("tabular_drop_columns", name)


def _time(name: str) -> str:
    return flag_for("tabular_time_column", name)


def _advice(name: str) -> str:
    return (
        f"To read the column as categories, add {_as_categories(name)}; "
        f"to leave it out, {_drop(name)}."
    )


def _figure(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def _gaps(absent: np.ndarray) -> str:
    return f"; {absent.sum():,} missing" if absent.any() else ""


def code_columns(
    table: Table, profiles: Mapping[str, ColumnProfile], decimal: str | None
) -> set[str]:
    """The columns of addresses or version numbers, some of which would pass for numbers."""
    texts = {name: profile for name, profile in profiles.items() if name not in table.typed}
    others = numbers.usual_decimal(s for s in texts.values() if not s.dotted.any())
    likelier = "comma" if SEMICOLONS in table.places.by_style() else "point"
    groups_by_points = (decimal or others or likelier) == "comma"
    return {
        name
        for name, profile in texts.items()
        if profile.holds_addresses()
        or (profile.may_be_versions() and not (groups_by_points and profile.is_numeric))
        or (_VERSION_NAME.search(name) and profile.has_twin_versions())
    }


@dataclass
class ColumnReader:
    """Collects a note on each column that it reads, and the warnings."""

    path: Path
    number_reader: NumberReader
    as_written: Collection[str]
    declared: Collection[str]
    """The columns that the user or the file calls categorical."""
    codes: Collection[str]
    kept: Collection[str]
    """The columns that are inputs even if they look like ids."""
    originals: np.ndarray
    """Marks the rows that are no copy of an earlier one."""
    notes: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    vocabularies: dict[str, list[str]] = field(default_factory=dict)

    def values(self, profile: ColumnProfile, advice: str) -> np.ndarray:
        """Each row's number."""
        values = self.number_reader.values(profile, advice)
        if infinite := profile.column.counts[profile.infinite].sum():
            self.warnings.append(
                f"{profile.column.first(profile.infinite)}. Infinite values are read as missing: "
                f"{infinite:,} in this column."
            )
        return values

    def categories(self, column: Column, absent: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the sorted texts, or -1."""
        texts = column.composed()
        counts: collections.Counter[str] = collections.Counter()
        for text, count, is_absent in zip(texts, column.counts.tolist(), absent, strict=True):
            if not is_absent:
                counts[text] += count
        name, is_written = shown(column.name), column.name in self.as_written
        usual = {} if is_written else spelling.commonest(counts)
        if usual:
            self.warnings.append(
                f"In column {name}, spellings are merged, reading {spelling.merges(usual)}. "
                f"To keep them apart, add {_as_categories(column.name)}."
            )
        names = sorted(counts.keys() - usual.keys())
        if not is_written and (twins := spelling.kept_apart(names)):
            self.warnings.append(f"In column {name}, {twins}.")
        places = {word: place for place, word in enumerate(names)}
        codes = [places.get(usual.get(text, text), -1) for text in texts]
        return np.array(codes, np.int32)[column.codes], names

    def is_numeric(self, profile: ColumnProfile) -> bool:
        name = profile.column.name
        return name not in self.declared and name not in self.codes and profile.is_numeric

    def target(self, profile: ColumnProfile) -> np.ndarray:
        y = self.values(profile, "Classes need --tabular_objective=classification.")
        if not np.isnan(y).all():
            span = f"{np.nanmin(y):g} to {np.nanmax(y):g}"
            self.notes[profile.column.name] = f"label: a number from {span}{_gaps(np.isnan(y))}"
        return y

    def classes(self, profile: ColumnProfile) -> tuple[np.ndarray, list[str]]:
        column, regress = profile.column, "To predict a number, set --tabular_objective=regression."
        if not self.is_numeric(profile):
            y, names = self._words(profile)
        else:
            advice = f"If it is a class, add {_as_categories(column.name)}."
            values = self.values(profile, advice)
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

    def _words(self, profile: ColumnProfile) -> tuple[np.ndarray, list[str]]:
        column = profile.column
        if column.name in self.declared:
            return self.categories(column, column.matching(""))
        if column.name in self.codes and profile.numbers.any():
            self.warnings.append(
                f"{column.first(profile.numbers)}, like an address or a version, so it is read as "
                "categories."
            )
        elif profile.numbers.any():
            self.warnings.append(
                f"{column.first(profile.numbers)}, but most of its cells are no numbers, "
                "so it is read as categories."
            )
        return self.categories(column, numbers.missing(column))

    def number_feature(self, profile: ColumnProfile) -> np.ndarray | None:
        """Nothing for an id."""
        name, sources = profile.column.name, profile.column.places.sources[self.originals]
        values = self.values(profile, _advice(name))
        if name not in self.kept and roles.is_id_number(name, values[self.originals], sources):
            self._leave_out_id(name, "a different whole number in most rows")
            return None
        if not (values % 1 > 0).any() and self._leaves_out_repeated_id(name, values):
            return None
        span = f"{np.nanmin(values):g} to {np.nanmax(values):g}"
        self.notes[name] = f"number: {span}{_gaps(np.isnan(values))}"
        if profile.may_be_versions() or (_VERSION_NAME.search(name) and (values % 1 > 0).any()):
            self.warnings.append(
                f"Column {shown(name)} is read as numbers. If it holds versions, "
                f"add {_as_categories(name)}."
            )
        return values

    def category_feature(self, profile: ColumnProfile) -> np.ndarray | None:
        """Nothing for an empty column, or an id."""
        column, name = profile.column, profile.column.name
        if name not in self.declared and name not in self.codes:
            _refuse_dates_and_amounts(profile)
        filled = np.where(numbers.missing(column)[column.codes], -1, column.codes)
        if name not in self.kept and roles.is_id_text(filled[self.originals]):
            self._leave_out_id(name, "a different text in most rows")
            return None
        if name not in self.declared and self._leaves_out_repeated_id(name, filled):
            return None
        if len(column.texts) > MOST_CATEGORIES:
            raise InputError(
                f"In {self.path}, column {shown(name)} has {len(column.texts):,} different "
                f"texts, over the limit of {MOST_CATEGORIES:,} categories. Add {_drop(name)}."
            )
        codes, names = self._words(profile)
        if not names:
            self.notes[name] = "left out: it is empty"
            return None
        self.vocabularies[name] = names
        self.notes[name] = (
            f"category: {len(names):,} values ({some_of(names, 6)}){_gaps(codes < 0)}"
        )
        return codes

    def _leaves_out_repeated_id(self, name: str, values: np.ndarray) -> bool:
        if name in self.kept or not roles.is_repeated_id(name, values[self.originals]):
            return False
        self._leave_out_id(name, "only a few rows for each value")
        self.warnings.append(
            f"Rows with the same {shown(name)} count as separate examples. A random split may put "
            "them on both sides, which a split column prevents. With --dp_unit=example, ε covers "
            "one row, and not all the rows of an id."
        )
        return True

    def _leave_out_id(self, name: str, evidence: str) -> None:
        self.ids.append(name)
        self.notes[name] = "left out: it is an id"
        self.warnings.append(
            f"Column {shown(name)} has {evidence}, like an id, and is left out. If it is an input, "
            f"add {flag_for('tabular_keep_columns', name)}; if it tells the time, {_time(name)}."
        )


def _refuse_dates_and_amounts(profile: ColumnProfile) -> None:
    column, name = profile.column, profile.column.name
    counts, dates, amounts = column.counts, profile.dates(), profile.amounts()
    if 2 * counts[dates | amounts].sum() <= counts[profile.words].sum():
        return
    if counts[dates].sum() > counts[amounts].sum():
        raise InputError(
            f"{column.first(dates)}, a date. To test on each client's latest rows, add "
            f"{_time(name)}. {_advice(name)}"
        )
    raise InputError(
        f"{column.first(amounts)}, an amount with its unit. Write plain numbers. {_advice(name)}"
    )
