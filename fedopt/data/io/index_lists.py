"""A partition as other tools save it: JSON with each client's indices."""

import json
import logging
from pathlib import Path

import numpy as np

from fedopt.data.io.kinds import content_of, text_of
from fedopt.data.io.leaf import without_repeats
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

_MOST_BYTES = 2**30
_FORM = 'Write {"a": [0, 3], "b": [1, 2]}, or [[0, 3], [1, 2]].'


def read(path: Path) -> dict[str, list[int]]:
    text, _ = text_of(path, content_of(path, _MOST_BYTES))
    try:
        found = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is no JSON ({error}).") from error
    if isinstance(found, list):
        found = {f"{number:0{len(str(len(found) - 1))}}": own for number, own in enumerate(found)}
    if not found or not isinstance(found, dict):
        raise InputError(f"{path} lists no clients. {_FORM}")
    for name, own in found.items():
        if not (own and isinstance(own, list) and all(type(index) is int for index in own)):
            raise InputError(f"In {path}, {name!r} has no list of whole numbers. {_FORM}")
    return found


def owners(path: Path, examples: int) -> tuple[list[str], np.ndarray]:
    """The clients' names, and each example's place among those, or -1 if none has it."""
    lists = read(path)
    names, found = sorted(lists), np.full(examples, -1)
    for place, name in enumerate(names):
        if odd := [index for index in lists[name] if not 0 <= index < examples]:
            raise InputError(
                f"In {path}, {name!r} has the index {odd[0]}, but the training examples are 0 to "
                f"{examples - 1}."
            )
        indices, times = np.unique(lists[name], return_counts=True)
        if (repeated := indices[(times > 1) | (found[indices] >= 0)]).size:
            raise InputError(f"In {path}, {name!r} repeats the index {repeated[0]}.")
        found[indices] = place
    if unused := (found < 0).sum():
        _log.warning("%s gives %s of the training examples to no client.", path, f"{unused:,}")
    return names, found
