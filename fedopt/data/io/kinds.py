"""Tells a file's format from its first bytes, through any compression.

Libraries go by the ending, but data sets come as `.data`, `.txt` or with no ending at all.
"""

import bz2
import codecs
import contextlib
import enum
import gzip
import io
import lzma
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from fedopt.errors import InputError


class Kind(enum.Enum):
    SQLITE = "an SQLite database"
    HDF5 = "an HDF5 file"
    JSON = "a JSON file"
    NPZ = "an NPZ file"
    IDX = "an IDX file"
    PARQUET = "a Parquet table"
    ARFF = "an ARFF table"
    TEXT = "text"
    IMAGE = "an image"
    LFS_POINTER = "a Git LFS pointer"
    ARCHIVE = "an archive"
    NPY = "a single NumPy array"
    SPREADSHEET = "a spreadsheet or other office file"
    EMPTY = "empty"
    UNKNOWN = "binary, or text with control characters in it"


_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9][1\x17]": bz2.open,
    rb"\xfd7zXZ\0|\x5d\0\0": lzma.open,
}
LFS_START = b"version https://git-lfs."
_SIGNATURES = {
    rb"\Z": Kind.EMPTY,
    rb"SQLite format 3\0": Kind.SQLITE,
    rb"PAR1[\0-\x1f]": Kind.PARQUET,
    rb"\x93NUMPY": Kind.NPY,
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]": Kind.IDX,
    rb"PK\x03\x04|PK\x05\x06|.{257}ustar[\0 ][0 ][0\0]": Kind.ARCHIVE,
    rb"\x89HDF\r\n": Kind.HDF5,
    rb"\xd0\xcf\x11\xe0": Kind.SPREADSHEET,
    rb"\x89PNG\r\n\x1a\n.{4}IHDR|\xff\xd8\xff": Kind.IMAGE,
    re.escape(LFS_START): Kind.LFS_POINTER,
}
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x19]")
_JSON_START = re.compile(r'((#|//|```)[^\r\n]*[\r\n]+)?\s*(\{\s*("|\}|$)|\[\s*[\[{])')
"""With any comment before it, which its reader will then point out."""
_ARFF_START = re.compile(r"(?i)(\s*%[^\r\n]*[\r\n])*\s*@relation\s")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
# Left to choose among all code pages, the library takes short Western tables for Baltic or Big5.
_ENCODINGS = {"ascii": "UTF-8", "utf_8": "UTF-8", "cp1252": "Windows-1252", "utf_16": "UTF-16"}
_HEAD_BYTES = 1024
_CHUNK_BYTES = 2**20


def _decompressor(path: Path) -> Callable[[Path], Any] | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next((way for magic, way in _DECOMPRESSORS.items() if re.match(magic, start)), None)


def is_compressed(path: Path) -> bool:
    return _decompressor(path) is not None


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is cut short or damaged ({cause}). Fetch or write it again.")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed if need be. Damage, wherever it shows, names the file."""
    try:
        decompress = _decompressor(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with decompress(path) if decompress else path.open("rb") as file:
            yield file
    except (*_DAMAGE, OSError) as error:
        # gzip and bz2 report bad data as an OSError without a number, unlike a full disk.
        if getattr(error, "errno", None):
            raise
        raise damaged(path, error) from error


def head_of(path: Path) -> bytes:
    with opened(path) as file:
        return file.read(_HEAD_BYTES)


def content_of(path: Path, most_bytes: int) -> bytes:
    """All of a file, decompressed if need be."""
    content = io.BytesIO()
    with opened(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content.write(chunk)
            if content.tell() > most_bytes:
                raise InputError(f"{path} holds more than the {most_bytes // 2**20:,} MiB allowed.")
    return content.getvalue()


def text_of(path: Path, content: bytes) -> tuple[str, str]:
    """A file's content as text, and the name of its encoding."""
    from charset_normalizer import from_bytes

    # By the standard of prose, every table is a mess.
    matches = from_bytes(
        content, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    # Nearly any bytes are valid Windows-1252, and the library may rank "â‚¬" above "€".
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            f"{path} is cut short, or is not in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
        )
    return text, _ENCODINGS.get(match.encoding, match.encoding)


def not_fetched(path: Path) -> InputError:
    """The error for a Git LFS pointer."""
    size = re.search(rb"size (\d{1,20})", head_of(path))
    real = f"a file of {int(size[1]):,} bytes" if size else "a file"
    return InputError(
        f"{path} is a Git LFS pointer to {real}, not the data itself. "
        "Run `git lfs pull` in its repository."
    )


def kind_of(path: Path) -> Kind:
    if not path.is_file():
        raise InputError(f"{path} is not a plain file. Save the data in one, and name that.")
    head = head_of(path)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return _kind_of_zip(path) if head.startswith(b"PK") and kind is Kind.ARCHIVE else kind
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    start = head.decode("utf-16" if is_wide else "utf-8-sig", "ignore")
    if _CONTROL_CHARACTER.search(start):
        return Kind.UNKNOWN
    if _ARFF_START.match(start) or (start.startswith("%") and ".arff" in path.name.lower()):
        return Kind.ARFF
    return Kind.JSON if _JSON_START.match(start) else Kind.TEXT


def _kind_of_zip(path: Path) -> Kind:
    with opened(path) as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if "[Content_Types].xml" in names or "mimetype" in names:
        return Kind.SPREADSHEET
    return Kind.NPZ if all(name.endswith(".npy") for name in names) else Kind.ARCHIVE
