"""A digest of all that an object such as a `Dataset` holds, and of the files that it names.

Arrays count by their values, and functions and classes by their code. Files count by their size
and the time of their last change, so that none is read.
"""

import contextlib
import functools
import hashlib
import os
import stat
import types
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from fedopt.usercode import objects

_LONGEST_PATH = 4096
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.folders: set[Path] = set()
        self.most_rows = self.files = 0
        self._seen: dict[int, Any] = {}

    def note(self, *parts: object) -> None:
        self.digest.update(repr(parts).encode(errors="backslashreplace"))

    def add(self, value: Any) -> None:
        if isinstance(value, str | PurePath):
            self._text(os.fspath(value))
        elif isinstance(value, types.NoneType | int | float | bytes | np.generic | range):
            self.note(value)
        elif isinstance(value, tuple):
            self._all(value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._inside(value)

    def _all(self, values: Iterable[Any]) -> None:
        self.note("(")
        for value in values:
            self.add(value)
        self.note(")")

    def _inside(self, value: Any) -> None:
        if isinstance(value, _CODE):
            self.note(objects.digest_of(value, with_settings=True))
        elif isinstance(value, np.memmap):
            self._all((value.filename, value.offset, value.shape))
        elif isinstance(value, np.ndarray):
            self._array(value)
        elif objects.is_tensor(value):
            self._array(objects.as_array(value))
        elif hasattr(value, "to_numpy"):  # A DataFrame or a Series.
            self._all(
                (value.index.to_numpy(), list(getattr(value, "columns", ())), value.to_numpy())
            )
        elif isinstance(value, Mapping):
            self._all(value.items())
        elif isinstance(value, list | set | frozenset):
            self._all(value if isinstance(value, list) else sorted(value, key=repr))
        elif isinstance(value, functools.partial):
            self._all((value.func, value.args, value.keywords))
        elif isinstance(value, types.MethodType):
            self._all((value.__func__, value.__self__))
        elif isinstance(known := getattr(value, "_fingerprint", None), str):
            self.note(known)  # Hugging Face's datasets keep their own.
        else:
            self._all((type(value), getattr(value, "__dict__", None)))
            self.add(getattr(value, "filename", None))

    def _array(self, values: np.ndarray) -> None:
        self.note(values.shape, values.dtype.name)
        if values.dtype.kind in "OU":
            self._all(values.ravel().tolist())
            return
        self.most_rows = max(self.most_rows, len(values) if values.ndim > 1 else 0)
        self.digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def _text(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            status = Path(text).stat() if 0 < len(text) < _LONGEST_PATH else None
            if status and stat.S_ISREG(status.st_mode):
                self.files += 1
                return self.note(Path(text).name, status.st_size, status.st_mtime_ns)
            if status and stat.S_ISDIR(status.st_mode):
                self.folders.add(Path(text))
        self.note(text)


def digest_of(given: Any) -> str:
    walk = _Walk()
    walk.add(given)
    items = len(given) if hasattr(given, "__len__") else 0
    # A folder matters only if the items lie nowhere else: `root` may hold other data sets too.
    if max(walk.files, walk.most_rows) < items:
        # Runs write below the working directory.
        for folder in sorted(f for f in walk.folders if not Path.cwd().is_relative_to(f.resolve())):
            walk.add(tuple(sorted(filter(Path.is_file, folder.rglob("*")))))
    return walk.digest.hexdigest()
