"""A list of pictures: files, bytes or images in memory."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from finegrain._util.hashing import digest, digest_bytes, file_stamp
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.decode import file_content
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.base import Record, Source


class PictureList(Source):
    """A picture's path in this source is its position."""

    kind: str = "given"
    pictures: list[Any]
    foot: int = 0
    """Its banner, which other sources have from their layout."""
    cropping: Cropping | None = None

    @staticmethod
    def of(pictures: Sequence[Any], reading: ReadOptions = ReadOptions()) -> "PictureList":  # noqa: B008
        options = {"foot": reading.banner, "value_range": reading.value_range, "cropping": reading.cropping}
        return PictureList.model_construct(pictures=list(pictures), **options)  # type: ignore[arg-type]

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.foot, self.value_range, self.cropping)

    def records(self, levels: Sequence[str]) -> list[Record]:
        return [Record(self.name(str(number)), str(number), ()) for number in range(len(self.pictures))]

    def open(self, path: str) -> bytes | Image.Image:
        picture = self.pictures[int(path)]
        return picture if isinstance(picture, bytes | Image.Image) else Path(picture).read_bytes()

    def read(self, path: str) -> bytes:
        return _encoded(picture) if isinstance(picture := self.open(path), Image.Image) else picture

    def is_fork_safe(self) -> bool:
        return not any(getattr(picture, "fp", None) for picture in self.pictures)

    def stamp(self, path: str) -> str:
        is_file = isinstance(picture := self.pictures[int(path)], str | os.PathLike)
        plain = file_stamp(Path(picture).absolute()) if is_file else digest_bytes(self.read(path))
        return digest(plain, self.cropping.dump()) if self.cropping else plain

    def name(self, path: str) -> str:
        """The file's path, or nothing for a picture in memory."""
        return path_text(picture) if isinstance(picture := self.pictures[int(path)], str | os.PathLike) else ""

    def locate(self, path: str) -> str:
        return self.name(path) or f"pictures[{path}]"


def path_text(path: str | os.PathLike[str]) -> str:
    """Spell out the bytes of a name that are no valid text."""
    return os.fspath(path).encode(errors="backslashreplace").decode()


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
