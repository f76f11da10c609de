"""Decides which of a folder's tables to use and for what, and joins them into one."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedopt.data.io import layout as naming
from fedopt.data.io import pooled
from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind
from fedopt.data.io.splits import POOL, UNSPLIT
from fedopt.data.spelling import key_of, shown
from fedopt.data.tables import files, roles, typed
from fedopt.data.tables.columns import RowIndex, Table, check_size, flag_for
from fedopt.data.tables.files import Part
from fedopt.data.tables.rows import Layout, Source
from fedopt.errors import FlagError, InputError

_MOST_LISTED = 8
_EXPORT_KINDS = (Kind.TEXT, Kind.PARQUET)
"""What tables are exported as. A workbook or a JSON file may well be a source, or notes."""
_OFTEN_NOTES = ("", ".txt", ".json")


class Gathered(NamedTuple):
    table: Table
    warnings: list[str]


def _name(part: Part) -> str:
    return shown("/".join(part.file.name), 80)


def _listed(parts: Sequence[Part]) -> str:
    names = [f"{_name(part)} ({len(part.table):,} rows)" for part in parts[:_MOST_LISTED]]
    return ", ".join(names) + (
        f" and {len(parts) - len(names):,} more" if parts[len(names) :] else ""
    )


def without_copies(found: Sequence[Found], warnings: list[str]) -> list[Found]:
    """A workbook beside the CSV that was saved from it holds the same rows."""

    def place(file: Found) -> tuple[object, ...]:
        return file.path.parent, naming.stem_of(file.path.name), file.split

    exported = {place(file): file for file in found if file.kind in _EXPORT_KINDS}
    kept = []
    for file in found:
        if file.kind in _EXPORT_KINDS or place(file) not in exported:
            kept.append(file)
        else:
            twin = exported[place(file)].path.name
            warnings.append(f"Not used, as it seems a copy of {twin}: {naming.names_of([file])}.")
    return kept


def _unused(problem: str, layout: Layout) -> InputError:
    return InputError(f"{problem} To go on without it, add --{layout.task}_skip_other_files.")


def _check_nothing_lost(loose: Sequence[Part], parts: Sequence[Part], layout: Layout) -> None:
    """A table that is passed over must be of another kind, or hold only the others' rows."""
    from fedopt.data.tables import overlap

    tables = [part.table for part in parts]
    columns = overlap.shared_columns(tables)
    for part in loose:
        if columns <= overlap.shared_columns([part.table]):
            own, *used = overlap.row_keys([part.table, *tables], columns)
            if not np.isin(own, np.concatenate(used)).all():
                raise _unused(naming.without_a_split([part.file], [p.file for p in parts]), layout)


def _tried(found: Sequence[Found], layout: Layout, failures: dict[Found, InputError]) -> list[Part]:
    parts: list[Part] = []
    for file in found:
        try:
            parts.extend(files.parts_of(file, layout))
        except InputError as error:
            failures[file] = error
    return parts


def _opened(found: Sequence[Found], layout: Layout, warnings: list[str]) -> list[Part]:
    """The tables. A file that is none is passed over, unless it is named like those that are."""
    failures: dict[Found, InputError] = {}
    parts = _tried([file for file in found if file.split != UNSPLIT], layout, failures)
    loose = [file for file in found if file.split == UNSPLIT]
    if not any(part.file.split == "train" for part in parts):
        parts += _tried(loose, layout, failures)
    elif loose:
        if not layout.skips_files:
            _check_nothing_lost(_tried(loose, layout, {}), parts, layout)
        warnings.append(naming.passed_over(loose))
    suffixes = {part.file.path.suffix for part in parts}
    lacks_training = all(part.file.split in naming.HELD_OUT for part in parts)
    for file in sorted(failures, key=lambda file: file.path.suffix in _OFTEN_NOTES):
        error, may_be_notes = failures[file], file.path.suffix in _OFTEN_NOTES
        is_a_split = file.split != UNSPLIT and file.kind in _EXPORT_KINDS
        is_needed = not parts or (lacks_training and not may_be_notes)
        if is_a_split or is_needed or file.path.suffix in suffixes:
            raise error
        # A codebook lacks the columns that the flags name. Any other fault may be a client's.
        if not (may_be_notes or isinstance(error, FlagError) or layout.skips_files):
            raise _unused(str(error), layout)
        warnings.append(f"Not used: {naming.names_of([file])}. {error}")
    return parts


