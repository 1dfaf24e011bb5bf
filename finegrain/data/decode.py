"""Decoding pictures to upright 8-bit RGB, and fitting them into a model's input."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from finegrain._util.errors import InputError, needs_extra

_TOLERANCE = 10
"""A pixel this near to the border's colour is background."""
_PLAIN_SHARE = 0.75
_MARGIN = 0.05


class Framing(NamedTuple):
    pad: bool = False
    trim: bool = False

    @property
    def name(self) -> str:
        """For a folder of the cache."""
        return "".join(f"-{step}" for step, is_taken in self._asdict().items() if is_taken)


SQUEEZED = Framing()


def framed(image: Image.Image, size: tuple[int, int], framing: Framing) -> Image.Image:
    """An RGB picture that is ready to be resized to this height and width."""
    pixels = np.asarray(image)
    background, (left, top, right, bottom) = border_colour(pixels), (0, 0, image.width, image.height)
    if framing.trim and (box := subject_box(pixels)):
        margin = math.ceil(_MARGIN * max(box[2] - box[0], box[3] - box[1]))
        left, top, right, bottom = box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
    width, height = right - left, bottom - top
    if framing.pad:
        scale = max(height / size[0], width / size[1])
        if scale > 2:  # Padding a long strip at its full size could take gigabytes.
            image = image.crop((max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)))
            image = image.resize([max(1, round(side * 2 / scale)) for side in image.size], Image.Resampling.BILINEAR)
            left, top, width, height, scale = 0, 0, image.width, image.height, 2
        padded = round(scale * size[1]), round(scale * size[0])
        left, top, (width, height) = left - (padded[0] - width) // 2, top - (padded[1] - height) // 2, padded
    canvas = Image.new("RGB", (max(1, width), max(1, height)), tuple(background.tolist()))
    canvas.paste(image, (-left, -top))
    return canvas


def _border(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def border_colour(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.median(_border(pixels), axis=0).astype(np.uint8)


def subject_box(pixels: NDArray[np.uint8]) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom of what differs from a plain border. None if there is no such border, or nothing."""
    colour = border_colour(pixels).astype(np.int16)

    def differs(values: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return np.asarray(((values < colour - _TOLERANCE) | (values > colour + _TOLERANCE)).any(axis=-1))

    if differs(_border(pixels)).mean() > 1 - _PLAIN_SHARE or not (is_subject := differs(pixels)).any():
        return None
    rows, columns = np.flatnonzero(is_subject.any(axis=1)), np.flatnonzero(is_subject.any(axis=0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


Box = tuple[int, ...]
"""Left, top, right and bottom, in pixels of the upright picture. Right and bottom are exclusive.

A box in a frame may be oriented, and is then x and y of each of its four corners.
"""
Size = tuple[int, int]
"""Height and width."""

ValueRange = tuple[float, float]
"""The values of a 16-bit or floating-point picture that become black and white."""

MAX_PIXELS = 150_000_000
THUMBNAIL_SIDE = 224
_HAS_FURTHER_BAND = "has a further band"
_NO_DATA = (-9999, -32768)
_ALPHA = {1, 2}
"""The values of a TIFF's ExtraSamples that mark a band as transparency."""
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
"""EXIF's orientations, as the numbers of Pillow's `Transpose`."""
SIDEWAYS = (2, 4, 5, 6)
"""Those of them that swap width and height."""
_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF"]


warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.


class PictureError(ValueError):
    """An image that cannot be used, with the reason."""


def decode(
    picture: bytes | Image.Image,
    size: Size | None,
    box: Box | None = None,
    banner: int = 0,
    draft: bool = True,
    value_range: ValueRange | None = None,
    framing: Framing = SQUEEZED,
) -> NDArray[np.uint8]:
    """The picture, less `banner` rows at its foot, cropped to `box` and resized: height x width x 3."""
    with as_picture_error():
        image = open_picture(picture)
        deep = deep_values(image, picture) if value_range else None
        if image.format == "TIFF":  # Pillow turns these itself, as it loads them.
            image.load()
        turn, stored_width = turn_of(image), image.width
        left, top, right, bottom = _clip(box, *(image.size[::-1] if turn in SIDEWAYS else image.size), banner)
        size = size or (bottom - top, right - left)
        # A JPEG decodes much faster at 1/2, 1/4 or 1/8 of its size.
        share = min(1.0, max(size[0] / (bottom - top), size[1] / (right - left)))
        least = (math.ceil(image.width * share), math.ceil(image.height * share))
        drafted = draft and framing == SQUEEZED and isinstance(picture, bytes) and image.draft(None, least)
        scale = drafted[1][2] / stored_width if drafted else 1.0
        image = stretched(deep, *value_range) if deep is not None and value_range else to_rgb(image)
        image.load()
        image = image if turn is None else image.transpose(Image.Transpose(turn))
    if not (box or banner) and framing == SQUEEZED:  # A drafted picture may end part-way through its last pixel.
        whole = (0, 0, min(right * scale, image.width), min(bottom * scale, image.height))
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, whole))
    # Cropping first keeps the resampling filter from reaching into the banner.
    x, y = math.floor(left * scale), math.floor(top * scale)
    image = image.crop((x, y, max(x + 1, math.floor(right * scale)), max(y + 1, math.floor(bottom * scale))))
    image = image if framing == SQUEEZED else framed(image, size, framing)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def used_range(content: bytes) -> tuple[float, float, bool] | None:
    """Measure a picture of over 8 bits, but for a few hot, dead or empty pixels. The last says if it has floats."""
    with as_picture_error():
        values = deep_values(open_picture(content), content)
    if (
        values is None
        or not (usable := values[np.isfinite(values) & ~np.isin(values, _NO_DATA) & (abs(values) < 1e30)]).size
    ):
        return None
    low, high = np.percentile(usable, [0.1, 99.9], method="nearest")
    return float(low), float(high), values.dtype.kind == "f"


