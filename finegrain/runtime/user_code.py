"""Noticing that a user has edited their own method or score, also in a notebook."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from finegrain.runtime.hashing import digest


def users_classes(thing: object) -> list[type]:
    """The classes of `thing` that a user wrote."""
    libraries = ("finegrain", "pydantic", "builtins")
    return [cls for cls in type(thing).__mro__ if cls.__module__.split(".")[0] not in libraries]


def code_digest(thing: object) -> str | None:
    """Of its classes, and of the functions, classes and constants of their modules that they use. None for ours."""
    classes = users_classes(thing)
    modules, seen = {cls.__module__ for cls in classes}, set[int]()

    def described(value: Any, is_default: bool = False) -> Any:
        value = getattr(value, "fget", None) or getattr(value, "__func__", value)
        if isinstance(value, str | bytes | int | float | None):
            return repr(value)
        if isinstance(value, tuple | frozenset) or (is_default and isinstance(value, list | set | dict)):
            items = [described(item, is_default) for item in (value.items() if isinstance(value, dict) else value)]
            return sorted(items, key=str) if isinstance(value, set | frozenset) else items
        if is_default and hasattr(value, "tolist"):
            return repr(value.tolist())
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, described(value.co_consts)]
        value = inspect.unwrap(value) if callable(value) else value
        if not isinstance(value, FunctionType | type):
            return None  # A list or an object may be a log, which changes as it runs.
        if value.__module__ not in modules or id(value) in seen:
            return value.__qualname__
        seen.add(id(value))
        if isinstance(value, type):
            members = vars(value).items()
            return [
                [name, described(attribute)]
                for name, attribute in members
                if not name.startswith("__") or callable(attribute)
            ]
        defaults = described((value.__defaults__, value.__kwdefaults__), is_default=True)
        return [described(value.__code__), defaults, list(map(described, _read_from_outside(value)))]

    return digest(list(map(described, classes))) if classes else None


def _read_from_outside(function: FunctionType) -> Iterator[Any]:
    """The global and enclosed values that a function reads and never sets."""

    def steps(code: CodeType) -> Iterator[dis.Instruction]:
        yield from dis.get_instructions(code)
        for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
            yield from steps(inner)

    every = list(steps(function.__code__))
    assigned = {step.argval for step in every if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name in sorted({step.argval for step in every if step.opname == "LOAD_GLOBAL"} - assigned):
        yield function.__globals__.get(name)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield None if name in assigned else cell.cell_contents


def released_code_digest(thing: object) -> str | None:
    """What run format 1 has in its keys. It covers the instructions alone."""

    def described(value: Any) -> Any:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, list(map(described, value.co_consts))]
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    members = (getattr(member, "fget", member) for cls in users_classes(thing) for member in vars(cls).values())
    functions = [function for member in members if isinstance(function := inspect.unwrap(member), FunctionType)]
    called = [(f.__module__, f.__globals__.get(name)) for f in functions for name in f.__code__.co_names]
    helpers = [other for module, other in called if isinstance(other, FunctionType) and other.__module__ == module]
    return digest([described(function.__code__) for function in functions + helpers]) if users_classes(thing) else None
