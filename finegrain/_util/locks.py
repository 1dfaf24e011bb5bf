"""Keeping two processes from doing one piece of work at once. The system frees a killed process's locks.

Some clusters' file systems have no such locks. There a lock is a lease, which ends when its holder stops renewing it.
"""

import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from finegrain._util.errors import InputError
from finegrain._util.hashing import digest
from finegrain._util.paths import cache_folder, cache_root
from finegrain._util.progress import log

GATE = "gate"
LEASE_SECONDS = 30.0


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether this process now has `path` to itself, which it does if it may `wait`."""
    lock = _lock(_lock_folder() / digest(str(path.resolve())))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if wait:
            log.info("Waiting for another process that works on %s", path)
            lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def using_cache() -> Iterator[None]:
    """Held for the length of a command, so that nobody clears the cache under it."""
    with _gate():
        mark = _lock(cache_folder("locks") / f"user-{uuid.uuid4().hex}")
        mark.acquire()
    try:
        yield
    finally:
        mark.release()
        with suppress(OSError):
            Path(mark.lock_file).unlink()


@contextmanager
def cache_to_itself() -> Iterator[None]:
    """No command uses the cache, or starts to."""
    with _gate():
        for mark in cache_folder("locks").glob("user-*"):
            try:
                with _lock(mark).acquire(timeout=0 if _has_locks(mark.parent) else 1.5 * LEASE_SECONDS):
                    continue
            except Timeout:
                raise InputError(
                    f"{cache_root()}: another finegrain command is using the cache, so nothing was deleted. "
                    "Clear it when that one has ended."
                ) from None
        yield


def _gate() -> BaseFileLock:
    return _lock(_lock_folder() / GATE)


def _lock(path: Path) -> BaseFileLock:
    if _has_locks(path.parent):
        return FileLock(path)
    return SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)


@cache
def _has_locks(folder: Path) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _lock_folder() -> Path:
    folder = cache_folder("locks")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(f"{cache_root()}: the cache cannot be written. Point FINEGRAIN_CACHE at a folder that can.")
    return folder
