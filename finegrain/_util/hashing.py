"""Hashes that are the same on every machine and in every library version."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest(*parts: Any) -> str:
    return digest_bytes(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode())


def shuffled(items: Iterable[T], *seed: Any) -> list[T]:
    """A random order that depends on the seed and the items, but not on the order they came in."""
    salt = digest(*seed)
    return sorted(items, key=lambda item: digest(salt, item))


def file_stamp(path: Path) -> str:
    """Cheap, and changes whenever the file does: a copy can keep its size and its date, but not its change time."""
    status = path.stat()
    return f"{path}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"


def file_digest(path: Path) -> str:
    return _file_digest(path, file_stamp(path.resolve()))


@lru_cache(maxsize=256)
def _file_digest(path: Path, stamp: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def picture_key(content_digest: str, box: object) -> str:
    """What the review page knows a picture by. No spreadsheet takes it for a number."""
    return f"k{digest(content_digest, box)[:15]}"