def _with_splits(path: Path, parts: list[Part], layout: Layout, warnings: list[str]) -> list[Part]:
    chosen, unused = naming.with_splits(path, [part.file for part in parts])
    if unused:
        if not layout.skips_files:  # Sheets, whose names are known only now.
            used = [part for part in parts if part.file not in unused]
            _check_nothing_lost([part for part in parts if part.file in unused], used, layout)
        warnings.append(naming.passed_over(unused))
    by_name = {part.file.name: part for part in parts}
    parts = [by_name[file.name]._replace(file=file) for file in chosen]
    splits = {part.file.split for part in parts}
    if len(splits) == 1:
        if splits <= set(naming.HELD_OUT) and path != parts[0].file.path:
            warnings.append(f"{path} has only {_listed(parts)}, so most of that is trained on.")
        return parts
    if "train" not in splits:
        raise InputError(f"{path} holds {_listed(parts)}, but nothing to train on.")
    if layout.split is not None:
        problem = f"is set, but the names in {path} tell the splits already: {_listed(parts)}."
        raise FlagError(f"{layout.task}_split_column", problem)
    return parts


def _without_pools(parts: list[Part], layout: Layout, warnings: list[str]) -> list[Part]:
    from fedopt.data.tables import overlap

    tables = [part.table for part in parts]
    keys = overlap.row_keys(tables, set(filter(layout.uses, overlap.shared_columns(tables))), True)
    examples = [
        pooled.Examples(_name(part), part.file.split, own)
        for part, own in zip(parts, keys, strict=True)
    ]
    pools = pooled.left_out(examples, layout.task, layout.skips_files)
    warnings += pools.values()
    return [part for place, part in enumerate(parts) if place not in pools]


def _check_apart(
    path: Path, parts: Sequence[Part], clients: Sequence[Sequence[str]], layout: Layout
) -> None:
    """Two tables with one client may well be two versions of the same rows."""
    holders: dict[tuple[str, str], Part] = {}
    for part, ids in zip(parts, clients, strict=True):
        for client in ids:
            other = holders.setdefault((part.file.split, client), part)
            if other is part or (naming.is_shard(part.file) and naming.is_shard(other.file)):
                continue
            whose = "are for one split" if client == POOL else f"both have client {shown(client)}"
            advice = "Name one with --data_path; or, to join them, begin their names with `part-`"
            if other.file.path == part.file.path:
                sheet = f"Name one with --{layout.task}_sheet" if layout.task else "Keep one"
                advice = f"{sheet}; or, to join them, begin their names with `part-`"
            raise InputError(
                f"{path} holds several tables: {_listed(parts)}. {_name(other)} and {_name(part)} "
                f"{whose}, so they may hold the same rows. {advice}."
            )


def _columns(part: Part, dropped: set[str]) -> dict[str, str]:
    """A table's names, under what they have in common with another table's."""
    names = [name for name in part.table.named_columns() if key_of(name) not in dropped]
    times = collections.Counter(map(key_of, names))
    return {key_of(name) if times[key_of(name)] == 1 else name: name for name in names}


def _needless(tables: Sequence[Table], layout: Layout) -> set[str]:
    """The keys of the columns that are not joined, and that the tables need not share."""
    if layout.uses_all:
        return layout.dropped_keys
    from fedopt.data.tables import overlap

    shared = overlap.shared_columns(tables)
    needless = {key_of(name) for table in tables for name in table.names if not layout.uses(name)}
    needless -= shared | {""}
    for table in tables if layout.task and layout.split is None else ():
        # Dropping such a column would train on the rows that it holds out.
        own = [name for name in table.names if key_of(name) in needless]
        needless -= set(map(key_of, roles.split_columns(table, own)))
    return needless


