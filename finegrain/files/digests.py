"""Hashes that are the same on every machine and in every library version."""

import hashlib
import inspect
import json
from collections.abc import Iterable
from types import CodeType, FunctionType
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


def code_digest(thing: object) -> str | None:
    """Changes when a user edits the class of `thing`, also in a notebook. None for finegrain's own classes."""

    def described(value: Any) -> Any:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, list(map(described, value.co_consts))]
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    own = [
        cls for cls in type(thing).__mro__ if cls.__module__.split(".")[0] not in ("finegrain", "pydantic", "builtins")
    ]
    members = (getattr(member, "fget", member) for cls in own for member in vars(cls).values())
    functions = [function for member in members if isinstance(function := inspect.unwrap(member), FunctionType)]
    # The functions of the user's own module that they call count too.
    called = [
        (function, function.__globals__.get(name)) for function in functions for name in function.__code__.co_names
    ]
    helpers = [
        other
        for function, other in called
        if isinstance(other, FunctionType) and other.__module__ == function.__module__
    ]
    return digest([described(function.__code__) for function in functions + helpers]) if own else None
