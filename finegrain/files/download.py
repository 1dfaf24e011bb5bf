"""Fetching and unpacking a dataset's archive."""

import hashlib
import http.client
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from finegrain.files.atomic import PARTIAL, atomic_path
from finegrain.files.errors import InputError
from finegrain.files.progress import log, progress


def download_archive(url: str, md5: str, target: Path) -> None:
    """Unpack the tar archive at `url` as `target`. A failure leaves nothing behind."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target}: this exists but does not hold the dataset. Move it away, then download.")
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("Downloading %s", url)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as work, atomic_path(target) as scratch:
        archive, unpacked = Path(work, "archive"), Path(work, "unpacked")
        _fetch(url, md5, archive)
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")  # Refuses paths and links that leave the folder.
        except tarfile.TarError as error:
            raise InputError(f"{url}: cannot be unpacked safely ({error}). Get the dataset by hand.") from error
        entries = list(unpacked.iterdir())
        (entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked).replace(scratch)


def _fetch(url: str, md5: str, path: Path) -> None:
    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with progress("Downloading", size or None) as advance:
                while chunk := response.read(1 << 20):
                    if not file.tell() and chunk.lstrip().startswith(b"<"):
                        raise InputError(f"{url}: the server sent a web page, not the archive. Try again later.")
                    file.write(chunk)
                    checksum.update(chunk)
                    advance(len(chunk))
    except InputError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"{url}: the download failed ({error}). Try again, or get the dataset by hand.") from error
    if checksum.hexdigest() != md5:
        raise InputError(f"{url}: its md5 checksum is {checksum.hexdigest()}, not {md5}. Download it again.")
