"""Why a run ended, for when its disk is too full to put that into `run.json`.

A spare file is set aside as the run starts. To rename and overwrite it takes no new room.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fedopt.errors import FedoptError

_SPARE, _NOTE = ".spare", ".failure"
_BYTES = 1024


@contextlib.contextmanager
def noting(folder: Path) -> Iterator[None]:
    """Leaves a note of an error that passes through. Only the holder of the lock may use it."""
    spare, note = folder / _SPARE, folder / _NOTE
    with contextlib.suppress(OSError):
        if note.exists():
            note.replace(spare)
        spare.touch()
        _overwrite(spare, "")
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, FedoptError) else f"{type(error).__name__}: "
        with contextlib.suppress(OSError):
            spare.replace(note)
            _overwrite(note, f"{kind}{error}")
        raise
    finally:
        with contextlib.suppress(OSError):
            spare.unlink()


def read(folder: Path) -> str | None:
    """The error that ended the run's last process, if one did."""
    try:
        text = (folder / _NOTE).read_text(encoding="utf-8", errors="ignore").strip()
    except OSError:
        return None
    # A full file system that copies on write allows only the renaming.
    return text or "it could not write why; is the disk full?"


def _overwrite(path: Path, text: str) -> None:
    with path.open("r+b") as file:
        file.write(text.encode(errors="backslashreplace")[:_BYTES].ljust(_BYTES))
