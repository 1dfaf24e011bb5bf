"""Loading a user's own code, and noticing when it changes."""

import dis
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from finegrain._util.errors import InputError
from finegrain._util.hashing import digest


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


_LOADED: dict[str, Path] = {}


def load_plugins(files: Iterable[Path]) -> None:
    """Each is imported under its own name, and may import the files beside it."""
    for file in files:
        if not file.is_file() or file.suffix != ".py":
            raise InputError(f"--plugin {file}: there is no such Python file. Check the path.")
        path = file.resolve()
        is_taken = file.stem in sys.stdlib_module_names or _LOADED.get(file.stem, path) != path
        is_taken = is_taken or (file.stem in sys.modules and file.stem not in _LOADED) or not file.stem.isidentifier()
        name = f"plugin_{digest(file.name)[:8]}" if is_taken else file.stem
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name], _LOADED[name] = (module := importlib.util.module_from_spec(spec)), path
        try:
            # Not through the cache of bytecode, which misses an edit within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:  # A user's code may raise anything.
            del sys.modules[name], _LOADED[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            raise InputError(
                f"{file}:{line}: the plug-in failed ({type(error).__name__}: {error}). Correct it."
            ) from error


def loaded_plugins() -> list[Path]:
    return list(_LOADED.values())


def plugins_of(things: Iterable[Any]) -> dict[str, str]:
    """The file that defines each of these methods, scores or sources, if a plug-in does."""
    files = ((getattr(thing, "name", None) or thing.kind, _LOADED.get(type(thing).__module__)) for thing in things)
    return {name: str(file) for name, file in files if file}


def require_plugins(plugins: Mapping[str, str], needed: Iterable[str], at: Path) -> None:
    """`needed` are the names that are about to be used, and that nothing has registered."""
    if name := next((name for name in needed if name in plugins), None):
        raise InputError(f"{at}: '{name}' comes from a plug-in. Run: finegrain --plugin {plugins[name]} ...")
