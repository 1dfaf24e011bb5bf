"""The keys of the recipe's `model` block that concern the backbone."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from finegrain.config.settings import Settings
from finegrain.files.pictures import Size

_Side = Annotated[int, Field(ge=8, le=4096)]
ImageSize = Annotated[
    tuple[_Side, _Side], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value))
]
OWN_BACKBONES = ("resnet_mini", "vit_4m", "van_tiny")
"""These have no pretrained weights."""


class BackboneSettings(Settings):
    backbone: str = "resnet18"
    pretrained: bool = True
    image_size: ImageSize = (224, 224)
    resize: ImageSize | None = None
    """The size that images are stored at, when the input is a crop of it."""
    freeze: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _own_backbones_start_from_scratch(cls, data: Any) -> Any:
        is_own = isinstance(data, dict) and data.get("backbone") in OWN_BACKBONES
        return {"pretrained": False, **data} if is_own else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.pretrained and self.backbone in OWN_BACKBONES:
            raise ValueError(f"{self.backbone} has no pretrained weights. Set model.pretrained to false.")
        if any(stored < side for stored, side in zip(self.stored_size, self.image_size, strict=True)):
            raise ValueError("the input is cropped from the resized image, so make `resize` at least `image_size`.")
        return self

    @property
    def stored_size(self) -> Size:
        return self.resize or self.image_size
