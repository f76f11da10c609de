"""A table of texts, as the examples of a task."""

import logging
from typing import NamedTuple

import numpy as np

from fedopt.data import classes, copies, fingerprint, spelling
from fedopt.data.clients import InMemoryClients, Records
from fedopt.data.tables.rows import SPLITS, Layout, Source
from fedopt.data.tables.texts import read_texts
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

TEXT, LABEL, PROMPT = "text_column", "text_label_column", "text_prompt_column"


class Corpus(NamedTuple):
    texts: np.ndarray
    prompts: np.ndarray | None
    arrays: Records
    """`text`, each row's place in `texts`; perhaps `y`; and what `reading.divided` needs."""
    client_ids: list[str]
    class_names: list[str]
    fingerprint: str


def _leaving_out(rows: Records, lacking: np.ndarray, what: str) -> Records:
    if lacking.all():
        raise InputError(f"No row has a {what}.")
    if lacking.any():
        counts = (f"{number:,}" for number in (lacking.sum(), len(lacking)))
        _log.warning("%s of the %s rows have no %s and are left out.", *counts, what)
    return {name: values[~lacking] for name, values in rows.items()}


def read(source: Source, layout: Layout, *, finds_split: bool, splits_copies: bool) -> Corpus:
    """`layout.columns` has `TEXT`, and perhaps `LABEL` or `PROMPT`."""
    rows, client_ids, _ = read_texts(
        source, layout._replace(splits_copies=splits_copies), finds_split
    )
    rows = _leaving_out(rows, np.array([not text.strip() for text in rows[TEXT]]), "text")
    names: list[str] = []
    if LABEL in rows:
        rows["y"], names = classes.numbered(rows.pop(LABEL), LABEL)
        rows = _leaving_out(rows, rows["y"] < 0, "label")
        _log.info("  label: %s classes (%s)", f"{len(names):,}", spelling.some_of(names))
        _warn_of_untrained(rows, names)
    if client_ids:
        _log.info("  clients: %s (%s)", f"{len(client_ids):,}", spelling.some_of(client_ids, 6))
    cells = fingerprint.of_clients(InMemoryClients({"": rows}))
    texts, prompts = rows.pop(TEXT), rows.pop(PROMPT, None)
    rows["text"] = np.arange(len(texts), dtype=np.int32)
    if not splits_copies:
        _mark_copies(rows, texts if prompts is None else prompts + "\n" + texts)
    digest = fingerprint.of_value([cells, client_ids, names])
    return Corpus(texts, prompts, rows, client_ids, names, digest)


def _mark_copies(rows: Records, texts: np.ndarray) -> None:
    """Among the rows that may yet be held out."""
    among = rows["splits"] == SPLITS.index("train") if "splits" in rows else slice(None)
    groups = np.full(len(texts), copies.ALONE, np.int32)
    groups[among] = copies.of_texts(texts[among])
    if (groups != copies.ALONE).any():
        rows[copies.COPY_GROUP] = groups
        _log.info("%s", copies.account(groups))


def _warn_of_untrained(rows: Records, names: list[str]) -> None:
    if "splits" in rows:
        trained = rows["y"][rows["splits"] == SPLITS.index("train")]
        if absent := [names[y] for y in np.setdiff1d(rows["y"], trained)]:
            _log.warning("These classes have no training row: %s.", spelling.some_of(absent))
