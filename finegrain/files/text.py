"""Bytes to text, and the one spelling that a name is stored in."""

import codecs
import unicodedata
from pathlib import Path

from finegrain.files.errors import InputError


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8 text.")
    if text.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{path}: this is a web page, most likely a failed download. Download the file again.")
    return text


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def as_it_looks(name: str) -> str:
    """Equal for names that differ only in case, spaces, invisible characters, a final stop or Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return "".join(letter for letter in folded if not letter.isspace() and unicodedata.category(letter) != "Cf")
