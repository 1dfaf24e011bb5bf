"""Writes that leave either the old content or the new, never a part."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there replaces `target` on success."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{PARTIAL}{target.stem[:40]}-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield scratch
        if scratch.is_dir() and target.is_dir():
            _move_entries(scratch, target)
        else:
            scratch.replace(target)
    finally:
        _remove(scratch)


def sweep(folder: Path, stem: str = "") -> None:
    """Remove what a killed process left half written. No other process may be writing it now."""
    for scratch in folder.glob(f"{PARTIAL}{stem}*"):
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
