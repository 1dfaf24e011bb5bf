"""Augmentation. This is the only module that knows albumentations."""

import inspect
import os
import random
import warnings
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, ValidationError

from finegrain._util.config import typed
from finegrain._util.errors import suggest
from finegrain.data.decode import Size

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or its import asks the network for updates.

import albumentations
import cv2

cv2.setNumThreads(0)  # Its threads only get in the way of torch's on small images.

_TRANSFORMS = {
    name: cls
    for name, cls in vars(albumentations).items()
    if inspect.isclass(cls) and issubclass(cls, albumentations.BasicTransform)
}


def _transform(step: dict[str, Any]) -> Any:
    return _TRANSFORMS[step["name"]](**{key: value for key, value in step.items() if key != "name"})


def _checked(value: Any) -> dict[str, Any]:
    step: dict[str, Any] = typed({"name": value} if isinstance(value, str) else value)
    if not isinstance(step, dict) or not isinstance(name := step.get("name"), str):
        raise ValueError("write an albumentations transform, as in {name: HorizontalFlip, p: 0.5}.")
    if name not in _TRANSFORMS:
        raise ValueError(f"albumentations has no transform '{name}'. {suggest(name, _TRANSFORMS)}")
    arguments = inspect.signature(_TRANSFORMS[name]).parameters
    for key in step:
        if key != "name" and key not in arguments:  # albumentations would only warn.
            raise ValueError(f"{name} has no argument '{key}'. {suggest(key, arguments)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            _transform(step)
    except (ValueError, TypeError) as error:
        cause = error.__cause__ or error
        reason = str(cause)
        if isinstance(cause, ValidationError):
            reason = f"{'.'.join(map(str, cause.errors()[0]['loc'][:1]))}: {cause.errors()[0]['msg']}"
        raise ValueError(f"{name} refuses its arguments ({reason}). See albumentations' manual.") from error
    return step


Step = Annotated[dict[str, Any], BeforeValidator(_checked)]


def default_steps(stored: Size, size: Size) -> list[dict[str, Any]]:
    """Flips and shifts. A stored image that is larger than the model's input is shifted by the crop alone."""
    return [{"name": "HorizontalFlip"}, *([_margin(size)] if stored == size else [])]


def _margin(size: Size) -> dict[str, Any]:
    return {"name": "Pad", "padding": [size[1] // 12, size[0] // 12], "border_mode": cv2.BORDER_REFLECT_101}


class Augmenter:
    """Runs the steps, then crops at random to `size`. The result depends on the image and the seed alone."""

    def __init__(self, steps: list[dict[str, Any]], size: Size) -> None:
        self.transforms, self.size, self.margins = [_transform(step) for step in steps], size, (0, 0)
        # Mirroring a margin is slow, and the crop keeps little of it. So the default's is made after the crop.
        if steps[-1:] == [_margin(size)]:
            self.transforms, self.margins = self.transforms[:-1], tuple(steps[-1]["padding"][::-1])

    def __call__(self, image: NDArray[np.uint8], seed: tuple[int, ...]) -> NDArray[np.uint8]:
        rng = np.random.default_rng(seed)
        python_rng = random.Random(int(rng.integers(2**63)))
        for transform in self.transforms:
            transform.set_random_state(rng, python_rng)
            image = transform(image=image)["image"]
        kept, mirrored = [], []
        for have, want, margin in zip(image.shape, self.size, self.margins, strict=False):
            start = int(rng.integers(have + 2 * margin - want + 1)) - margin
            kept.append(slice(max(0, start), start + want))
            mirrored += [max(0, -start), max(0, start + want - have)]
        image = image[kept[0], kept[1]]
        top, bottom, left, right = mirrored
        return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REFLECT_101) if any(mirrored) else image

    def fault(self, stored: Size) -> str | None:
        """Why these steps cannot feed the model, found by trying them."""
        image = np.random.default_rng(0).integers(256, size=(*stored, 3), dtype=np.uint8)
        for seed in range(16):
            try:
                result = self(image, (seed,))
            except Exception as error:  # albumentations and OpenCV raise many kinds.
                return f"these steps fail on a {stored[0]}x{stored[1]} image, or leave less than {self.size} ({error})"
            if result.shape != (*self.size, 3) or result.dtype != np.uint8:
                return "these steps must leave 8-bit RGB, as the model normalises its own input"
        return None
