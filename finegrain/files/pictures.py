"""Finding image files, and decoding them to upright 8-bit RGB."""

import io
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from finegrain.runtime.launch import usable_cores

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright picture. Right and bottom are exclusive."""
Size = tuple[int, int]
"""Height and width."""

MAX_PIXELS = 150_000_000
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".avif"}
SUFFIXES |= {".heic", ".heif", ".jxl", ".jp2"}  # These cannot be read, and must not be passed over in silence.
_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF"]

T = TypeVar("T")
R = TypeVar("R")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.


class PictureError(ValueError):
    """An image that cannot be used, with the reason."""


def find_pictures(root: Path, _inside: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The image files below `root` in name order, through symbolic links and without hidden files."""
    if (real := root.resolve()) in _inside:
        return
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from find_pictures(Path(entry.path), _inside | {real})
        elif os.path.splitext(entry.name)[1].lower() in SUFFIXES:
            yield Path(entry.path)


def decode(
    content: bytes, size: Size | None, box: Box | None = None, banner: int = 0, draft: bool = True
) -> NDArray[np.uint8]:
    """The picture, less `banner` rows at its foot, cropped to `box` and resized: height x width x 3."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise PictureError(f"it has more than {MAX_PIXELS:,} pixels")
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        stored_width = image.width
        left, top, right, bottom = _clip(box, *(image.size[::-1] if turned else image.size), banner)
        size = size or (bottom - top, right - left)
        # A JPEG decodes much faster at 1/2, 1/4 or 1/8 of its size.
        share = min(1.0, max(size[0] / (bottom - top), size[1] / (right - left)))
        drafted = draft and image.draft(None, (math.ceil(image.width * share), math.ceil(image.height * share)))
        scale = drafted[1][2] / stored_width if drafted else 1.0
        image = _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError as error:
        raise PictureError(f"it is none of {', '.join(_FORMATS)}") from error
    except PictureError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise PictureError(str(error)) from error
    if not (box or banner):  # A drafted picture may end part-way through its last pixel.
        whole = (0, 0, min(right * scale, image.width), min(bottom * scale, image.height))
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, whole))
    # Cropping first keeps the resampling filter from reaching into the banner.
    x, y = math.floor(left * scale), math.floor(top * scale)
    image = image.crop((x, y, max(x + 1, math.floor(right * scale)), max(y + 1, math.floor(bottom * scale))))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def _clip(box: Box | None, width: int, height: int, banner: int) -> Box:
    left, top, right, bottom = box or (0, 0, width, height)
    clipped = max(left, 0), max(top, 0), min(right, width), min(bottom, height - banner)
    if clipped[0] >= clipped[2] or clipped[1] >= clipped[3]:
        what = f"the box {box}" if box else f"cropping its {banner}-pixel banner"
        raise PictureError(f"{what} leaves nothing of its {width}x{height} pixels")
    return clipped


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to white.
        values = np.asarray(image, dtype=np.float64)
        peak = 1.0 if image.mode == "F" else 65535.0
        if not (values.min() >= 0 and values.max() <= peak):
            raise PictureError(f"its values leave the range 0 to {peak:g}, so convert it to 8 or 16 bits")
        image = Image.fromarray(np.rint(values * (255 / peak)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on all cores, a few hundred items at a time. Pillow releases the lock while it decodes."""
    remaining = iter(items)
    with ThreadPoolExecutor(min(32, usable_cores())) as pool:
        while chunk := list(islice(remaining, 256)):
            yield from pool.map(work, chunk)
