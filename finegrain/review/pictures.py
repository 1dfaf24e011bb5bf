"""The JPEGs of a review page: each picture, and for a box its frame."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from finegrain._util.hashing import digest_bytes, picture_key
from finegrain._util.parallel import in_threads
from finegrain._util.progress import progress
from finegrain.data.boxes.box import clipped, enclosing, outline
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.decode import Box, ValueRange, as_jpeg, open_picture, preview
from finegrain.data.frames import OpenFrame, opened_frame

_LARGE, _SMALL, _FRAME = 1600, 400, 1024
"""A copy is large only if the picture is unusual, and a browser cannot show its file."""
_AROUND = 800
_BROWSERS_READ = ("JPEG", "PNG", "GIF", "WEBP", "BMP")
_SHOWN_WHOLE = 6000


class Shown(NamedTuple):
    path: Path
    box: Box | None = None


class View(NamedTuple):
    key: str
    src: str
    size: int
    """Its longer side, in its own pixels."""
    is_whole: bool = False
    """Whether a browser shows the user's own file as the detector sees it."""
    frame: dict[str, Any] | None = None


@dataclass(frozen=True)
class Viewer:
    banner: int = 0
    value_range: ValueRange | None = None
    cropping: Cropping = Cropping()
    folder: Path = Path()

    def storing_in(self, folder: Path) -> "Viewer":
        (folder / "thumbnails").mkdir(parents=True, exist_ok=True)
        return replace(self, folder=folder)

    def stored(self, jpeg: bytes) -> str:
        (self.folder / (name := f"thumbnails/{digest_bytes(jpeg)}.jpg")).write_bytes(jpeg)
        return name

    def views(self, pictures: Sequence[Shown], is_large: Sequence[bool]) -> list[View]:
        """Each file is decoded once."""
        by_file, found = defaultdict[Path, list[int]](list), dict[int, View]()
        for position, picture in enumerate(pictures):
            by_file[picture.path].append(position)

        def of_file(positions: list[int]) -> list[View]:
            content, sides = (
                pictures[positions[0]].path.read_bytes(),
                [_LARGE if is_large[n] else _SMALL for n in positions],
            )
            if boxes := [box for position in positions if (box := pictures[position].box)]:
                return self._of_boxes(content, boxes, sides)
            image = open_picture(content)
            is_whole = image.format in _BROWSERS_READ and image.mode in ("RGB", "L", "P") and not self.banner
            pixels = preview(content, _SMALL if is_whole else max(sides), self.banner, self.value_range)
            key, src = picture_key(digest_bytes(content), None), self.stored(as_jpeg(Image.fromarray(pixels)))
            return [View(key, src, max(image.size), is_whole)] * len(positions)

        with progress("Making thumbnails", len(pictures)) as advance:
            for positions, views in zip(by_file.values(), in_threads(of_file, by_file.values()), strict=True):
                found.update(zip(positions, views, strict=True))
                advance(len(views))
        return [found[position] for position in range(len(pictures))]

    def _of_boxes(self, content: bytes, boxes: Sequence[Box], sides: Sequence[int]) -> list[View]:
        views, whole = [], digest_bytes(content)
        with opened_frame(content, self.banner, self.value_range) as frame:
            is_scene = max(frame.width, frame.height) > _SHOWN_WHOLE
            src = "" if is_scene else self.stored(as_jpeg(frame.reduced(_FRAME)))
            for box, side in zip(boxes, sides, strict=True):
                window = _window(frame, box) if is_scene else (0, 0, frame.width, frame.height)
                corners = (np.array(outline(box)) - window[:2]) / np.subtract(window[2:], window[:2])
                around = self._reduced(frame.crop(window), _AROUND) if is_scene else src
                place = {"src": around, "outline": corners.round(4).flatten().tolist()}
                size = max((crop := self.cropping.cut(frame, box)).size)
                views.append(View(picture_key(whole, box), self._reduced(crop, side), size, frame=place))
        return views

    def _reduced(self, image: Image.Image, side: int) -> str:
        image.thumbnail((side, side))
        return self.stored(as_jpeg(image))


def _window(frame: OpenFrame, box: Box) -> Box:
    """In an aerial scene a box would be a speck, so only its surroundings are shown."""
    left, top, right, bottom = enclosing(box)
    reach = max(_AROUND // 4, min(_AROUND, max(right - left, bottom - top)))
    return clipped((left - reach, top - reach, right + reach, bottom + reach), frame.width, frame.height)
