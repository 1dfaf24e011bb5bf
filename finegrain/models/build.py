"""What a method builds its network from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from finegrain.data.lineage import Lineage
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.heads.linear import Classifier
from finegrain.models.settings import ModelSettings


@dataclass(frozen=True)
class Blueprint:
    settings: ModelSettings
    classes: Sequence[Lineage]
    stored: dict[str, Any] | None = None
    """The architecture of a saved network that is being loaded."""
    init: Classifier | None = None
    is_multi_label: bool = False

    def backbone(self) -> Backbone:
        if self.init is None:
            # A saved network goes on in the arithmetic that its head and thresholds were fitted in.
            used = {"inference": self.stored["inference"]} if self.stored and "inference" in self.stored else {}
            return build_backbone(self.settings.model_copy(update=used), self.stored and self.stored["backbone"])
        backbone = build_backbone(self.settings, self.init.backbone.architecture())
        backbone.load_state_dict(self.init.backbone.state_dict())
        return backbone

    def classifier(self) -> Classifier:
        """With the recipe's head. An init gives its head too, if that is of the same kind."""
        classifier = self.settings.head.build(self.backbone(), len(self.classes))
        kinds = [getattr(model.head, "settings", None) for model in (classifier, self.init or classifier)]
        if self.init is not None and kinds[0] == kinds[1]:
            classifier.head.load_state_dict(self.init.head.state_dict())
            classifier.head.standardise.is_fixed = True
        return classifier
