"""Locks between processes, which end with their holder on any file system.

A lock is `flock` on a file. Where the file system has none, it is a lease: a marker beside that
file, which the holder keeps renewing and which anybody may take once that has stopped. Without
it, a Slurm job that was killed could not go on from another node.
"""

import contextlib
import errno
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

# filelock is slow to load, and a flag error never needs it.
if TYPE_CHECKING:
    from filelock import BaseFileLock, SoftFileLease

_log = logging.getLogger(__name__)

_LEASE_SECONDS = 60.0
_RENEWALS_IN_A_LEASE = 12
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire(path: Path, seconds: float) -> "BaseFileLock | None":
    """The lock, for the caller to release; or None if a live process holds it for this long."""
    import filelock

    try:
        # filelock's own fallback is a marker that no other node can ever take over.
        lock = filelock.FileLock(path, fallback_to_soft=False)
        return lock if _takes(lock, seconds) else None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    lease = _lease(path)
    return lease if _takes(lease, seconds) or _takes_once_expired(lease) else None


def is_held(path: Path) -> bool:
    """Whether a live process holds the lock. Never waits."""
    import filelock

    # The errors are those of somebody else's folder, which we may only read, or of no `flock`.
    with contextlib.suppress(OSError):
        if path.exists() and not _is_free(filelock.FileLock(path, fallback_to_soft=False)):
            return True
    renewed = _renewed(_marker(path))
    if renewed is None or time.time() - renewed > _LEASE_SECONDS:
        return False
    with contextlib.suppress(OSError):
        return not _is_free(_lease(path))
    return True


def _is_free(lock: "BaseFileLock") -> bool:
    # The first try may only clear away the marker of a process that died on this machine.
    is_free = _takes(lock, 0) or _takes(lock, 0)
    lock.release()
    return is_free


def _takes(lock: "BaseFileLock", seconds: float) -> bool:
    import filelock

    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return False
    return True


def _marker(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _renewed(marker: Path) -> float | None:
    try:
        return marker.stat().st_mtime
    except OSError:
        return None


def _lease(path: Path) -> "SoftFileLease":
    import filelock

    return filelock.SoftFileLease(
        _marker(path),
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_LEASE_SECONDS / _RENEWALS_IN_A_LEASE,
        on_compromise=lambda _: _log.warning(
            "The lock %s was lost, so another process may now write beside this one.", path
        ),
    )


def _takes_once_expired(lease: "SoftFileLease") -> bool:
    """Takes the lease once it has run out. Gives up as soon as its holder renews it."""
    marker = Path(lease.lock_file)
    _log.info("Waiting up to %.0f s to see if the holder of %s lives.", _LEASE_SECONDS, marker)
    first_seen = _renewed(marker)
    for _ in range(2 * _RENEWALS_IN_A_LEASE):
        if _takes(lease, _LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
            return True
        if _renewed(marker) not in (first_seen, None):
            break
    return False
