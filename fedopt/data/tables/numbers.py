"""Tells numbers from words, and reads them with either decimal mark."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedopt.data.tables.columns import SEMICOLONS, Column, Table
from fedopt.errors import InputError

_MISSING = r"(?i:|\?|na|n/a|n\.a\.|#n/a|<na>|nan|null)"
_MISSING_NUMBER = r"(?i:none|\.|-|--|–|—)"
"""Among words these may well be categories."""
_INFINITE = r"(?i:[-+−]?(inf(inity)?|∞))"
_AMOUNT = r"[-+−(]?\p{Sc}\s?[-+−]?[\d.,' ]+\)?|[-+−]?[\d.,'\pZ]*\d(\pZ?[%\p{Sc}]|\pZ[\pL/°]+)"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?"
_DOTTED = r"\d+(\.\d+){2,}"
_DOTTED_DATE = r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|\d{4}\.\d\d?\.\d\d?"
_ADDRESS = r"([01]?\d?\d|2[0-4]\d|25[0-5])(\.([01]?\d?\d|2[0-4]\d|25[0-5])){3}"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_LARGEST = 1e30


def _pattern(decimal: str) -> str:
    mark, thousands = _MARKS[decimal]
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands}'’\pZ]\d{{3}})+"
    return rf"[-+−]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+−]?\d+)?"


def missing(column: Column) -> np.ndarray:
    return column.matching(_MISSING)


@dataclass(frozen=True)
class ColumnProfile:
    """What a column's texts could be. Each array has one entry for each distinct text."""

    column: Column

    @functools.cached_property
    def fits(self) -> dict[str, np.ndarray]:
        if (values := self.column.numbers) is not None:
            is_finite = np.isfinite(values)
            return {"point": is_finite, "comma": is_finite & (np.floor(values) == values)}
        return {decimal: self.column.matching(_pattern(decimal)) for decimal in _MARKS}

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return self.fits["point"] | self.fits["comma"]

    @functools.cached_property
    def infinite(self) -> np.ndarray:
        return self.column.matching(_INFINITE, among=~self.numbers)

    @functools.cached_property
    def words(self) -> np.ndarray:
        absent = self.column.matching(f"{_MISSING}|{_MISSING_NUMBER}", among=~self.numbers)
        return ~(self.numbers | absent | self.infinite)

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether at least half the filled cells are numbers."""
        counts = self.column.counts
        return bool(counts[self.numbers].sum() >= max(counts[self.words].sum(), 1))

    @functools.cached_property
    def decimal(self) -> str | None:
        """The mark that most of the telling cells have; 12 and 1.234 do not tell."""
        point, comma = self.fits["point"], self.fits["comma"]
        points, commas = (
            self.column.counts[only].sum() for only in (point & ~comma, comma & ~point)
        )
        return None if not points + commas else "point" if points >= commas else "comma"

    @functools.cached_property
    def dotted(self) -> np.ndarray:
        """The texts such as 10.0.0.1 and 1.200.300, if they fill half the column. No dates."""
        dotted = self.column.matching(_DOTTED, among=~self.fits["point"])
        counts = self.column.counts
        dates = counts[self.column.matching(_DOTTED_DATE, among=dotted)].sum()
        filled = counts[self.numbers | self.words].sum()
        return dotted & (2 * counts[dotted].sum() >= filled > 2 * dates)

    def holds_addresses(self) -> bool:
        """Four parts that are all below 256 are no amounts, unless those are round."""
        addresses = self.column.matching(_ADDRESS, among=self.dotted)
        is_round = self.column.matching(r".*\.000", among=self.dotted).any()
        return bool(self.dotted.any() and (addresses == self.dotted).all() and not is_round)

    def may_be_versions(self) -> bool:
        """Versions recur. Amounts soon show a part that begins with 0, or a decimal comma."""
        if not (self.column.counts[self.dotted] > 1).any():
            return False
        return not self.column.matching(r".*(\.0|,).*", among=self.numbers).any()

    def has_twin_versions(self) -> bool:
        """Whether it has both 1.1 and 1.10, which as numbers would be one."""
        pairs = self.column.matching(r"\d+\.[1-9]\d*")
        texts = set(self.column.texts.filter(pa.array(pairs)).to_pylist())
        return any(f"{text}0" in texts for text in texts)

    def amounts(self) -> np.ndarray:
        """The numbers that come with a unit."""
        return self.column.matching(_AMOUNT, among=self.words & ~self.dotted)

    def dates(self) -> np.ndarray:
        return self.column.matching(_DATE, among=self.words & ~self.dotted)

    def values(self, decimal: str | None, advice: str, flag: str = "") -> np.ndarray:
        """Each text's number; NaN if missing or infinite.

        `advice` is advice on a stray word, and `flag` chooses the decimal mark, if any does.
        """
        if self.words.any():
            self._refuse(self.words, f"among numbers. Correct or empty the cell. {advice}")
        if decimal is None and (unclear := self.column.matching(".*[.,].*") & self.numbers).any():
            way = f"Set --{flag}=point or --{flag}=comma" if flag else "Write it as 1234 or 1.2340"
            self._refuse(unclear, f"whose mark may stand before decimals or thousands. {way}.")
        decimal = decimal or "point"
        if (odd := self.numbers & ~self.fits[decimal]).any():
            self._refuse(odd, f"but the column's decimal mark is a {decimal}. Correct the cell.")
        values = np.full(len(self.numbers), np.nan)
        values[self.numbers] = self._parsed(decimal)
        if (huge := abs(values) > _LARGEST).any():
            self._refuse(huge, f"beyond the limit of {_LARGEST:g}. Rescale or empty the cell.")
        return values

    def _parsed(self, decimal: str) -> np.ndarray:
        if self.column.numbers is not None:
            return self.column.numbers[self.numbers]
        mark, thousands = _MARKS[decimal]
        texts = self.column.texts.filter(pa.array(self.numbers))
        texts = pc.replace_substring_regex(texts, rf"[+{thousands}'’\pZ]", "")
        for old, new in ((mark, "."), ("−", "-")):
            texts = pc.replace_substring(texts, old, new)
        return texts.cast(pa.float64()).to_numpy()

    def _refuse(self, marked: np.ndarray, problem: str) -> NoReturn:
        more = self.column.counts[marked].sum() - 1
        others = f" (and {more:,} more like it)" if more else ""
        raise InputError(f"{self.column.first(marked)}{others}, {problem}".strip())


def usual_decimal(profiles: Iterable[ColumnProfile]) -> str | None:
    """The table's decimal mark, for columns that do not show their own."""
    shown = {profile.decimal for profile in profiles if profile.is_numeric} - {None}
    return shown.pop() if len(shown) == 1 else None


