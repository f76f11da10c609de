"""A table of texts, as the examples of a task."""

import collections
import logging
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from fedopt.data import copies, fingerprint, spelling
from fedopt.data.clients import InMemoryClients, Records
from fedopt.data.labelled import MOST_CLASSES
from fedopt.data.tables.rows import SPLITS, Layout, Source
from fedopt.data.tables.texts import read_texts
from fedopt.errors import FlagError, InputError

_log = logging.getLogger(__name__)

TEXT, LABEL, PROMPT = "text_column", "text_label_column", "text_prompt_column"
_MISSING = {"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
_NUMBER = re.compile(r"([-+]?\d{1,15})(?:[.,](\d+))?")


class Corpus(NamedTuple):
    texts: np.ndarray
    prompts: np.ndarray | None
    arrays: Records
    """`text`, each row's place in `texts`; perhaps `y`; and what `reading.divided` needs."""
    client_ids: list[str]
    class_names: list[str]
    fingerprint: str


def _as_numbers(labels: set[str]) -> dict[str, str] | None:
    """Each label's plain spelling, in numerical order, if all are whole numbers."""
    matches = {label: match for label in sorted(labels) if (match := _NUMBER.fullmatch(label))}
    if len(matches) < len(labels):
        return None
    for label, match in matches.items():
        if int(match[2] or 0):
            raise FlagError(
                LABEL, f"has {label!r}, which is no class. Give words or whole numbers."
            )
    ordered = sorted((int(match[1]), label) for label, match in matches.items())
    return {label: str(number) for number, label in ordered}


def _as_words(counts: collections.Counter[str]) -> dict[str, str]:
    """Each label's commonest spelling, in alphabetical order."""
    if usual := spelling.commonest(counts):
        _log.warning("The labels' spellings are merged, reading %s.", spelling.merges(usual))
    return dict(sorted(((label, usual.get(label, label)) for label in counts), key=lambda p: p[1]))


def _classes(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's class, or -1; and the classes' names."""
    labels = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
    counts = collections.Counter(label for label in labels if label.lower() not in _MISSING)
    spelt = _as_numbers(set(counts)) or _as_words(counts)
    places = {name: place for place, name in enumerate(dict.fromkeys(spelt.values()))}
    if not 2 <= len(places) <= MOST_CLASSES:
        raise FlagError(
            LABEL, f"has {len(places):,} different labels; there must be 2 to {MOST_CLASSES:,}."
        )
    y = [places[spelt[label]] if label in spelt else -1 for label in labels]
    return np.array(y, np.int32), list(places)


def _leaving_out(rows: Records, lacking: np.ndarray, what: str) -> Records:
    if lacking.all():
        raise InputError(f"No row has a {what}.")
    if lacking.any():
        counts = (f"{number:,}" for number in (lacking.sum(), len(lacking)))
        _log.warning("%s of the %s rows have no %s and are left out.", *counts, what)
    return {name: values[~lacking] for name, values in rows.items()}


def read(source: Source, layout: Layout, *, finds_split: bool, splits_copies: bool) -> Corpus:
    """`layout.columns` has `TEXT`, and perhaps `LABEL` or `PROMPT`."""
    rows, client_ids, _ = read_texts(source, layout, finds_split)
    rows = _leaving_out(rows, np.array([not text.strip() for text in rows[TEXT]]), "text")
    names: list[str] = []
    if LABEL in rows:
        rows["y"], names = _classes(rows.pop(LABEL))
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
