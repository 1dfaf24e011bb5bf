"""Bytes to text, and the one spelling that a name is stored in."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from finegrain.runtime.errors import InputError
from finegrain.runtime.progress import log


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
