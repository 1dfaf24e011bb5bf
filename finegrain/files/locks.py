"""Keeping two processes from doing one piece of work at once. The system frees a killed process's locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from finegrain.files.digests import digest
from finegrain.files.locations import cache_folder
from finegrain.files.progress import log


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether this process now has `path` to itself, which it does if it may `wait`."""
    folder = cache_folder("locks")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / digest(str(path.resolve())))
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
