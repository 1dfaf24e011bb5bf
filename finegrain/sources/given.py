"""Pictures that a program passes: files, bytes or images in memory."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from finegrain.files.pictures import file_content
from finegrain.runtime.hashing import digest_bytes, file_stamp
from finegrain.sources.base import Record, Source


class GivenPictures(Source):
    """A picture's path in this source is its position."""

    kind: str = "given"
    pictures: list[Any]

    def records(self, levels: Sequence[str]) -> list[Record]:
        return [Record(self.locate(str(number)), str(number), ()) for number in range(len(self.pictures))]

    def read(self, path: str) -> bytes:
        picture = self.pictures[int(path)]
        if isinstance(picture, Image.Image):
            return _encoded(picture)
        return picture if isinstance(picture, bytes) else Path(picture).read_bytes()

    def stamp(self, path: str) -> str:
        picture = self.pictures[int(path)]
        is_file = isinstance(picture, str | os.PathLike)
        return file_stamp(Path(picture).absolute()) if is_file else digest_bytes(self.read(path))

    def locate(self, path: str) -> str:
        picture = self.pictures[int(path)]
        return os.fspath(picture) if isinstance(picture, str | os.PathLike) else f"pictures[{path}]"


def _encoded(image: Image.Image) -> bytes:
    """The file of an image that has not been loaded, and so cannot have been changed. Otherwise, without loss."""
    if getattr(image, "tile", None) and not image.tell() and (content := file_content(image)):
        return content
    stream = io.BytesIO()
    if image.mode in ("F", "I", "CMYK"):
        image.save(stream, "TIFF")
    else:
        image.save(stream, "PNG", compress_level=1, exif=image.getexif())
    return stream.getvalue()
