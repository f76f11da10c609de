"""Opens a file of any format as tables that have the columns asked for."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind
from fedopt.data.io.splits import UNSPLIT, split_of
from fedopt.data.spelling import key_of, shown, some_of
from fedopt.data.tables import delimited, formulas, headers, typed
from fedopt.data.tables.columns import Table, flag_for
from fedopt.data.tables.rows import Layout
from fedopt.data.tables.typed import Workbook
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
    named = {table.name_for(flag, name) for flag, name in layout.required.items()}
    for name in layout.inputs:
        table.input_name(name)
    for name in table.names if layout.uses_all else ():
        if not table.holds_text(name) and layout.uses(name) and name not in named:
            drop = flag_for(f"{layout.task}_drop_columns", name)
            table.texts(name, f"Leave it out with {drop}. For images, use --task=classification.")
    return table


def marked(table: Table, layout: Layout) -> Table:
    """Checks a table whose format marks its columns' names."""
    if layout.header is False:
        raise FlagError(f"{layout.task}_header", f"is false, but {table.path} names its columns.")
    return checked(table if layout.nested is None else table.with_json(layout.nested), layout)


def looks_like_data(table: Table, layout: Layout) -> InputError:
    flag = f"--{layout.task}_header"
    advice = (
        f"Add {flag}=false, and call the columns by their numbers, 1 to {len(table.names)}. "
        f"If that row is the header, add {flag}=true."
    )
    return InputError(
        f"{table.path} seems to have no header: row {table.header_row} looks like data "
        f"({some_of(table.names)}). {advice if layout.task else 'Give it one.'}"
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
        raise looks_like_data(table, layout)
    return Part(file, checked(table, layout), tuple(warnings))


def _with_columns(book: Workbook, names: Collection[str], layout: Layout) -> list[str]:
    if layout.header is False or not layout.names:
        return list(names)
    return [name for name in names if typed.has_name(book.grids[name], layout.names[0])]


def _chosen_sheets(path: Path, book: Workbook, layout: Layout) -> list[str]:
    """The sheet that the user chose, or all visible ones that have the first column asked for."""
    if layout.sheet is not None:
        if names := [name for name in book.grids if key_of(name) == key_of(layout.sheet)]:
            return names
        problem = f"{layout.sheet!r}, but {path} has {some_of(list(book.grids))}."
        if not layout.task:
            raise InputError(f"The run read the sheet {problem}")
        raise FlagError(f"{layout.task}_sheet", f"is {problem}")
    visible = [name for name in book.grids if name not in book.hidden]
    if names := _with_columns(book, visible, layout):
        return names
    if hidden := _with_columns(book, book.hidden, layout) if visible else book.hidden:
        flag = f", or add {flag_for(f'{layout.task}_sheet', hidden[0])}" if layout.task else ""
        raise InputError(
            f"In {path}, only the hidden sheet {hidden[0]!r} has the table. Unhide it{flag}."
        )
    return [max(visible, key=lambda name: len(book.grids[name]))]


def _check_calculated(path: Path, sheet: str, book: Workbook, table: Table, layout: Layout) -> None:
    header = book.grids[sheet][max((table.header_row or 0) - 1, 0)]
    names = headers.names_in(list(map(typed.text_in, header)), table.header_row is not None)
    for row, column in formulas.uncalculated(path, sheet):
        if row > (table.header_row or 0) and column < len(names) and layout.uses(names[column]):
            raise InputError(
                f"In {table.path}, row {row}, column {shown(names[column])} holds a formula "
                "without its result: the workbook was never calculated. Open it in a spreadsheet "
                "program, recalculate it and save it."
            )


def _sheets(file: Found, layout: Layout) -> list[Part]:
    book = typed.workbook(file.path)
    if not book.grids:
        raise InputError(f"{file.path} is empty.")
    names = _chosen_sheets(file.path, book, layout)

    def part(name: str) -> Part:
        where = f"{file.path}, sheet {name!r}" if len(book.grids) > 1 else str(file.path)
        found = file
        if len(names) > 1:
            split = file.split if split_of(name) == UNSPLIT else split_of(name)
            found = file._replace(split=split, name=(*file.name, name))
        read = _below_header(found, lambda *how: typed.sheet(where, book.grids[name], *how), layout)
        _check_calculated(file.path, name, book, read.table, layout)
        return read

    first, *rest = map(part, names)
    lacking = [name for name in book.grids if name not in (*names, *book.hidden)]
    warnings = [
        f"In {file.path}, these sheets {reason}, and are not used: {some_of(unused)}."
        for reason, unused in (("lack the columns", lacking), ("are hidden", book.hidden))
        if unused and layout.sheet is None
    ]
    return [first._replace(warnings=(*warnings, *first.warnings)), *rest]


def parts_of(file: Found, layout: Layout) -> list[Part]:
    if file.kind is Kind.SPREADSHEET:
        return _sheets(file, layout)
    if file.kind in _SELF_DESCRIBING:
        return [Part(file, marked(_SELF_DESCRIBING[file.kind](file.path), layout))]
    return [_below_header(file, lambda *how: delimited.read(file.path, *how), layout)]
