"""The file of a stateful optimizer: an `.npz` of its arrays, with a JSON index among them."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedopt.errors import InputError
from fedopt.records import atomic

_FORMAT_VERSION = 1
_KIND = "fedopt optimizer"
_SIGNS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class SavedState(NamedTuple):
    """An optimizer's state, apart from any variables."""

    shapes: dict[str, list[int]]
    """Of the variables that it was trained on, by name, in the order that they came in."""
    arrays: dict[str, np.ndarray]


def write(path: Path, config: dict[str, Any], snapshot: SavedState) -> None:
    index = {
        "kind": _KIND,
        "format_version": _FORMAT_VERSION,
        "config": config,
        "shapes": snapshot.shapes,
        "arrays": list(snapshot.arrays),
    }
    with atomic.replacing(path) as file:
        np.savez(file, *snapshot.arrays.values(), index=json.dumps(index))


def read(path: Path) -> tuple[dict[str, Any], SavedState]:
    try:
        with path.open("rb") as file:
            archive = np.load(file, allow_pickle=False)
            index = json.loads(archive["index"].item())
            kind, version = index["kind"], index["format_version"]
            if (kind, version) == (_KIND, _FORMAT_VERSION):
                arrays = {name: archive[f"arr_{i}"] for i, name in enumerate(index["arrays"])}
                return dict(index["config"]), SavedState(dict(index["shapes"]), arrays)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (*_SIGNS_OF_DAMAGE, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by an optimizer's save."
        ) from error
    raise InputError(
        f"{path} holds a {kind} of format {version}, but this fedopt reads format "
        f"{_FORMAT_VERSION} of a {_KIND}."
    )
