"""Keeping two processes from doing one piece of work at once. The system frees a killed process's locks."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.paths import cache_folder, cache_root
from finegrain.runtime.progress import log

GATE = "gate"


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether this process now has `path` to itself, which it does if it may `wait`."""
    lock = FileLock(_lock_folder() / digest(str(path.resolve())))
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
        mark = FileLock(cache_folder("locks") / f"user-{uuid.uuid4().hex}")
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
                with FileLock(mark, blocking=False):
                    continue
            except Timeout:
                raise InputError(
                    f"{cache_root()}: another finegrain command is using the cache, so nothing was deleted. "
                    "Clear it when that one has ended."
                ) from None
        yield


def _gate() -> FileLock:
    return FileLock(_lock_folder() / GATE)


def _lock_folder() -> Path:
    folder = cache_folder("locks")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(f"{cache_root()}: the cache cannot be written. Point FINEGRAIN_CACHE at a folder that can.")
    return folder
