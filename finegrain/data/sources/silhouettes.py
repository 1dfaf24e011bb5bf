"""Generated aircraft shapes, so that everything can be tried with no download.

Makers differ in their wings, families in their engines, and variants in the span of their tailplanes.
"""

import io
import math
import random
from collections.abc import Sequence
from itertools import product
from typing import Literal

from PIL import Image, ImageDraw
from pydantic import PositiveInt

from finegrain._util.hashing import digest
from finegrain.data.sources.base import Record, Source, pick_levels

Points = list[tuple[float, float]]

_DRAWING = 1  # Raise it when the pictures change: caches and fingerprints depend on it.
_SIZE, _OVERSAMPLING = 64, 3

# One wing each, with x along the span and y towards the nose.
_WINGS: dict[str, Points] = {
    "Plank": [(0, 0.28), (0.9, 0.24), (0.9, 0.04), (0, -0.02)],
    "Swift": [(0, 0.36), (0.88, -0.2), (0.88, -0.34), (0, 0.0)],
    "Delta": [(0, 0.6), (0.72, -0.3), (0.72, -0.36), (0, -0.3)],
    "Talon": [(0, 0.06), (0.85, 0.46), (0.85, 0.32), (0, -0.3)],
    "Gull": [(0, 0.14), (0.42, 0.4), (0.92, 0.0), (0.4, 0.12), (0, -0.14)],
    "Moth": [(0, 0.42), (0.4, 0.36), (0.62, 0.12), (0.4, -0.14), (0, -0.2)],
    "Kite": [(0, 0.46), (0.95, 0.04), (0, -0.16)],
}
_ENGINES = {"100": [], "200": [0.28], "400": [0.26, 0.54]}
_TAILS = {"A": 0.2, "B": 0.29, "C": 0.38}  # Half spans, which overlap a little once they are jittered.
_CLUTTER = {"outliers": ["blobs", "strokes", "polygons"], "foreign": ["rings", "stars", "houses"]}


class Silhouettes(Source):
    kind: str = "silhouettes"
    subject: Literal["aircraft", "outliers", "foreign"] = "aircraft"
    per_class: PositiveInt = 80

    levels = ("maker", "family", "variant")
    is_synthetic = True

    def records(self, levels: Sequence[str]) -> list[Record]:
        classes: dict[str, tuple[str, ...]]
        if self.subject == "aircraft":
            classes = {}
            for maker, engines, tail in product(_WINGS, _ENGINES, _TAILS):
                labels = {"maker": maker, "family": f"{maker} {engines}", "variant": f"{maker} {engines}{tail}"}
                classes[f"{maker}-{engines}-{tail}"] = pick_levels(labels, levels)
        else:
            classes = {name: (name,) for name in _CLUTTER[self.subject]}
        numbers = range(self.per_class)
        return [Record(f"{name}/{n:04}", f"{name}/{n:04}", classes[name]) for name in classes for n in numbers]

    def stamp(self, path: str) -> str:
        return f"silhouettes|{_DRAWING}|{path}"

    def digest(self, path: str, content: bytes) -> str:
        return digest(self.stamp(path))  # Rasterisers differ in their last bit.

    def read(self, path: str) -> bytes:
        rng = random.Random(self.stamp(path))
        name = path.split("/")[0]
        shapes = _aircraft(rng, *name.split("-")) if "-" in name else _clutter(name, rng)
        stream = io.BytesIO()
        _paint(shapes, rng).save(stream, "BMP")
        return stream.getvalue()


def _aircraft(rng: random.Random, maker: str, engines: str, tail: str) -> list[Points]:
    wing = _WINGS[maker]
    span = _TAILS[tail] + rng.uniform(-0.05, 0.05)
    half = [
        [(0, 0.92), (0.09, 0.7), (0.09, -0.5), (0, -0.9)],
        wing,
        [(0, -0.6), (span, -0.72), (span, -0.84), (0, -0.8)],
    ]
    for x in _ENGINES[engines]:
        (x0, y0), (x1, y1) = next((a, b) for a, b in zip(wing, wing[1:], strict=False) if a[0] <= x <= b[0])
        half.append(_bar(x, y0 + (y1 - y0) * (x - x0) / (x1 - x0) + 0.03, 0.05, rng.uniform(0.06, 0.14)))
    return half + [[(-x, y) for x, y in shape] for shape in half]


def _bar(x: float, y: float, half_width: float, half_height: float) -> Points:
    return [(x + dx * half_width, y + dy * half_height) for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def _radial(radii: Sequence[float], x: float = 0, y: float = 0) -> Points:
    angles = (2 * math.pi * index / len(radii) for index in range(len(radii)))
    return [(x + radius * math.sin(a), y + radius * math.cos(a)) for a, radius in zip(angles, radii, strict=True)]


def _clutter(name: str, rng: random.Random) -> list[Points]:
    def spot(reach: float = 0.8) -> tuple[float, float]:
        return rng.uniform(-reach, reach), rng.uniform(-reach, reach)

    size = rng.uniform(0.5, 0.9)
    match name:
        case "blobs":
            return [_radial([rng.uniform(0.1, 0.4)] * 20, *spot(0.6)) for _ in range(rng.randint(1, 5))]
        case "strokes":
            ends = [(spot(), spot()) for _ in range(rng.randint(2, 6))]
            return [[a, b, (b[0] + 0.12, b[1] + 0.12), (a[0] + 0.12, a[1] + 0.12)] for a, b in ends]
        case "polygons":
            return [_radial([rng.uniform(0.15, 0.9) for _ in range(rng.randint(3, 12))])]
        case "rings":
            outer, inner = _radial([size] * 24), _radial([size * rng.uniform(0.5, 0.8)] * 24)
            return [[*outer, outer[0], inner[0], *inner[::-1]]]
        case "stars":
            return [_radial([size, size * rng.uniform(0.3, 0.5)] * rng.randint(4, 7))]
        case _:
            return [_bar(0, -0.3, size * 0.6, 0.4), [(-size, 0.1), (size, 0.1), (0, rng.uniform(0.5, 0.9))]]


def _paint(shapes: list[Points], rng: random.Random) -> Image.Image:
    side = _SIZE * _OVERSAMPLING
    sky = Image.frombytes("RGB", (3, 3), bytes(rng.randint(150, 255) for _ in range(27)))
    image = sky.resize((side, side), Image.Resampling.BILINEAR)
    colour = tuple(rng.randint(0, 100) for _ in range(3))
    angle, scale = rng.uniform(-0.25, 0.25), side / 2 * rng.uniform(0.8, 0.98)
    centre_x, centre_y = (side * rng.uniform(0.46, 0.54) for _ in range(2))
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    for shape in shapes:
        ImageDraw.Draw(image).polygon(
            [(centre_x + x * cos - y * sin, centre_y - x * sin - y * cos) for x, y in shape], colour
        )
    return image.reduce(_OVERSAMPLING)
