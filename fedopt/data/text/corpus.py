"""A table of texts, as the examples of a task."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedopt.data import classes, copies, fingerprint, spelling
from fedopt.data.clients import InMemoryClients, Records
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source, for_training, untrained
from fedopt.data.text import chats
from fedopt.data.text.prompts import Template
from fedopt.data.text.tokens import RowError
from fedopt.errors import InputError

if TYPE_CHECKING:
    from fedopt.data.tables.columns import RowIndex

_log = logging.getLogger(__name__)

TEXT, LABEL, PROMPT = "text_column", "text_label_column", "text_prompt_column"
_ONE_TEXT = "For lists of chat messages, set --text_objective=chat."


class Corpus(NamedTuple):
    texts: np.ndarray
    prompts: np.ndarray | None
    arrays: Records
    """`text`, each row's place in `texts`; perhaps `y`; and what `reading.divided` needs."""
    client_ids: list[str]
    class_names: list[str]
    fingerprint: str
    where: Callable[[int], str]
    """Names the file and row of a place in `texts`."""


def fields_of(template: Template) -> dict[str, str]:
    """For `Layout.columns`, whose keys stand in messages as flags."""
    return {f"text_prompt_template field {n}": name for n, name in enumerate(template.columns, 1)}


def _leaving_out(rows: Records, lacking: np.ndarray, what: str) -> Records:
    if lacking.all():
        raise InputError(f"No row has a {what}.")
    if lacking.any():
        counts = (f"{number:,}" for number in (lacking.sum(), len(lacking)))
        _log.warning("%s of the %s rows have no %s and are left out.", *counts, what)
    return {name: values[~lacking] for name, values in rows.items()}


def cells_of(
    source: Source, layout: Layout, finds_split: bool
) -> tuple[Records, list[str], "RowIndex"]:
    """The rows as they are written, the clients' ids if any, and where each row is from.

    The rows have texts under the keys of `layout.columns`; `owners`; and perhaps `splits`.
    """
    from fedopt.data.tables import roles
    from fedopt.data.tables.grouping import grouping_of, heading

    table, warnings = reading.gathered(source, layout)
    columns = set(table.named_columns())
    names = {flag: table.name_for(flag, name) for flag, name in layout.required.items()}
    found = roles.split_columns(table, columns - set(names.values())) if finds_split else []
    layout = roles.with_split(table, layout, found, "Or add --text_ignore_split_columns.")
    grouping = grouping_of(table, layout)
    rows = {
        flag: np.array(table.texts(names[flag], _ONE_TEXT).to_pylist(), object)
        for flag in layout.columns
    }
    lines = heading(table, grouping)
    if layout.split is not None:
        lines.append(f"  split: as column {spelling.shown(layout.split)} says")
    reading.report(source, "\n".join(lines), warnings + grouping.warnings)
    return rows | grouping.arrays, grouping.client_ids, table.places


def read(
    source: Source, layout: Layout, *, finds_split: bool, template: Template | None = None
) -> Corpus:
    """`layout.columns` has `TEXT`, and perhaps `LABEL`, `PROMPT` or the template's fields."""
    rows, client_ids, places = cells_of(source, layout, finds_split)
    if template is not None:
        rows[PROMPT] = template.filled(list(map(rows.pop, fields_of(template))))
    rows["place"] = np.arange(len(rows[TEXT]))
    rows = _leaving_out(rows, np.array([not text.strip() for text in rows[TEXT]]), "text")
    names: list[str] = []
    if LABEL in rows:
        rows["y"], names = classes.numbered(rows.pop(LABEL), LABEL)
        rows = _leaving_out(rows, rows["y"] < 0, "label")
        _log.info("  label: %s classes (%s)", f"{len(names):,}", spelling.some_of(names))
        for warning in untrained(rows, names):
            _log.warning("%s", warning)
    if client_ids:
        _log.info("  clients: %s (%s)", f"{len(client_ids):,}", spelling.some_of(client_ids, 6))
    where = places[rows.pop("place")].where
    if layout.nested is not None:
        _tidy_chats(rows[TEXT], where)
    cells = fingerprint.of_clients(InMemoryClients({"": rows}))
    texts, prompts = rows.pop(TEXT), rows.pop(PROMPT, None)
    rows["text"] = np.arange(len(texts), dtype=np.int32)
    if not layout.splits_copies:
        _mark_copies(rows, texts if prompts is None else prompts + "\n" + texts)
    digest = fingerprint.of_value([cells, client_ids, names])
    return Corpus(texts, prompts, rows, client_ids, names, digest, where)


def _tidy_chats(texts: np.ndarray, where: Callable[[int], str]) -> None:
    for number, cell in enumerate(texts):
        try:
            # Half an emoji, as in a text that was cut off, is no UTF-8.
            texts[number] = chats.up_to_last_answer(cell).encode(errors="replace").decode()
        except RowError as error:
            raise InputError(f"{where(number)} {error}") from None


def _mark_copies(rows: Records, texts: np.ndarray) -> None:
    """Among the rows that may yet be held out."""
    among = for_training(rows)
    groups = np.full(len(texts), copies.ALONE, np.int32)
    groups[among] = copies.of_texts(texts[among])
    if (groups != copies.ALONE).any():
        rows[copies.COPY_GROUP] = groups
        _log.info("%s", copies.account(groups))
