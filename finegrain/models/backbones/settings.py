"""The keys of the recipe's `model` block that concern the backbone."""

import re
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor

from finegrain._util.config import Settings, as_list
from finegrain.data.decode import Framing, Size

_Side = Annotated[int, Field(ge=8, le=4096)]
ImageSize = Annotated[
    tuple[_Side, _Side], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value))
]
BUILT_IN_BACKBONES = ("resnet_mini", "vit_4m", "van_tiny")
"""These have no pretrained weights."""
TUNED = "tuned:"
"""Before a name, it marks a detector's own tuned copy of that backbone."""


Readout = Literal["class", "patches", "spread", "blocks", "early_class", "early_patches"]
Views = Literal["one", "mirror", "flips", "turns"]
VIEW_COUNTS: dict[Views, int] = {"one": 1, "mirror": 2, "flips": 4, "turns": 8}


def _one_or_several(names: Any) -> Any:
    if isinstance(names, list) and (not names or len(set(map(str, names))) < len(names)):
        raise ValueError("list one backbone or more, each once.")
    return names[0] if isinstance(names, list) and len(names) == 1 else names


def _short_name(name: str) -> str:
    short = name.removeprefix(TUNED).rpartition("/")[2]
    return f"tuned {short}" if name.startswith(TUNED) else short


class BackboneSettings(Settings):
    backbone: Annotated[str | list[str], BeforeValidator(_one_or_several)] = "resnet18"
    """A list stands for frozen backbones side by side."""
    pretrained: bool = True
    image_size: ImageSize = (224, 224)
    resize: ImageSize | None = None
    """The size that images are stored at, when the input is a crop of it."""
    shape: Literal["squeeze", "pad"] = "squeeze"
    """How a picture of another shape is fitted into the input."""
    trim: bool = False
    """Whether a plain border around the subject is cut away first."""
    depth: PositiveInt | None = None
    """The last block of a transformer that is kept."""
    views: Views = "one"
    """A frozen backbone's features are the mean over 2 mirror images, 4 flips, or 8 turns and flips."""
    freeze: str | None = None
    readout: Annotated[list[Readout], BeforeValidator(as_list), Field(min_length=1)] = ["class"]
    inference: Literal["fp32", "auto", "bf16", "int8"] = "fp32"
    """The arithmetic that a frozen backbone runs in."""
    draft: bool = True
    """Whether a large JPEG is decoded at a fraction of its size, which is faster and changes its pixels a little."""

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(names := as_list(data.get("backbone")), list):
            return data
        is_built_in = all(name in BUILT_IN_BACKBONES for name in names)
        return ({"pretrained": False} if is_built_in else {}) | ({"freeze": "all"} if len(names) > 1 else {}) | data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if untrained := [name for name in self.names if self.pretrained and name in BUILT_IN_BACKBONES]:
            raise ValueError(f"{untrained[0]} has no pretrained weights. Set model.pretrained to false.")
        if len(set(self.readout)) < len(self.readout):
            raise ValueError("list each `readout` once.")
        if self.freeze != "all" and (len(self.names) > 1 or self.readout != ["class"]):
            raise ValueError("several backbones or read-outs need `freeze: all`. To train one, name it alone.")
        if self.freeze != "all" and self.inference not in ("fp32", "auto"):
            raise ValueError(
                f"`inference: {self.inference}` is for a frozen backbone. Set `freeze: all`, or remove it."
            )
        if self.freeze != "all" and self.views != "one":
            raise ValueError("`views` are for a frozen backbone. Set `freeze: all`, or remove it.")
        if self.views == "turns" and self.image_size[0] != self.image_size[1]:
            raise ValueError("`views: turns` needs a square `image_size`. Use flips.")
        if any(stored < side for stored, side in zip(self.stored_size, self.image_size, strict=True)):
            raise ValueError("the input is cropped from the resized image, so make `resize` at least `image_size`.")
        return self

    @property
    def stored_size(self) -> Size:
        return self.resize or self.image_size

    @property
    def framing(self) -> Framing:
        return Framing(self.shape == "pad", self.trim)

    @property
    def input_name(self) -> str:
        """Names all that decides a picture's pixels, for a folder of the cache."""
        sizes = "-".join(f"{height}x{width}" for height, width in (self.stored_size, self.image_size))
        return f"{sizes}{'' if self.draft else '-exact'}{self.framing.name}"

    @property
    def names(self) -> list[str]:
        return as_list(self.backbone)

    @property
    def given_width(self) -> int:
        """The length of the user's own embeddings, or 0 if the model reads pictures."""
        return int(match[1]) if (match := re.fullmatch(r"embeddings:(\d+)", self.names[0])) else 0

    def in_words(self) -> str:
        names = " beside ".join(map(_short_name, self.names))
        parts = [f"{names} to block {self.depth}" if self.depth else names, " + ".join(self.readout)]
        parts.append(f"{self.image_size[0]}x{self.image_size[1]} pixels")
        parts += ["trimmed"] if self.trim else []
        parts.append("padded" if self.shape == "pad" else "squeezed")
        return ", ".join(parts if self.views == "one" else [*parts, f"{VIEW_COUNTS[self.views]} views"])

    def blank(self, count: int) -> Tensor:
        """Inputs of the right shape, from a generator of their own."""
        shape = (self.given_width,) if self.given_width else (3, *self.image_size)
        return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))
