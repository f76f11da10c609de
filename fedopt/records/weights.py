"""Reads the weights that a run starts from."""

import contextlib
import math
import zipfile
from pathlib import Path

import numpy as np

from fedopt.errors import FlagError
from fedopt.records import checkpoints
from fedopt.records.layout import MANIFEST_FILE, RunFiles
from fedopt.records.manifest import Manifest


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """From an `.npz` of named arrays, a checkpoint, or a run's results or checkpoints folder."""
    if path.is_dir():
        run = Manifest.read(path / MANIFEST_FILE) if (path / MANIFEST_FILE).exists() else None
        last = run.round_num if run and run.status == "done" else math.inf
        place = (RunFiles.holding(path), run) if run else path
        with checkpoints.newest(place, at_most=last) as checkpoint:
            if checkpoint is None:
                raise FlagError("initial_weights", f"names {path}, which has no sound checkpoint.")
            return checkpoint.weights()
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if "checkpoint.json" not in archive.files:
                return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FlagError("initial_weights", f"names {path}, not an .npz file: {error}.") from error
    with contextlib.closing(checkpoints.Checkpoint(path)) as checkpoint:
        return checkpoint.weights()