def _check_same_columns(
    path: Path, parts: Sequence[Part], columns: Sequence[dict[str, str]], layout: Layout
) -> None:
    for part, names in zip(parts, columns, strict=True):
        if odd := sorted(names.keys() ^ columns[0].keys()):
            has, lacks = (part, parts[0]) if odd[0] in names else (parts[0], part)
            name = (names | columns[0])[odd[0]]
            drop = flag_for(f"{layout.task}_drop_columns", name)
            raise InputError(
                f"In {path}, {_name(has)} has a column {shown(name)}, and {_name(lacks)} has not. "
                f"Give them the same columns{f', or add {drop}' if layout.uses_all else ''}."
            )


def _row_index(parts: Sequence[Part], clients: Sequence[str]) -> RowIndex:
    has_splits = len({part.file.split for part in parts}) > 1
    origins = [
        part.table.places.origins[0]._replace(
            client=client, split=part.file.split if has_splits else UNSPLIT
        )
        for part, client in zip(parts, clients, strict=True)
    ]
    sources = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.table) for part in parts])
    return RowIndex(origins, sources, np.concatenate([part.table.rows for part in parts]))


def _joined(path: Path, parts: Sequence[Part], clients: Sequence[str], layout: Layout) -> Table:
    tables = [part.table for part in parts]
    dropped = _needless(tables, layout)
    columns = [_columns(part, dropped) for part in parts]
    _check_same_columns(path, parts, columns, layout)
    sizes = [len(table) for table in tables]
    check_size(path, sum(sizes), len(columns[0]))
    cells, categorical, numeric = {}, [], set()
    for key, name in columns[0].items():
        members = [(table, names[key]) for table, names in zip(tables, columns, strict=True)]
        chunks = [chunk for table, own in members for chunk in table.texts(own).chunks]
        cells[name] = pa.chunked_array(chunks)
        if any(own in table.declared_categorical for table, own in members):
            categorical.append(name)
        if all(own in table.typed for table, own in members):
            numeric.add(name)
    # Dropped columns stay by name, so that the flag still finds them.
    left_out = {key_of(n): n for table in tables for n in table.names if key_of(n) in dropped}
    if layout.uses_all:
        cells |= dict.fromkeys(left_out.values(), pa.chunked_array([pa.nulls(sum(sizes))]))
    places = _row_index(parts, clients)
    form = f"{len(parts):,} tables: {_listed(parts)}"
    return Table(
        path, list(cells), list(cells.values()), places, form, categorical, frozenset(numeric)
    )


def of_files(path: Path, found: Sequence[Found], layout: Layout) -> Gathered:
    warnings: list[str] = []
    if layout.sheet is not None:
        found = [file for file in found if file.kind is Kind.SPREADSHEET]
        if not found:
            raise FlagError(f"{layout.task}_sheet", f"is set, but {path} is no workbook.")
    parts = _opened(without_copies(found, warnings), layout, warnings)
    return of_parts(path, parts, layout, warnings)


def of_parts(path: Path, parts: list[Part], layout: Layout, warnings: list[str]) -> Gathered:
    """The tables as one. `warnings` are those so far."""
    parts = _with_splits(path, parts, layout, warnings)
    if len(parts) >= pooled.FEWEST_FILES and not layout.splits_copies:
        parts = _without_pools(parts, layout, warnings)
    warnings += [warning for part in parts for warning in part.warnings]
    if len(parts) == 1:
        return Gathered(parts[0].table, warnings)
    if layout.client is None:
        clients = naming.clients_of(path, [part.file for part in parts])
        held = [[client] for client in clients]
    else:
        clients, flag = [POOL] * len(parts), f"{layout.task}_client_column"
        held = [
            part.table.column(part.table.name_for(flag, layout.client)).texts.to_pylist()
            for part in parts
        ]
    _check_apart(path, parts, held, layout)
    return Gathered(_joined(path, parts, clients, layout), warnings)


def of_frame(frame: Source, layout: Layout) -> Gathered:
    if layout.sheet is not None:
        raise FlagError(f"{layout.task}_sheet", "is set, but a DataFrame is no workbook.")
    return Gathered(files.marked(typed.frame(frame), layout), [])
