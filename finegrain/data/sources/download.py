"""Fetching and unpacking a dataset's archive."""

import logging
import tarfile
import tempfile
from pathlib import Path

from finegrain._util.errors import InputError
from finegrain._util.io import PARTIAL, atomic_path
from finegrain._util.progress import console, log


def download_archive(url: str, md5: str, target: Path) -> None:
    """Unpack the tar archive at `url` as `target`. A failure leaves nothing behind but a whole, checked archive."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target}: this exists but does not hold the dataset. Move it away, then download.")
    archive = _fetch(url, md5, target.with_name(f"{target.name}.download"))
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as work, atomic_path(target) as scratch:
        unpacked = Path(work, "unpacked")
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")
        except tarfile.TarError as error:
            archive.unlink()
            reason = str(error).partition(":\n")[0]
            raise InputError(
                f"{url}: this is a web page, or cannot be unpacked safely ({reason}). Get the dataset by hand."
            ) from error
        entries = list(unpacked.iterdir())
        (entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked).replace(scratch)
    archive.unlink()


def _fetch(url: str, md5: str, path: Path) -> Path:
    import pooch  # Slow to import, and seldom needed.

    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        fetch = pooch.HTTPDownloader(progressbar=console.is_terminal, timeout=60, chunk_size=1 << 20)
        return Path(pooch.retrieve(url, f"md5:{md5}", path.name, path.parent, downloader=fetch))
    except OSError as error:
        raise InputError(f"{url}: the download failed ({error}). Try again, or get the dataset by hand.") from error
    except ValueError as error:
        raise InputError(
            f"{url}: its md5 checksum is not {md5}. The server may have sent a web page, not the archive. "
            "Try again later."
        ) from error
