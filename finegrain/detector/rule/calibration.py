"""All that sets a rule's rate of acceptance. It can be replaced while the scores stay as they are."""

from dataclasses import dataclass

from torch import Tensor

from finegrain.compute.tensor_files import prefixed, under
from finegrain.detector.rule.groups import GroupCalibration
from finegrain.detector.rule.thresholds import Threshold
from finegrain.scores.base import State


@dataclass(frozen=True)
class Calibration:
    novel: Threshold
    foreign: Threshold
    groups: GroupCalibration | None = None
    """Absent for a score that runs the model, and in the oldest detectors."""
    class_offsets: Tensor | None = None
    """How much higher the novel threshold is for a picture whose nearest class is this one."""

    def comparable(self, novel: Tensor, nearest: Tensor) -> Tensor:
        """Novel scores on the scale of the threshold."""
        return novel if self.class_offsets is None else novel - self.class_offsets[nearest]

    def tensors(self) -> State:
        tensors = prefixed("novel", self.novel.tensors()) | prefixed("foreign", self.foreign.tensors())
        if self.class_offsets is not None:
            tensors["class_offsets"] = self.class_offsets
        return tensors | (self.groups.tensors() if self.groups else {})

    @staticmethod
    def load(novel_limit: float, foreign_limit: float, tensors: State) -> "Calibration":
        return Calibration(
            Threshold.load(novel_limit, under("novel", tensors)),
            Threshold.load(foreign_limit, under("foreign", tensors)),
            GroupCalibration.load(tensors),
            tensors.get("class_offsets"),
        )
