"""Unpacks archives and compressed files into the cache.

`shutil.unpack_archive` has no limit on size, and lets one member replace another in silence.
"""

import errno
import logging
import shutil
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath
from typing import IO

from fedopt.data import cache, fingerprint
from fedopt.data.io.kinds import head_of, is_compressed, opened
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_FILES = 20_000
MOST_GROWTH = 100
"""How many times its own size a file may unpack to, within the next two bounds."""
ALWAYS_ALLOWED_BYTES = 2**30
MOST_BYTES = 256 * 2**30
_CHUNK_BYTES = 4 * 2**20
_SPARE_DISK_BYTES = 256 * 2**20
_QUICK_BYTES = 20 * 2**20


def _check_size(path: Path, unpacked: int) -> None:
    """A few kilobytes can unpack to more than a disk holds."""
    limit = min(max(MOST_GROWTH * path.stat().st_size, ALWAYS_ALLOWED_BYTES), MOST_BYTES)
    if unpacked > limit:
        raise InputError(
            f"{path} unpacks to over {limit / 2**30:,.1f} GiB, the limit for a file of its size. "
            "If you trust it, unpack it yourself, and name the result."
        )


def check_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size + _SPARE_DISK_BYTES:
        raise OSError(errno.ENOSPC, "the disk is nearly full")


def _announce(path: Path) -> None:
    if path.stat().st_size > _QUICK_BYTES:
        _log.info("Unpacking %s into %s, once", path, cache.folder())


def decompressed(path: Path) -> Path:
    """The file itself, or a plain copy if it is compressed."""
    if not is_compressed(path):
        return path

    def build(folder: Path) -> None:
        _announce(path)
        with opened(path) as source, (folder / path.stem).open("xb") as copy:
            while chunk := source.read(_CHUNK_BYTES):
                _check_size(path, copy.tell() + len(chunk))
                check_room(folder, len(chunk))
                copy.write(chunk)

    return cache.made("unpacked", [fingerprint.of_file(path), path.stem], build) / path.stem


def _place(archive: Path, folder: Path, number: int, name: str, size: int) -> str:
    """Where a member goes. The libraries would rename or overwrite in silence what this refuses."""
    # Windows' rules are the stricter: either slash divides, and drives count.
    place = PureWindowsPath(name)
    if place.anchor or any(part == ".." or ":" in part[:2] for part in place.parts):
        raise InputError(f"{archive} holds {name!r}, which leads outside it. Repack it.")
    if number == MOST_FILES:
        raise InputError(
            f"{archive} holds more than {MOST_FILES:,} files, the limit for an archive. "
            "Unpack it, and name the folder."
        )
    target = folder.joinpath(*place.parts)
    if target.exists() or any(map(Path.is_file, target.parents)):
        raise InputError(f"{archive} holds {name!r} twice. Repack it.")
    check_room(folder, size)
    return place.as_posix()


def _unzip(path: Path, file: IO[bytes], folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
        _check_size(path, sum(entry.file_size for entry in files))
        for number, entry in enumerate(files):
            entry.filename = _place(path, folder, number, entry.filename, entry.file_size)
            try:
                archive.extract(entry, folder)
            except RuntimeError as error:
                raise InputError(f"{path} cannot be unpacked: {error}.") from error


def _untar(path: Path, file: IO[bytes], folder: Path) -> None:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        unpacked = 0
        for number, member in enumerate(member for member in archive if not member.isdir()):
            if not member.isfile():
                raise InputError(
                    f"{path} holds {member.name!r}, a link or device. Pack plain files only."
                )
            unpacked += member.size
            _check_size(path, unpacked)
            member.name = _place(path, folder, number, member.name, member.size)
            archive.extract(member, folder, set_attrs=False)
        # A plain tar that is cut between two members looks whole, but for its closing blocks.
        while file.read(_CHUNK_BYTES):
            _check_size(path, file.tell())
        if file.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it has no end")


def extracted(path: Path) -> Path:
    """A folder with the files of a tar or zip archive."""

    def build(folder: Path) -> None:
        _announce(path)
        unpack = _unzip if head_of(path).startswith(b"PK") else _untar
        with opened(path) as file:
            unpack(path, file, folder)

    return cache.made("unpacked", fingerprint.of_file(path), build)
