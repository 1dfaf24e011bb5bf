"""The usual augmentations as one resampling of a whole batch, for a device that would otherwise wait for the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from finegrain._util.devices import memory_format, sent_to
from finegrain.data.decode import Size

_REPLICATE, _REFLECT = 1, 4
"""OpenCV's border modes."""
_ARGUMENTS = {
    "HorizontalFlip": {"p"},
    "Pad": {"padding", "border_mode"},
    "Affine": {"rotate", "scale", "translate_percent", "keep_ratio", "border_mode", "p"},
    "RandomGamma": {"p"},
    "RGBShift": {"r_shift_limit", "g_shift_limit", "b_shift_limit", "p"},
}
_BORDERS = {"Pad": _REFLECT, "Affine": _REPLICATE}
_GAMMA = (0.8, 1.2)
Step = Mapping[str, Any]


@dataclass(frozen=True)
class DeviceAugmenter:
    """Does what `Augmenter` does with the same steps, though with other random numbers."""

    steps: Sequence[Step]
    size: Size

    @staticmethod
    def of(steps: Sequence[Step], size: Size) -> "DeviceAugmenter | None":
        """None if some step is beyond it, and must be left to albumentations."""
        names = [step["name"] for step in steps]
        is_one_border = sum(map(names.count, _BORDERS)) <= 1
        return DeviceAugmenter(steps, size) if is_one_border and all(map(_is_plain, steps)) else None

    def __call__(self, images: Tensor, seed: Sequence[int]) -> Tensor:
        """From N x 3 x H x W between 0 and 1. The result depends on the images and the seed alone."""
        if not len(images):
            return images[:, :, : self.size[0], : self.size[1]]
        rng, (count, _, height, width) = np.random.default_rng(seed), images.shape
        moves, gammas, tints = np.tile(np.eye(3), (count, 1, 1)), np.ones(count), np.zeros((count, 3))
        room, border = np.array([width - self.size[1], height - self.size[0]]), "border"
        for step in self.steps:
            is_used = rng.random(count) < step.get("p", 0.5)
            if step["name"] == "HorizontalFlip":
                moves[is_used, 0] *= -1
            elif step["name"] == "Affine":
                moves[is_used] = (_affine(step, count, (width, height), rng) @ moves)[is_used]
            elif step["name"] == "Pad":
                room, border = room + 2 * np.array(step["padding"]), "reflection"
            elif step["name"] == "RandomGamma":
                gammas[is_used] *= _between(_GAMMA, count, rng)[is_used]
            else:
                limits = [step.get(f"{band}_shift_limit", (-20, 20)) for band in "rgb"]
                tints[is_used] += np.stack([_between(own, count, rng) for own in limits], axis=1)[is_used] / 255
        moves[:, :2, 2] -= rng.integers(room + 1, size=(count, 2)) - room / 2

        def on_device(values: NDArray[Any]) -> Tensor:
            return sent_to(images.device, torch.tensor(values, dtype=torch.float32))

        # From a pixel of the result, counted from its centre, to where grid_sample finds it.
        back = on_device(np.linalg.inv(moves)[:, :2] / (np.array([[width], [height]]) - 1).clip(1) * 2)
        rows, columns = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in self.size)
        grid = back[:, None, None, :, 0] * columns[:, None] + back[:, None, None, :, 1] * rows[:, None, None]
        moved = grid_sample(images, grid + back[:, None, None, :, 2], padding_mode=border, align_corners=True)
        lit = moved ** on_device(gammas)[:, None, None, None] + on_device(tints)[:, :, None, None]
        return lit.clamp(0, 1).contiguous(memory_format=memory_format(images.device))


def _is_plain(step: Step) -> bool:
    name, given = step["name"], {key: value for key, value in step.items() if key != "name"}
    ranges = (value for key, value in given.items() if key not in ("p", "keep_ratio", "border_mode"))
    are_pairs = all(isinstance(value, list | tuple) and len(value) == 2 for value in ranges)
    is_known = name in _ARGUMENTS and given.keys() <= _ARGUMENTS[name]
    return is_known and are_pairs and given.get("border_mode") == _BORDERS.get(name)


def _affine(step: Step, count: int, sides: Size, rng: Generator) -> NDArray[np.float64]:
    scales = _between(step.get("scale", (1, 1)), (count, 1 if step.get("keep_ratio") else 2), rng)
    angles = np.radians(_between(step.get("rotate", (0, 0)), count, rng))
    turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    moves = np.tile(np.eye(3), (count, 1, 1))
    moves[:, :2, :2] = turns * scales[:, None]
    moves[:, :2, 2] = _between(step.get("translate_percent", (0, 0)), (count, 2), rng) * sides
    return moves


def _between(limits: Sequence[float], shape: int | tuple[int, int], rng: Generator) -> NDArray[np.float64]:
    return rng.uniform(limits[0], limits[1], shape)
