"""The folders and files that commands write: their format versions, and the record that keeps a user's work safe.

A hidden record lies beside each output, and holds the checksums of its files. It moves and is copied with a folder.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from finegrain._util.errors import InputError, listed
from finegrain._util.hashing import file_digest
from finegrain._util.io import PARTIAL, atomic_path, write_json

RECORD = ".finegrain"


@dataclass(frozen=True)
class Written:
    """The record of one output. It names files by their paths from its own folder."""

    path: Path

    @staticmethod
    def in_folder(folder: Path) -> "Written":
        return Written(folder / RECORD)

    @staticmethod
    def of_file(file: Path) -> "Written":
        return Written(file.with_name(f".{file.name[:200]}{RECORD}"))

    def checksums(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, AttributeError):
            names = json.loads(self.path.read_bytes()).items()
            return {name: own for name, own in names if not Path(name).is_absolute() and ".." not in Path(name).parts}
        return {}

    def check(self, names: Iterable[str] = (), replacements: Mapping[str, str] = {}) -> None:
        """Refuse if a recorded file has changed, or if one of `names` is there and was not written by finegrain.

        A file that equals its replacement, by the checksums in `replacements`, loses nothing and passes.
        """
        folder, recorded = self.path.parent, self.checksums()
        theirs = [
            name
            for name in dict.fromkeys([*names, *recorded])
            if (file := folder / name).is_file()
            and file.stat().st_size
            and file_digest(file) not in (*recorded.get(name, ()), replacements.get(name))
        ]
        if theirs:
            others = f" The same holds for {listed(theirs[1:], 4)}." if theirs[1:] else ""
            why = "has been changed since finegrain wrote it" if theirs[0] in recorded else "may be your own"
            raise InputError(
                f"{folder / theirs[0]}: this file {why}, so it is not replaced.{others} "
                "Choose another --out, or move the file away."
            )

    @contextmanager
    def replacing(self, checksums: Mapping[str, str], keep_others: bool = False) -> Iterator[None]:
        """Check and record files that the block writes. Recorded files that are not among them are then deleted."""
        self.check(checksums, checksums)
        before = self.checksums()
        # Until the block ends, a kill may leave either version of a file.
        write_json(self.path, before | {name: [*before.get(name, ()), new] for name, new in checksums.items()})
        yield
        for name in () if keep_others else before.keys() - checksums.keys():
            (self.path.parent / name).unlink(missing_ok=True)
        write_json(self.path, (before if keep_others else {}) | {name: [new] for name, new in checksums.items()})


def checksums_in(folder: Path, names: Collection[str] | None = None) -> dict[str, str]:
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    return {name: file_digest(file) for name, file in files.items() if names is None or name in names}


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, whose file then replaces `path`, unless that is the user's."""
    with ExitStack() as recording, atomic_path(path) as scratch:
        yield scratch
        recording.enter_context(Written.of_file(path).replacing({path.name: file_digest(scratch)}))


@contextmanager
def output_folder(folder: Path, keep_others: bool = False) -> Iterator[Path]:
    """Yield a scratch folder, whose files then replace the earlier output in `folder`. The user's files stay."""
    with ExitStack() as recording, atomic_path(folder) as scratch:
        scratch.mkdir()
        yield scratch
        if folder.exists():
            recording.enter_context(Written.in_folder(folder).replacing(checksums_in(scratch), keep_others))
        else:
            record_folder(scratch)


def record_folder(folder: Path, names: Collection[str] | None = None) -> None:
    write_json(folder / RECORD, {name: [checksum] for name, checksum in checksums_in(folder, names).items()})


WEIGHTS = "model.safetensors"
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
