"""What a method builds its network from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from finegrain.models.backbones import Backbone, build_backbone
from finegrain.models.gaussian_process import SngpClassifier
from finegrain.models.head_settings import Duq, Sngp
from finegrain.models.kernels import DuqClassifier
from finegrain.models.network import Classifier
from finegrain.models.settings import ModelSettings
from finegrain.sources.base import Lineage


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
            return build_backbone(self.settings, self.stored and self.stored["backbone"])
        backbone = build_backbone(self.settings, self.init.backbone.architecture())
        backbone.load_state_dict(self.init.backbone.state_dict())
        return backbone

    def classifier(self) -> Classifier:
        """With the recipe's head. An init gives its head too, if that is of the same kind."""
        head, parts = self.settings.head, (self.backbone(), len(self.classes))
        classifier: Classifier
        if isinstance(head, Sngp):
            classifier = SngpClassifier(*parts, head)
        else:
            classifier = DuqClassifier(*parts, head) if isinstance(head, Duq) else Classifier(*parts)
        if self.init is not None and getattr(self.init.head, "settings", None) == getattr(
            classifier.head, "settings", None
        ):
            classifier.head.load_state_dict(self.init.head.state_dict())
            classifier.head.standardise.is_fixed = True
        return classifier
