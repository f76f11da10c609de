"""Checkpoints: one `.npz` file of arrays for each saved round, with checksums in JSON inside it."""

import contextlib
import hashlib
import io
import json
import logging
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.errors import InputError
from fedopt.records import atomic, frozen, history, migrations
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest

_log = logging.getLogger(__name__)

_INDEX = "checkpoint.json"
_KEPT = 2
_WEIGHTS = "state/weights/"
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    NotImplementedError,
    RuntimeError,
    TypeError,
    ValueError,
)


class DamagedCheckpoint(InputError):
    """A checkpoint that is not as it was written."""


class Checkpoint:
    """A checkpoint whose every byte has been checked. Arrays are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Failing to open a file is no sign that it is damaged.
        self._file = path.open("rb")
        try:
            self._archive = zipfile.ZipFile(self._file)
            index = json.loads(self._archive.read(_INDEX))
            stored = migrations.CheckpointContents(index, self._read, self._rows, self._is_from)
            self._index, self.read, self.rows, self.is_from = migrations.checkpoint(stored, path)
            self.round_num: int = index["round_num"]
            self.names: list[str] = list(index["sha256"])
            for name, expected in index["sha256"].items():
                if hashlib.sha256(self._archive.read(f"{name}.npy")).hexdigest() != expected:
                    raise ValueError(f"wrong checksum for {name}")
        except (*_SIGNS_OF_DAMAGE, OSError) as error:
            self.close()
            if isinstance(error, InputError):
                raise
            raise DamagedCheckpoint(f"{path} is damaged ({error}).") from error

    @property
    def digest(self) -> str:
        """Of the state that it holds."""
        return _digest_of(self._index["sha256"])

    def _rows(self) -> list[str] | None:
        return history.read(self.path.parent, self.round_num + 1, self._index["rows"])

    def _is_from(self, run_id: str, metrics: Path) -> bool:
        return self._index.get("run") == run_id

    def _read(self, name: str) -> np.ndarray:
        if f"{name}.npy" not in self._archive.NameToInfo:
            raise InputError(f"{self.path} has no {name}. Has a plug-in's state changed?")
        return np.load(io.BytesIO(self._archive.read(f"{name}.npy")), allow_pickle=False)

    def frozen_weights(self) -> dict[str, np.ndarray] | None:
        """Those that the run stored beside its checkpoints, or None if they are lost."""
        digest = self._index.get("frozen")
        return {} if digest is None else frozen.find(self.path, digest)

    def weights(self) -> dict[str, np.ndarray]:
        """By every name that they have, frozen ones included."""
        if (weights := self.frozen_weights()) is None:
            raise InputError(
                f"The frozen weights of {self.path} are missing from the folder `frozen` beside "
                "`checkpoints`. Copy that folder too, or run the same command again."
            )
        names = (name for name in self.names if name.startswith(_WEIGHTS))
        weights |= {name.removeprefix(_WEIGHTS): self.read(name) for name in names}
        tied = self._index.get("tied", {})
        return weights | {alias: weights[name] for alias, name in tied.items() if name in weights}

    def close(self) -> None:
        self._file.close()


def _newest_first(folder: Path) -> dict[int, Path]:
    matches = (re.fullmatch(r"round_(\d+)\.npz", path.name) for path in folder.glob("*.npz"))
    paths = {int(match[1]): folder / match[0] for match in matches if match}
    return dict(sorted(paths.items(), reverse=True))


def save(
    folder: Path, round_num: int, arrays: Iterable[tuple[str, np.ndarray]], facts: Mapping[str, Any]
) -> str:
    """Writes a checkpoint, with `facts` in its index. Returns its `digest`."""
    checksums = {}
    path = folder / f"round_{round_num:06}.npz"
    with atomic.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            content = io.BytesIO()
            np.save(content, np.asarray(array), allow_pickle=False)
            checksums[name] = hashlib.sha256(content.getbuffer()).hexdigest()
            archive.writestr(f"{name}.npy", content.getbuffer())
        index = {
            "format_version": migrations.FORMAT_VERSION,
            "round_num": round_num,
            "sha256": checksums,
        }
        archive.writestr(_INDEX, json.dumps({**index, **facts}, indent=1))
    return _digest_of(checksums)


def _digest_of(checksums: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(checksums).encode()).hexdigest()


def prune(folder: Path, *spared: int | None) -> None:
    """Removes all but the newest two, and those of the rounds that are spared."""
    for round_num, path in list(_newest_first(folder).items())[_KEPT:]:
        if round_num not in spared:
            with atomic.storing(path):
                path.unlink()


def last_round(folder: Path) -> int:
    """That of the newest checkpoint, sound or not; −1 if there is none."""
    return max(_newest_first(folder), default=-1)


def exist(folder: Path) -> bool:
    return bool(_newest_first(folder))


def _opened(path: Path, needs_rows: bool, owner: tuple[RunFiles, Manifest] | None) -> Checkpoint:
    checkpoint = Checkpoint(path)
    if owner is not None and not checkpoint.is_from(owner[1].id, owner[0].metrics):
        checkpoint.close()
        raise InputError(
            f"{path} is a checkpoint of another run than {owner[0].results}. Put that run's own "
            "back; or, to start from these weights, name the file with --initial_weights."
        )
    if needs_rows and checkpoint.rows() is None:
        checkpoint.close()
        raise DamagedCheckpoint(f"{path} has lost its rows: both rows files beside it are damaged.")
    return checkpoint


@contextlib.contextmanager
def newest(
    place: Path | tuple[RunFiles, Manifest],
    *,
    at_most: float = math.inf,
    needs_rows: bool = False,
    set_aside: bool = False,
    quietly: bool = False,
) -> Iterator[Checkpoint | None]:
    """The newest sound checkpoint in a folder; or of a run, and then another run's is refused.

    With `set_aside`, damaged ones are renamed to `*.damaged`.
    """
    folder, owner = (place, None) if isinstance(place, Path) else (place[0].checkpoints, place)
    for round_num, path in _newest_first(folder).items():
        if round_num > at_most:
            continue
        try:
            checkpoint = _opened(path, needs_rows, owner)
        except FileNotFoundError:
            continue  # The process that runs it has pruned this one.
        except DamagedCheckpoint as error:
            if not quietly:
                _log.warning("%s Falling back to the checkpoint before it.", error)
            if set_aside:
                path.replace(path.with_suffix(".damaged"))
            continue
        with contextlib.closing(checkpoint):
            yield checkpoint
        return
    yield None
