"""Hashes that are the same on every machine and in every library version."""

import hashlib
import json
from collections.abc import Iterable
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
