"""Finds the formulas in an .xlsx workbook that no spreadsheet program has calculated.

A script writes formulas without results. The workbook's reader then gives empty cells or zeros.
"""

import posixpath
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from fedopt.data.io.kinds import damaged, opened

_WORKBOOK, _PARTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"


def _column_of(reference: str) -> int:
    """0 for A7, 26 for AA7."""
    number = 0
    for letter in filter(str.isalpha, reference.upper()):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _results(sheet: IO[bytes]) -> Iterator[tuple[int, int, str | None]]:
    """Each formula's row from 1, its column from 0, and its stored result if it has one."""
    row = 0
    for _, element in ElementTree.iterparse(sheet):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), -1
        for cell in element if element.find("*/{*}f") is not None else ():
            column = _column_of(cell.get("r", "")) if cell.get("r") else column + 1
            if cell.find("{*}f") is not None:
                result = cell.findtext("{*}v")
                # A formula may well give an empty text.
                yield row, column, result if result or cell.get("t") == "str" else None
        element.clear()


def _part_of(archive: zipfile.ZipFile, book: ElementTree.Element, name: str) -> str:
    sheets = {sheet.get("name"): sheet.attrib for sheet in book.iterfind("{*}sheets/{*}sheet")}
    ids = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}
    parts = ElementTree.fromstring(archive.read(_PARTS))
    target = {part.get("Id"): part.attrib["Target"] for part in parts}[ids["id"]]
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def uncalculated(path: Path, name: str) -> list[tuple[int, int]]:
    """The row, from 1, and the column, from 0, of each such formula in the sheet of this name."""
    with opened(path) as file:
        if not zipfile.is_zipfile(file):
            return []
        with zipfile.ZipFile(file) as archive:
            if _WORKBOOK not in archive.namelist():
                return []
            try:
                book = ElementTree.fromstring(archive.read(_WORKBOOK))
                with archive.open(_part_of(archive, book, name)) as sheet:
                    cells = list(_results(sheet))
            except (ElementTree.ParseError, KeyError, ValueError) as error:
                raise damaged(path, error) from error
    # XlsxWriter stores 0 for every result, and asks whoever opens the file to calculate.
    is_due = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    calculated = {column for _, column, result in cells if result not in (None, "0")}
    return [
        (row, column)
        for row, column, result in cells
        if result is None or (is_due and column not in calculated)
    ]
