"""Fetches the benchmarks' files into the cache.

They are gigabytes, so a download that breaks off must go on where it was. pooch starts again.
"""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fedopt.data import cache, fingerprint
from fedopt.data.io.kinds import Kind, kind_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

HOST = "https://storage.googleapis.com/tff-datasets-public/"
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**18
_PAUSE_SECONDS = (1, 3, 9)
"""Before a retry, by how many tries in a row have brought nothing. One more is the last."""


class Hosted(NamedTuple):
    name: str
    sha256: str | None = None


class _Failure(Exception):
    """The network or the server failed, as against the disk."""


def place_of(file: Hosted) -> Path:
    return cache.folder() / "downloads" / file.name


def is_sound(file: Hosted, path: Path) -> bool:
    """Whether the checksum fits. Without one: whether it is data, and no proxy's login page."""
    if file.sha256:
        return fingerprint.of_file(path) == file.sha256
    try:
        return kind_of(path) in (Kind.SQLITE, Kind.ARCHIVE)
    except InputError:
        return False


def fetch(file: Hosted) -> Path:
    """The file in the cache, downloaded if it is not there yet."""
    target = place_of(file)
    if target.exists():
        if not is_sound(file, target):
            raise InputError(f"{target} is damaged or is another file. Delete it, and try again.")
        return target
    base = os.environ.get("FEDOPT_DATA_URL", HOST)
    address = f"{(base or HOST).rstrip('/')}/{file.name}"
    try:
        if not base.startswith(("http://", "https://")):
            raise _Failure(f"FEDOPT_DATA_URL is {'no web address' if base else 'empty'}")
        with cache.writing(target):
            if not target.exists():
                _download(file, address, target)
    except _Failure as failure:
        raise InputError(
            f"Cannot download {file.name}: {failure}. Fetch {address} some other way and save it "
            f"as {target}, or name your copy with --data_path."
        ) from failure
    return target


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _download(file: Hosted, address: str, target: Path) -> None:
    draft, version = (target.with_name(f"{target.name}.{end}") for end in ("partial", "version"))
    _log.info("Downloading %s to %s", address, target)
    fruitless, furthest = 0, _size(draft)
    while True:
        try:
            _continue(address, draft, version)
            break
        except _Failure as failure:
            fruitless = 0 if _size(draft) > furthest else fruitless + 1
            furthest = max(furthest, _size(draft))
            if fruitless == len(_PAUSE_SECONDS):
                raise
            pause = _PAUSE_SECONDS[fruitless]
            _log.info("The download failed (%s). Trying again in %d s.", failure, pause)
            time.sleep(pause)
    version.unlink(missing_ok=True)
    if not is_sound(file, draft):
        draft.unlink()
        raise _Failure("its checksum is wrong" if file.sha256 else "the server sent no data set")
    draft.replace(target)


@contextlib.contextmanager
def _network() -> Iterator[None]:
    import http.client

    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error if hasattr(error, "code") else getattr(error, "reason", error)
        raise _Failure(str(reason) or type(error).__name__) from error


def _continue(address: str, draft: Path, version: Path) -> None:
    """Appends the rest to the draft, or starts afresh if the server's file has changed."""
    import urllib.error
    import urllib.request

    from tqdm import tqdm

    known = version.read_text() if version.exists() else ""
    have = _size(draft) if known else 0
    headers = {"Range": f"bytes={have}-", "If-Range": known} if have else {}
    with _network():
        request = urllib.request.Request(address, headers=headers)
        try:
            response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 416:
                version.unlink(missing_ok=True)
            raise
    with response:
        if response.status != 206:
            have = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
            version.unlink(missing_ok=True)
            raise _Failure("the server sent the wrong part")
        total = None if response.length is None else have + response.length
        bar = tqdm(None, draft.stem, total, initial=have, unit="B", unit_scale=True, disable=None)
        with draft.open("ab" if have else "wb") as out, bar:
            version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
            while True:
                with _network():
                    chunk = response.read1(_CHUNK_BYTES)
                if not chunk:
                    break
                bar.update(out.write(chunk))
            out.flush()
            os.fsync(out.fileno())
    if total is not None and _size(draft) != total:
        raise _Failure(f"the connection ended after {_size(draft):,} of {total:,} bytes")
