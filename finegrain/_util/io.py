"""Reading text, and writes that leave either the old content or the new, never a part."""

import ctypes
import glob
import json
import os
import shutil
import sys
import unicodedata
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from finegrain._util.errors import InputError
from finegrain._util.hashing import digest
from finegrain._util.progress import log

PARTIAL = ".partial-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there replaces `target` on success."""
    target = target.resolve()
    scratch = _scratch_beside(target, target.stem[:40])
    try:
        yield scratch
        if scratch.is_dir() and target.is_dir():
            _move_entries(scratch, target)
        else:
            scratch.replace(target)
    finally:
        _remove(scratch)


@contextmanager
def swapped_folder(target: Path, ours: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `target` in one step. The caller holds the target's lock.

    Entries of the old folder that are not named in `ours` are the user's, and are kept.
    """
    target = target.resolve()
    mark = digest(target.name)[:12]
    sweep(target.parent, mark)
    scratch = _scratch_beside(target, mark)
    scratch.mkdir()
    try:
        yield scratch
        if not target.exists():
            scratch.rename(target)
            return
        written = {entry.name for entry in scratch.iterdir()}
        theirs = [entry for entry in target.iterdir() if entry.name not in {*written, *ours}]
        # Exchanging would pull the working folder from under the user's shell, and leave their own files behind.
        if theirs or Path.cwd().is_relative_to(target) or not _exchange(scratch, target):
            for index in scratch.glob("*.json"):  # These go first, as their checksums tell a swap that was cut short.
                index.replace(target / index.name)
            _move_entries(scratch, target)
            for name in set(ours) - written:
                (target / name).unlink(missing_ok=True)
    finally:
        _remove(scratch)


def _scratch_beside(target: Path, mark: str) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f"{PARTIAL}{mark}-{uuid.uuid4().hex[:12]}{target.suffix}")


def _exchange(first: Path, second: Path) -> bool:
    """Whether the system has swapped the two. Python has no call for it, and not every file system can."""
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return ctypes.CDLL(None).renamex_np(*paths, _RENAME_EXCHANGE) == 0
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE) == 0


def sweep(folder: Path, stem: str = "") -> None:
    """Remove what a killed process left half written. No other process may be writing it now."""
    for scratch in folder.glob(f"{PARTIAL}{glob.escape(stem)}*"):
        _remove(scratch)


def _remove(scratch: Path) -> None:
    if scratch.is_dir():
        shutil.rmtree(scratch, ignore_errors=True)
    else:
        scratch.unlink(missing_ok=True)


def _move_entries(source: Path, target: Path) -> None:
    # The folder itself stays: it may be the working folder, or hold files that the user added.
    for entry in source.iterdir():
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_entries(entry, target / entry.name)
        else:
            entry.replace(target / entry.name)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read the given encoding; or else UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    try:
        text = raw.decode(encoding).removeprefix("\ufeff") if encoding else _recognised(raw, path)
    except UnicodeError as error:
        raise InputError(f"{path}: this is not {encoding} text ({error}). Correct `encoding`.") from error
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8 text.")
    if text.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{path}: this is a web page, most likely a failed download. Download the file again.")
    return text


def _recognised(raw: bytes, path: Path) -> str:
    match = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=0.1, chunk_size=20_000).best()
    fix = "Save it as UTF-8, or give a table source its `encoding`, as in `encoding: cp1251` or `encoding: shift_jis`."
    if match is None:
        raise InputError(f"{path}: this is not text in UTF-8, UTF-16 or Windows-1252. {fix}")
    if match.encoding == "cp1252":  # A few foreign names among many paths can pass for it.
        log.warning("%s: read as Windows-1252. If its names come out garbled: %s", path, fix)
    return str(match)


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def as_it_looks(name: str) -> str:
    """Equal for names that differ only in case, spaces, invisible characters, a final stop or Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return "".join(letter for letter in folded if not letter.isspace() and unicodedata.category(letter) != "Cf")


def comma_list(names: str | Sequence[str] | None) -> list[str]:
    """A flag's value, as in `a, b`; or the list that a program passes for it."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names or []) if name.strip()]
