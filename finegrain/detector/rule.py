"""The rule that turns a model's outputs into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from finegrain._util.hashing import digest
from finegrain._util.tensors import prefixed, tensors_digest
from finegrain.data.lineage import VERDICTS, Lineage
from finegrain.detector.ancestors import Ancestors
from finegrain.detector.irrelevant import is_irrelevant
from finegrain.detector.thresholds import Calibration, Threshold, pooled
from finegrain.models.encoder import Probe
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted, ModelScore, State
from finegrain.scores.class_names import ClassNames
from finegrain.scores.pool.walk import Crowding

CROWDING = "crowding"
"""The output that holds what the pool adds to the novel score. That of a group is the mean of its pictures'."""
_KNOWN, _NOVEL, _FOREIGN = range(3)
_APPENDED = (
    "path",
    "answer",
    "nearest",
    "novelty",
    "p_value",
    "error",
    "suggestion",
    "cluster",
    "probability",
    "second",
)


@dataclass(frozen=True)
class Rule:
    classes: Sequence[Lineage]
    novel: Fitted
    foreign: Fitted
    calibration: Calibration
    ancestors: Ancestors
    irrelevant: State = field(default_factory=dict)
    names: Fitted | None = None
    """A `class_names` score, which suggests what an unknown class is called."""
    crowding: Crowding | None = None
    temperature: float = 1.0
    """What the logits are divided by to give calibrated probabilities."""

    @property
    def scores(self) -> dict[str, Fitted]:
        """By their roles."""
        return {"novel": self.novel, "foreign": self.foreign} | ({"names": self.names} if self.names else {})

    def probe(self) -> Probe | None:
        """Wrap a novel score that runs the model, for the encoder to compute on the way."""
        if not isinstance(score := self.novel.score, ModelScore):
            return None

        def run(network: Network, images: Tensor) -> Tensor:
            return self.novel(self.novel.inputs(network, images) or Outputs())

        return Probe(digest(score.dump(), tensors_digest(self.novel.state)), run)

    def tensors(self) -> State:
        tensors = self.calibration.tensors() | self.ancestors.tensors() | prefixed("irrelevant", self.irrelevant)
        tensors |= prefixed("pool", self.crowding.tensors() if self.crowding else {})
        tensors["temperature"] = torch.tensor(self.temperature, dtype=torch.float64)
        for role, fitted in self.scores.items():
            tensors |= prefixed(f"{role}.state", fitted.state)
        return tensors

    def with_crowding(self, outputs: Outputs) -> Outputs:
        """Add what the pool says of each picture, unless that has been done."""
        if self.crowding is None or CROWDING in outputs:
            return outputs
        return Outputs({**outputs, CROWDING: self.crowding(outputs.features)}, outputs.head)

    def decide(self, outputs: Outputs, is_novel: Tensor, foreign: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Positions in `VERDICTS`; and the answer, as a class and how many names of its lineage count."""
        is_foreign = self.calibration.foreign.rejects(foreign)
        if self.irrelevant:
            is_foreign = is_foreign | is_irrelevant(outputs.features, self.irrelevant)
        verdict = torch.where(is_foreign, _FOREIGN, is_novel.long())
        below, depth = self.ancestors.name(outputs)
        depth = torch.where(verdict == _NOVEL, depth, 0)
        index = torch.where(depth > 0, below, outputs.logits.argmax(dim=1))
        return verdict, index, torch.where(verdict == _KNOWN, len(self.classes[0]), depth)

    def columns(
        self, outputs: Outputs, novel: Tensor, foreign: Tensor, thresholds: Sequence[Threshold] = ()
    ) -> dict[str, Any]:
        """Those of a table of verdicts. `thresholds` gives each row a novel threshold of its own."""
        nearest, novelty = nearest_classes(outputs), novel + self.with_crowding(outputs).get(CROWDING, 0)
        comparable, threshold = self.calibration.comparable(novelty, nearest), self.calibration.novel
        is_novel, p_values = threshold.rejects(comparable), threshold.p_values(comparable)
        for row, threshold in enumerate(thresholds):
            is_novel[row], p_values[row] = threshold.rejects(comparable[row]), threshold.p_values(comparable[row])
        verdicts: list[str] = []
        answers, suggestions = [], []
        for part in outputs.parts():
            rows = slice(len(verdicts), len(verdicts) + part.count)
            part["logits"] = part.logits
            positions, indices, depths = (
                column.tolist() for column in self.decide(part, is_novel[rows], foreign[rows])
            )
            verdicts += [VERDICTS[position] for position in positions]
            answers += [self.classes[index][:depth] for index, depth in zip(indices, depths, strict=True)]
            if self.names and isinstance(self.names.score, ClassNames):
                suggestions += self.names.score.suggestions(part, self.names.state)
        labels = [answer[-1] if answer else "" for answer in answers]
        columns: dict[str, Any] = {"verdict": verdicts, "label": labels, "lineage": answers}
        scored = {"novel": (novel, p_values), "foreign": (foreign, self.calibration.foreign.p_values(foreign))}
        for role, (values, chances) in scored.items():
            name = self.scores[role].score.name
            name = f"{name}_{role}" if name in (*columns, *_APPENDED) else name
            columns |= {name: values.numpy(), f"{name}_p": chances.numpy()}
        columns["nearest"] = [self.classes[index][-1] for index in nearest.tolist()]
        columns |= {"novelty": novelty.numpy(), "p_value": p_values.numpy()}
        if self.names:
            pairs = zip(suggestions, verdicts, strict=True)
            columns["suggestion"] = [name if verdict == "novel" else "" for name, verdict in pairs]
        return columns

    def group_columns(self, outputs: Outputs, groups: Tensor, accept: float) -> dict[str, Any]:
        """One row per group. An ancestor is named only if half of the group's pictures would each name it too."""
        assert self.calibration.groups
        thresholds = self.calibration.groups.thresholds(outputs.features, groups, self.calibration.novel, accept)
        means = pooled(self.with_crowding(outputs), groups)
        columns = self.columns(means, self.novel(means), self.foreign(means), thresholds)
        below, depths = (column.tolist() for column in self.ancestors.name(outputs.double()))
        named = [columns["lineage"][group] for group in groups.tolist()]
        agrees = [
            self.classes[index][:depth][: len(name)] == name
            for index, depth, name in zip(below, depths, named, strict=True)
        ]
        for group in (2 * groups.bincount(torch.tensor(agrees).double()) < groups.bincount()).nonzero()[:, 0].tolist():
            if columns["verdict"][group] == "novel":
                columns["label"][group], columns["lineage"][group] = "", ()
        return columns


def nearest_classes(outputs: Outputs) -> Tensor:
    return torch.cat([part.logits.argmax(dim=1) for part in outputs.parts()])
