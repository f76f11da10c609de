"""Frozen weights are in no checkpoint. They lie once under the output root, by fingerprint."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedopt.records import atomic
from fedopt.records.atomic import save_npz


def fingerprint(weights: Mapping[str, np.ndarray]) -> str:
    """Of the names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, values in sorted(weights.items()):
        values = np.asarray(values)
        digest.update(repr((name, values.dtype.str, values.shape)).encode())
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _path(root: Path, digest: str) -> Path:
    return root / "frozen" / f"{digest[:32]}.npz"


def find(place: Path, digest: str) -> dict[str, np.ndarray] | None:
    """A sound copy, from the nearest output root that `place` lies in."""
    for root in place.absolute().parents:
        try:
            with (
                _path(root, digest).open("rb") as file,
                np.load(file, allow_pickle=False) as archive,
            ):
                weights = dict(archive)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            continue
        if fingerprint(weights) == digest:
            return weights
    return None


def keep(root: Path, weights: Mapping[str, np.ndarray]) -> str:
    """Stores the weights, unless another run has. Returns their fingerprint."""
    digest = fingerprint(weights)
    path = _path(root, digest)
    if find(path.parent, digest) is None or not path.exists():
        with atomic.storing(path):
            path.parent.mkdir(exist_ok=True)
        with atomic.replacing(path) as file:
            save_npz(file, weights)
    return digest
