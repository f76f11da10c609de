"""The folder that holds downloads, and whatever was unpacked or parsed once."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from fedopt.errors import StorageError
from fedopt.records import locks

_log = logging.getLogger(__name__)

_VERSION = 1
"""Raise it whenever a reader would make something else of the same file."""
_INVENTORY = ".inventory.json"


def folder() -> Path:
    import platformdirs

    chosen = os.environ.get("FEDOPT_CACHE_DIR") or platformdirs.user_cache_dir("fedopt")
    return Path(chosen).expanduser().absolute()


@contextlib.contextmanager
def writing(target: Path) -> Iterator[None]:
    """Holds the lock on one entry of the cache, and explains a failure to write there."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        path = target.with_name(f".{target.name}.lock")
        if (lock := locks.acquire(path, 2)) is None:
            _log.info("Waiting for another process that is making %s", target)
        while lock is None:
            lock = locks.acquire(path, 2)
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Fix that, or set FEDOPT_CACHE_DIR to another folder."
        ) from error


def made(kind: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, once for each `recipe`. It appears whole or not at all."""
    key = hashlib.sha256(json.dumps([_VERSION, recipe]).encode()).hexdigest()[:20]
    target = folder() / kind / key
    if _is_whole(target):
        return target
    with writing(target):
        if not _is_whole(target):
            draft = target.with_name(f".{key}.partial")
            for remains in (draft, target):
                shutil.rmtree(remains, ignore_errors=True)
            try:
                draft.mkdir()
                build(draft)
                _seal(draft)
                draft.rename(target)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return target


def _seal(entry: Path) -> None:
    sizes = {}
    for path in filter(Path.is_file, entry.rglob("*")):
        with path.open("ab") as file:
            os.fsync(file.fileno())
        sizes[path.relative_to(entry).as_posix()] = path.stat().st_size
    sizes.pop(_INVENTORY, None)
    (entry / _INVENTORY).write_text(json.dumps(sizes))


def _is_whole(entry: Path) -> bool:
    # Programs that tidy caches remove files one by one.
    try:
        sizes = json.loads((entry / _INVENTORY).read_text())
        return all((entry / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
