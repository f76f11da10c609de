"""Checks arrays for classification, and numbers their classes."""

import collections
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.data import spelling
from fedopt.data.clients import MappedClients, Records
from fedopt.data.io.splits import Splits
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
MOST_INPUTS = 250_000
_LARGEST = 1e30
_NAMES = (("x", "y"), ("pixels", "label"), ("image", "label"))
_CHUNK_VALUES = 2**22


def _pair(records: Records, where: str) -> tuple[np.ndarray, np.ndarray]:
    """The inputs, and one label for each, which may have come as a column or one-hot."""
    names = next((pair for pair in _NAMES if records.keys() >= set(pair)), None)
    if names is None:
        raise InputError(f"{where} has no inputs with labels, only {', '.join(records)}.")
    x, y = (records[name] for name in names)
    if x.dtype.kind not in "biuf":
        raise InputError(f"{where} has texts as inputs, and --task=classification needs numbers.")
    if y.ndim > 1 and math.prod(y.shape[1:]) > 1:
        if y.ndim > 2 or not np.isin(y, (0, 1)).all() or (y.sum(1) != 1).any():
            raise InputError(f"{where} has labels of shape {y.shape[1:]} that are not one-hot.")
        y = y.argmax(1)
    return x[:, np.newaxis] if x.ndim == 1 else x, y.reshape(-1)


def _missing_values(x: np.ndarray, where: str) -> int:
    """Counts the NaNs, and refuses what is too large to scale."""
    missing, step = 0, max(_CHUNK_VALUES // max(math.prod(x.shape[1:]), 1), 1)
    for start in range(0, len(x) if x.dtype.kind == "f" else 0, step):
        part = x[start : start + step]
        if (huge := abs(part) > min(_LARGEST, float(np.finfo(x.dtype).max))).any():
            example = start + np.argwhere(huge)[0][0]
            raise InputError(f"{where} has the input {part[huge][0]:g}, in example {example}.")
        missing += int(np.isnan(part).sum())
    return missing


def _name(label: float | bytes) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(int(label))


def _merged(counts: dict[str, int], path: Path) -> dict[str, str]:
    """For each rarer spelling of a label, its commonest."""
    if usual := spelling.commonest(counts):
        _log.warning(
            "In %s, the labels' spellings are merged, reading %s. To keep them apart, add "
            "--classification_exact_labels.",
            *(path, spelling.merges(usual)),
        )
    return usual


def numbered(splits: Splits, path: Path, is_exact: bool = False) -> tuple[Splits, list[str]]:
    """The splits as `x` and `y`, whose classes count from 0 in sorted order; and their names."""
    shapes, labels, missing = set(), collections.Counter[Any](), 0
    types = set()
    for split, clients in splits.items():
        for client, records in zip(clients.ids, clients, strict=True):
            where = f"In {path}, client {client!r} ({split})" if len(clients) > 1 else f"{path}"
            x, y = _pair(records, where)
            if y.dtype.kind == "f" and (odd := ~np.isfinite(y) | (y != y.round())).any():
                raise InputError(f"{where} has the label {y[odd][0]:g}, which is no class.")
            shapes.add(x.shape[1:])
            types.add(x.dtype)
            labels.update(y.tolist())
            missing += _missing_values(x, where)
    if len(shapes) > 1:
        raise InputError(f"In {path}, the inputs differ in shape: {sorted(shapes)}.")
    if len({isinstance(label, bytes) for label in labels}) > 1:
        raise InputError(f"In {path}, some labels are numbers, and some are texts.")
    shape = shapes.pop()
    if not (2 <= len(labels) <= MOST_CLASSES and 1 <= math.prod(shape) <= MOST_INPUTS):
        raise InputError(
            f"{path} has {len(labels):,} classes and inputs of shape {shape}; there must be 2 to "
            f"{MOST_CLASSES:,} classes, and 1 to {MOST_INPUTS:,} values in an input."
        )
    classes = np.array(sorted(labels), object if isinstance(min(labels), bytes) else None)
    spellings = [_name(label) for label in classes.tolist()]
    counts = {_name(label): times for label, times in labels.items() if isinstance(label, bytes)}
    usual = {} if is_exact else _merged(counts, path)
    names = [name for name in spellings if name not in usual]
    if len(names) < 2:
        raise InputError(f"{path} has one class, in several spellings; there must be 2 or more.")
    places = {name: place for place, name in enumerate(names)}
    numbers = np.array([places[usual.get(name, name)] for name in spellings], np.int32)
    sizes = ", ".join(f"{clients.sizes().sum():,} {split}" for split, clients in splits.items())
    _log.info("%s: examples: %s", path, sizes)
    gaps = f"; {missing:,} values missing" if missing else ""
    _log.info("  x: numbers of shape %s%s\n  y: %s classes", shape, gaps, f"{len(names):,}")

    # In JSON, one client's numbers may all be whole where another's are not.
    kind = np.result_type(*types)

    def convert(records: Records) -> Records:
        x, y = _pair(records, str(path))
        return {"x": x.astype(kind, copy=False), "y": numbers[np.searchsorted(classes, y)]}

    return {split: MappedClients(clients, convert) for split, clients in splits.items()}, names
