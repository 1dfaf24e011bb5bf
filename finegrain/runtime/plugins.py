"""A user's own files of methods, scores and sources."""

import importlib.util
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest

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