def preview(
    picture: bytes | Image.Image, side: int, banner: int = 0, value_range: ValueRange | None = None
) -> NDArray[np.uint8]:
    """In its own shape, and no longer than `side`. A large JPEG is never decoded in full."""
    with as_picture_error():
        image = open_picture(picture)
        is_sideways = image.format != "TIFF" and turn_of(image, may_load=False) in SIDEWAYS
    width, height = image.size[::-1] if is_sideways else image.size
    scale = min(1.0, side / max(width, height - banner))
    size = max(1, round((height - banner) * scale)), max(1, round(width * scale))
    return decode(picture, size, None, banner, True, value_range)


def thumbnail(pixels: NDArray[np.uint8], side: int = THUMBNAIL_SIDE) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail((side * 3 // 2, side))
    return as_jpeg(image)


def as_jpeg(image: Image.Image) -> bytes:
    image.save(stream := io.BytesIO(), "JPEG", quality=85)
    return stream.getvalue()


@contextmanager
def as_picture_error() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise PictureError(f"it is none of {', '.join(_FORMATS)}") from error
    except (PictureError, InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise PictureError(str(error) or type(error).__name__) from error


def open_picture(picture: bytes | IO[bytes] | Image.Image, max_pixels: float = MAX_PIXELS) -> Image.Image:
    if not isinstance(picture, Image.Image):
        stream = io.BytesIO(picture) if isinstance(picture, bytes) else picture
        start = stream.read(32)
        is_heic = start[4:11] in (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf") and b"avif" not in start
        if is_heic:
            with needs_extra("heic", "A HEIC picture"):
                import pi_heif
            pi_heif.register_heif_opener()
        picture = Image.open(stream, formats=["HEIF"] if is_heic else _FORMATS)
    if picture.width * picture.height > max_pixels:
        raise PictureError(f"it has more than {max_pixels:,} pixels")
    if isinstance(picture, TiffImageFile) and picture.mode == "RGBA" and not _ALPHA & {*picture.tag_v2.get(338, ())}:
        picture.info[_HAS_FURTHER_BAND] = True
    return picture


def turn_of(image: Image.Image, may_load: bool = True) -> int | None:
    """A PNG is decoded in search of its EXIF, if it `may_load`."""
    with suppress(Exception):  # Damaged metadata does the pixels no harm.
        exif = image.getexif() if may_load else Image.Image.getexif(image)
        return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
    return None


def deep_values(image: Image.Image, content: bytes | Image.Image) -> NDArray[Any] | None:
    """The values of a picture that has more than 8 bits to each."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    if image.format not in ("PNG", "TIFF", "PPM"):
        return None
    encoded = content if isinstance(content, bytes) else file_content(content)
    if not encoded or not _has_deep_colours(open_picture(encoded)):
        return None
    import cv2  # Of 16-bit colours, Pillow keeps the high byte alone.

    values = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)
    return values if values is None or values.ndim == 2 else values[:, :, 2::-1]


def _has_deep_colours(image: Any) -> bool:
    decoder, _, _, arguments = image.tile[0]
    return arguments[-1] > 255 if decoder.startswith("ppm") else ";16" in str(arguments)


def file_content(image: Any) -> bytes | None:
    """What an image was opened from, if that can still be read."""
    if stream := getattr(image, "fp", None):
        stream.seek(0)
        return stream.read()
    return Path(image.filename).read_bytes() if os.path.isfile(image.filename) else None


def stretched(values: NDArray[Any], low: float, high: float) -> Image.Image:
    greys = np.rint((np.nan_to_num(values.astype(np.float64), nan=low) - low) * (255 / (high - low))).clip(0, 255)
    return Image.fromarray(greys.astype(np.uint8)).convert("RGB")


def _clip(box: Box | None, width: int, height: int, banner: int) -> Box:
    left, top, right, bottom = box or (0, 0, width, height)
    clipped = max(left, 0), max(top, 0), min(right, width), min(bottom, height - banner)
    if clipped[0] >= clipped[2] or clipped[1] >= clipped[3]:
        what = f"the box {box}" if box else f"cropping its {banner}-pixel banner"
        raise PictureError(f"{what} leaves nothing of its {width}x{height} pixels")
    return clipped


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to white.
        values = np.asarray(image, dtype=np.float64)
        peak = 1.0 if image.mode == "F" else 65535.0
        if not (values.min() >= 0 and values.max() <= peak):
            raise PictureError(
                f"its values leave the range 0 to {peak:g}, unlike the training pictures' or the source's `value_range`"
            )
        return stretched(values, 0, peak)
    if image.info.get(_HAS_FURTHER_BAND):  # Such as near infrared, which Pillow takes for transparency.
        return image.convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
