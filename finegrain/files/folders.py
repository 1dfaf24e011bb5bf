"""The folders that finegrain writes. Each holds `<kind>.json`, which carries its format version."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from finegrain.files.written import RECORD, Written
from finegrain.runtime.atomic import PARTIAL, write_json
from finegrain.runtime.errors import InputError

Kind = Literal["split", "run", "report", "detector", "summary"]
FORMAT_VERSIONS: dict[Kind, int] = {"split": 1, "run": 4, "report": 1, "detector": 4, "summary": 1}
_ALWAYS_WRITTEN = {"report": ("index.html", "report.json"), "summary": ("index.html", "summary.json", "verdicts.csv")}


def holds(folder: Path, kind: Kind) -> bool:
    return (folder / f"{kind}.json").is_file()


def write_info(folder: Path, kind: Kind, info: dict[str, Any]) -> None:
    write_json(folder / f"{kind}.json", {**info, "version": FORMAT_VERSIONS[kind]})


def read_info(folder: Path, kind: Kind) -> dict[str, Any]:
    path = folder / f"{kind}.json"
    if not path.is_file():
        raise InputError(f"{folder}: no {kind} is here, as {path.name} is missing. Name a {kind}'s folder.")
    try:
        info: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = int(info["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: this file is damaged ({error}). Make the {kind} again.") from error
    if version > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path}: this {kind} has format version {version}, and this finegrain reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade finegrain."
        )
    return info


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: this is a file, and a folder is needed. Choose another --out.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: this folder is read-only. Choose another --out.")


def check_output(folder: Path, kind: Kind, key: str | None = None) -> None:
    """Refuse a folder unless it is new, empty, or holds the same work, which `key` identifies."""
    check_writable(folder)
    if holds(folder, kind):
        if key is not None and read_info(folder, kind).get("key") != key:
            raise InputError(
                f"{folder}: this folder holds another {kind}, made from other settings or images. "
                "Choose another --out, or delete the folder."
            )
        if kind != "run":  # Its files are checked as each is made again.
            Written.in_folder(folder).check(_ALWAYS_WRITTEN.get(kind, ()))
    elif folder.is_dir() and any(not entry.name.startswith((PARTIAL, RECORD)) for entry in folder.iterdir()):
        raise InputError(f"{folder}: this folder is not empty and holds no {kind}. Choose another --out.")
