"""Remembering what finegrain wrote, so that no command replaces a user's file, or one that they have changed since.

A hidden record lies beside each output, and holds the checksums of its files. It moves and is copied with a folder.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from finegrain.runtime.atomic import atomic_path, write_json
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.hashing import file_digest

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
