"""Writes `.npz` files of named arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np


def save_npz(file: Path | IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    # `np.savez` would take an array named `file` for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
