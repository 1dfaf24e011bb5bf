"""finegrain's own corruptions of test images. They are not those of CIFAR-C or ImageNet-C."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from finegrain._util.cache import cached_rows
from finegrain._util.config import Settings, as_list
from finegrain._util.hashing import digest
from finegrain._util.paths import cache_folder
from finegrain._util.rows import Rows
from finegrain.data.augment import Augmenter
from finegrain.data.decode import SQUEEZED, Framing, Size
from finegrain.data.imageset import ImageSet
from finegrain.data.store import centre_crop, stored_images

Corruption = Literal["noise", "blur", "weather", "compression"]


class Shift(Settings):
    """The recipe's `shift` block. `shift: true` takes every default."""

    corruptions: Annotated[list[Corruption], BeforeValidator(as_list), Field(min_length=1)] = [
        "noise",
        "blur",
        "weather",
        "compression",
    ]
    severities: Annotated[list[Annotated[int, Field(ge=1, le=5)]], BeforeValidator(as_list), Field(min_length=1)] = [
        1,
        2,
        3,
        4,
        5,
    ]
    images: PositiveInt | None = None
    """At most this many of the known test images."""

    @model_validator(mode="before")
    @classmethod
    def _switched_on(cls, data: Any) -> Any:
        return {} if str(data).lower() == "true" else data


def corruption_step(kind: str, severity: int, size: Size) -> dict[str, Any]:
    """Lengths are shares of the image's shorter side, so that a severity looks alike at any size."""

    def level(*values: float) -> Any:
        return [values[severity - 1]] * 2

    if kind == "noise":
        return {"name": "GaussNoise", "std_range": level(0.02, 0.04, 0.07, 0.11, 0.16)}
    if kind == "blur":
        sigmas = [min(size) * share for share in level(0.005, 0.008, 0.012, 0.018, 0.026)]
        return {"name": "GaussianBlur", "blur_limit": [2 * int(np.ceil(3 * sigmas[0])) + 1] * 2, "sigma_limit": sigmas}
    if kind == "compression":
        return {"name": "ImageCompression", "quality_range": level(60, 35, 20, 12, 6)}
    length = max(1, round(min(size) * level(0.03, 0.05, 0.08, 0.11, 0.15)[0]))
    rain = {"rain_type": ("drizzle", "drizzle", "heavy", "heavy", "torrential")[severity - 1], "drop_length": length}
    return {"name": "RandomRain", "blur_value": 1, "brightness_coefficient": 1 - 0.08 * severity} | rain


def corrupted_images(
    images: ImageSet,
    stored: Size,
    size: Size,
    kind: str,
    severity: int,
    draft: bool = True,
    framing: Framing = SQUEEZED,
) -> Rows:
    """The model's inputs, corrupted. An image's copy is the same in every run."""
    keys, step = images.table.hash.tolist(), corruption_step(kind, severity, size)
    clean, corrupt = stored_images(images, stored, draft, framing), Augmenter([step | {"p": 1}], size)

    def compute(positions: list[int]) -> Iterator[NDArray[np.uint8]]:
        return (
            corrupt(centre_crop(clean[position], size).copy(), (int(keys[position], 16),)) for position in positions
        )

    folder = cache_folder("corrupted") / digest(step, stored, size, draft, framing)
    return cached_rows(folder, keys, (*size, 3), np.uint8, compute, f"Adding {kind}")
