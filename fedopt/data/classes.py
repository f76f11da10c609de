"""Numbers the classes in a column of labels."""

import collections
import logging
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from fedopt.data import spelling
from fedopt.data.labelled import MOST_CLASSES
from fedopt.errors import FlagError

_log = logging.getLogger(__name__)

_MISSING = {"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
_NUMBER = re.compile(r"([-+]?\d{1,15})(?:[.,](\d+))?")


def _as_numbers(labels: set[str], flag: str) -> dict[str, str] | None:
    """Each label's plain spelling, in numerical order, if all are whole numbers."""
    matches = {label: match for label in sorted(labels) if (match := _NUMBER.fullmatch(label))}
    if len(matches) < len(labels):
        return None
    for label, match in matches.items():
        if int(match[2] or 0):
            raise FlagError(flag, f"has {label!r}, which is no class. Give words or whole numbers.")
    ordered = sorted((int(match[1]), label) for label, match in matches.items())
    return {label: str(number) for number, label in ordered}


def _as_words(counts: collections.Counter[str], is_exact: bool) -> dict[str, str]:
    """Each label's commonest spelling, in alphabetical order."""
    if usual := {} if is_exact else spelling.commonest(counts):
        _log.warning("The labels' spellings are merged, reading %s.", spelling.merges(usual))
    return dict(sorted(((label, usual.get(label, label)) for label in counts), key=lambda p: p[1]))


def numbered(
    cells: Iterable[str], flag: str, is_exact: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Each row's class, or -1; and the classes' names. `flag` names the column.

    `is_exact` keeps spellings apart, and takes `NA` for a class.
    """
    labels = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
    missing = {""} if is_exact else _MISSING
    counts = collections.Counter(label for label in labels if label.lower() not in missing)
    spelt = _as_numbers(set(counts), flag) or _as_words(counts, is_exact)
    places = {name: place for place, name in enumerate(dict.fromkeys(spelt.values()))}
    if not 2 <= len(places) <= MOST_CLASSES:
        raise FlagError(
            flag, f"has {len(places):,} different labels; there must be 2 to {MOST_CLASSES:,}."
        )
    y = [places[spelt[label]] if label in spelt else -1 for label in labels]
    return np.array(y, np.int32), list(places)
