"""The frozen backbones that the search chooses among, and what each costs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from finegrain._util.errors import InputError
from finegrain._util.paths import shipped
from finegrain._util.yaml import read_document
from finegrain.data.decode import subject_box
from finegrain.data.imageset import ImageSet
from finegrain.models.backbones.readouts import blocks_of, has_readouts
from finegrain.models.backbones.settings import VIEW_COUNTS, Views
from finegrain.models.cost import count_flops
from finegrain.models.features import frozen_backbone
from finegrain.models.settings import ModelSettings

UNIT_FLOPS = 12.25e9
"""A cost of 1 is DINOv2-small on one picture of 224 pixels: an eighth of a second on two cores."""
MAX_COST = 4.2
"""No choice is slower to use than `bases/best`."""
OUTPUT = ["class"]
LAST_BLOCK = ["class", "patches", "spread"]
TWO_CLASS_TOKENS = ["class", "early_class"]
TWO_BLOCKS = ["class", "patches", "early_class", "early_patches"]
_LIGHT, _LIGHT_DEPTH = ["class", "patches"], 2 / 3
_READOUTS = (OUTPUT, _LIGHT, LAST_BLOCK, TWO_CLASS_TOKENS, TWO_BLOCKS)
_SIZES = (112, 224)
_DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6)
_LOOKED_AT = 40


@dataclass(frozen=True)
class Candidates:
    """Each method gives the values of some keys. A key that the user has set keeps its value."""

    start: ModelSettings
    given: Mapping[str, Any]

    def changed(self, model: ModelSettings, **changes: Any) -> ModelSettings:
        return ModelSettings.model_validate(model.dump() | {k: v for k, v in changes.items() if k not in self.given})

    @cached_property
    def base(self) -> ModelSettings:
        """int8 would have to be compiled for every candidate."""
        return self.changed(self.start, inference="auto")

    @cached_property
    def _network(self) -> Any:
        return frozen_backbone(self.base).members[0].net

    @property
    def blocks(self) -> int:
        return len(blocks_of(self._network))

    @property
    def depths(self) -> list[int | None]:
        """None is the whole network."""
        if "depth" in self.given or len(self.base.names) > 1:
            return [self.base.depth]
        return [*sorted({round(share * self.blocks) for share in _DEPTHS} - {0, self.blocks}), None]

    @property
    def readouts(self) -> list[list[str]]:
        if "readout" in self.given or not has_readouts(self._network):
            return [list(self.base.readout)]
        return list(_READOUTS)

    @property
    def probed_readouts(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.readouts for name in names))

    def at_depths(self, model: ModelSettings, readout: list[str]) -> list[ModelSettings]:
        """The whole network comes last."""
        readout = readout if readout in self.readouts else self.readouts[0]
        return [self.changed(model, depth=depth, readout=readout) for depth in self.depths]

    @cached_property
    def sizes(self) -> list[Any]:
        is_fixed = self.given.keys() & {"image_size", "resize"} or not all(map(self._takes, _SIZES))
        return [self.base.image_size] if is_fixed else list(_SIZES)

    def _takes(self, size: int) -> bool:
        """Some backbones, such as open_clip's towers from timm, take only the size that they were trained at."""
        try:
            self.cost(self.changed(self.base, image_size=size))
        except InputError:
            return False
        return True

    @property
    def views(self) -> list[Views]:
        """The further ones, in rising order."""
        is_square = self.base.image_size[0] == self.base.image_size[1]
        return [] if "views" in self.given else [name for name in VIEW_COUNTS if name != "turns" or is_square][1:]

    def framings(self, images: ImageSet) -> list[dict[str, Any]]:
        """Padding is tried unless all are square, and trimming where many have a plain border."""
        some = images[:: max(1, len(images) // _LOOKED_AT)]
        looks = [(p.shape[1] / p.shape[0], subject_box(p)) for p in some.pixels(None)]
        found = [{"shape": "squeeze", "trim": False}]
        if np.abs(np.log([ratio for ratio, _ in looks])).mean() > 0.05:
            found.append({"shape": "pad", "trim": False})
        if np.mean([box is not None for _, box in looks]) > 0.5:
            found += [{"shape": "squeeze", "trim": True}, {"shape": "pad", "trim": True}]
        return found

    def larger(self, model: ModelSettings) -> list[ModelSettings]:
        """The pair of `bases/best`, and its larger backbone alone, framed like this model."""
        if self.given.keys() & {"backbone", "depth", "pretrained"}:
            return []
        best = read_document(shipped("recipes")["bases/best"]).data["model"]
        plain = {"image_size": best["image_size"], "depth": None, "views": "one", "readout": ["class"]}
        return [self.changed(model, backbone=names, **plain) for names in (best["backbone"], best["backbone"][0])]

    def to_tune(self, winner: ModelSettings) -> ModelSettings:
        """The cheapest backbone that the search began with, read like the winner, in one view."""
        alone = (winner.model_copy(update={"backbone": name, "views": "one"}) for name in self.base.names)
        return min(alone, key=self.cost)

    def lightened(self, model: ModelSettings) -> ModelSettings:
        """At the smallest size, and with no more than the first two thirds of its blocks."""
        model = self.changed(model, image_size=self.sizes[0])
        depth = round(_LIGHT_DEPTH * self.blocks)
        if depth not in self.depths or (model.depth or self.blocks) <= depth:
            return model
        return self.changed(model, depth=depth, readout=_LIGHT if _LIGHT in self.readouts else model.readout)

    def cost(self, model: ModelSettings) -> float:
        total = 0.0
        for name in model.names:
            whole = model.model_copy(update={"backbone": name, "views": "one", "readout": ["class"], "depth": None})
            if (key := (name, whole.image_size)) not in self._costs:
                backbone = frozen_backbone(whole)
                flops = count_flops(backbone, whole, backbone.device)
                self._costs[key] = flops / UNIT_FLOPS, len(blocks_of(backbone.members[0].net))
            cost, blocks = self._costs[key]
            total += cost * model.depth / blocks if model.depth else cost
        return total * VIEW_COUNTS[model.views]

    @cached_property
    def _costs(self) -> dict[Any, tuple[float, int]]:
        return {}
