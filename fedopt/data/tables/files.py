"""Opens a file of any format as tables that have the columns asked for."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from fedopt.data.formats.finding import Found
from fedopt.data.formats.kinds import Kind
from fedopt.data.formats.splits import UNSPLIT, split_of
from fedopt.data.spelling import key_of, some_of
from fedopt.data.tables import delimited, headers, typed
from fedopt.data.tables.columns import Table
from fedopt.data.tables.rows import Layout
from fedopt.errors import FlagError, InputError

_Reader: TypeAlias = Callable[[Collection[str], bool], Table]
"""Reads a table, given the names that it should have and whether it has a header."""

_SELF_DESCRIBING = {Kind.PARQUET: typed.parquet, Kind.JSON: typed.json_lines, Kind.ARFF: typed.arff}


class Part(NamedTuple):
    """A file's table, or a sheet's."""

    file: Found
    table: Table
    warnings: tuple[str, ...] = ()


def checked(table: Table, layout: Layout) -> Table:
    for flag, name in layout.required.items():
        table.name_for(flag, name)
    for name in layout.inputs:
        table.input_name(name)
    return table


def marked(table: Table, layout: Layout) -> Table:
    """Checks a table whose format marks its columns' names."""
    if layout.header is False:
        raise FlagError(f"{layout.task}_header", f"is false, but {table.path} names its columns.")
    return checked(table, layout)


def _looks_like_data(table: Table, layout: Layout) -> InputError:
    flag = f"--{layout.task}_header"
    return InputError(
        f"{table.path} seems to have no header: row {table.header_row} looks like data "
        f"({some_of(table.names)}). Add {flag}=false, and call the columns by their numbers, "
        f"1 to {len(table.names)}. If that row is the header, add {flag}=true."
    )


def _below_header(file: Found, read: _Reader, layout: Layout) -> Part:
    wanted = layout.names
    table, warnings = read(wanted, layout.header is not False), []
    if len(repeats := headers.repeats(table)):
        *others, last = map(str, table.rows[repeats[:10]])
        more = f"{len(repeats) - 9:,} more" if len(repeats) > 10 else last
        rows = f"rows {', '.join(others)} and {more} repeat" if others else f"row {last} repeats"
        warnings.append(f"In {table.path}, {rows} the header. Such rows are left out.")
        table = table.without(repeats)
        if not len(table):
            raise headers.no_rows(table.path, table.header_row)
    if layout.header is None and headers.is_data(table, wanted):
        # A cell that equals a flag's value may have drawn the search away from a real header.
        table = read((), True)
        if not headers.is_data(table, wanted):
            checked(table, layout)
        raise _looks_like_data(table, layout)
    return Part(file, checked(table, layout), tuple(warnings))


def _sheets(file: Found, layout: Layout) -> list[Part]:
    """The sheet that the user chose, or all that have the first column asked for."""
    grids = typed.sheets(file.path)
    if not grids:
        raise InputError(f"{file.path} is empty.")
    if layout.sheet is not None:
        names = [name for name in grids if key_of(name) == key_of(layout.sheet)]
        if not names:
            problem = f"is {layout.sheet!r}, but {file.path} has {some_of(list(grids))}."
            raise FlagError(f"{layout.task}_sheet", problem)
    elif layout.header is False:
        names = list(grids)
    else:
        wanted = layout.names[0]
        names = [name for name, rows in grids.items() if typed.has_name(rows, wanted)]
        names = names or [max(grids, key=lambda name: len(grids[name]))]

    def part(name: str) -> Part:
        where = f"{file.path}, sheet {name!r}" if len(grids) > 1 else str(file.path)
        found = file
        if len(names) > 1:
            split = file.split if split_of(name) == UNSPLIT else split_of(name)
            found = file._replace(split=split, name=(*file.name, name))
        return _below_header(found, lambda *how: typed.sheet(where, grids[name], *how), layout)

    first, *rest = map(part, names)
    if layout.sheet is None and (unused := [name for name in grids if name not in names]):
        warning = f"In {file.path}, these sheets lack the columns, and are not used: "
        first = first._replace(warnings=(f"{warning}{some_of(unused)}.", *first.warnings))
    return [first, *rest]


def parts_of(file: Found, layout: Layout) -> list[Part]:
    if file.kind is Kind.SPREADSHEET:
        return _sheets(file, layout)
    if file.kind in _SELF_DESCRIBING:
        return [Part(file, marked(_SELF_DESCRIBING[file.kind](file.path), layout))]
    return [_below_header(file, lambda *how: delimited.read(file.path, *how), layout)]
