"""TIFFs of several pages, of which only the first is read."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress

from PIL import ExifTags, TiffImagePlugin

from finegrain._util.errors import counted, listed
from finegrain._util.progress import log

_LOOKED_AT = 16
_REDUCED_OR_MASK = 0b101


def warn_of_further_pages(pictures: Iterable[object]) -> None:
    """Looks at those that are files or bytes."""
    names = [
        f"pictures[{number}]" if isinstance(picture, bytes) else os.fspath(picture)
        for number, picture in enumerate(pictures)
        if isinstance(picture, bytes | str | os.PathLike) and _has_further_pages(picture)
    ]
    if names := list(dict.fromkeys(names)):
        log.warning(
            "%s several pages, and only the first page is read: %s. Save the page that you mean, or a "
            "projection of them all, as a file of its own.",
            counted(len(names), "TIFF has", "TIFFs have"),
            listed(names, 3),
        )


def _has_further_pages(picture: bytes | str | os.PathLike[str]) -> bool:
    """Previews, masks and the overviews of a pyramid are no pages."""
    if not isinstance(picture, bytes) and not os.fspath(picture).lower().endswith((".tif", ".tiff")):
        return False
    file = io.BytesIO(picture) if isinstance(picture, bytes) else os.fspath(picture)
    with suppress(Exception), TiffImagePlugin.TiffImageFile(file) as tiff:  # Whoever decodes it reports any damage.
        width, height = tiff.size
        for page in range(1, _LOOKED_AT):
            tiff.seek(page)
            is_smaller = tiff.width < width and tiff.height < height
            if not (is_smaller or tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_OR_MASK):
                return True
    return False