class NumberReader:
    """Reads a table's numbers, each by its column's decimal mark, or else the other columns'.

    Where tables in several styles were joined, each style has its own marks. `typed` columns were
    numbers before they were texts, and have points. `flag` sets `chosen`, if the user can.
    """

    def __init__(
        self,
        table: Table,
        profiles: Mapping[str, ColumnProfile],
        chosen: str | None,
        typed: Collection[str],
        flag: str = "",
    ) -> None:
        self._chosen, self._typed, self._flag = chosen, typed, flag
        self._rows = table.places.by_style()
        self._usual = {
            style: usual_decimal(self._part(profile, style) for profile in profiles.values())
            for style in self._rows
        }

    def _part(self, profile: ColumnProfile, style: str) -> ColumnProfile:
        rows = self._rows[style]
        return profile if rows is None else ColumnProfile(profile.column.part(rows))

    def _decimal(self, profile: ColumnProfile, style: str) -> str | None:
        if profile.column.name in self._typed or profile.column.numbers is not None:
            return "point"
        decimal = self._chosen or profile.decimal or self._usual[style]
        # With nothing else to go by, 1.234 is a fraction unless semicolons hint at decimal commas.
        if not decimal and style != SEMICOLONS and not profile.column.matching(".*,.*").any():
            return "point"
        return decimal

    def values(self, profile: ColumnProfile, advice: str) -> np.ndarray:
        """Each row's number."""
        values = np.empty(len(profile.column.codes))
        for style, rows in self._rows.items():
            part = self._part(profile, style)
            distinct = part.values(self._decimal(part, style), advice, self._flag)
            values[slice(None) if rows is None else rows] = distinct[part.column.codes]
        return values
