"""The rule that turns a model's outputs into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.detector.ancestors import Ancestors
from finegrain.detector.calibration import rejections_allowed
from finegrain.detector.groups import GroupCalibration, pooled
from finegrain.detector.irrelevant import is_irrelevant
from finegrain.models.outputs import Outputs
from finegrain.runs.verdicts import VERDICTS
from finegrain.scores.base import State
from finegrain.scores.class_names import ClassNames
from finegrain.scores.fitted import Fitted

_APPENDED = ("path", "answer", "nearest", "novelty", "p_value", "error", "suggestion", "cluster")


@dataclass(frozen=True)
class Test:
    fitted: Fitted
    threshold: Tensor
    """A score above it is rejected."""
    calibration: Tensor
    """The scores of the known calibration images, in rising order."""
    independent: Tensor | None = None
    """One of those scores from each group, if some images share one."""

    def rejects(self, values: Tensor) -> Tensor:
        return ~(values <= self.threshold)

    def p_values(self, values: Tensor) -> Tensor:
        """The conformal chance that a known image scores at least this high."""
        as_high = len(self.calibration) - torch.searchsorted(self.calibration, values.contiguous())
        return (1 + as_high.double()) / (1 + len(self.calibration))


@dataclass(frozen=True)
class Rule:
    classes: Sequence[Lineage]
    novel: Test
    foreign: Test
    ancestors: Ancestors
    groups: GroupCalibration | None = None
    """Format 1 has none, and nor has a score that runs the model."""
    irrelevant: State = field(default_factory=dict)
    names: Fitted | None = None
    """A `class_names` score, which suggests what an unknown class is called."""

    def decide(self, outputs: Outputs, is_novel: Tensor, foreign: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Positions in `VERDICTS`; and the answer, as a class and how many names of its lineage count."""
        is_foreign = ~(foreign <= self.foreign.threshold)  # So that a score that is not a number is rejected.
        if self.irrelevant:
            is_foreign = is_foreign | is_irrelevant(outputs.features, self.irrelevant)
        verdict = torch.where(is_foreign, 2, is_novel.long())
        below, depth = self.ancestors.name(outputs)
        depth = depth * (verdict == 1)
        index = torch.where(depth > 0, below, outputs.logits.argmax(dim=1))
        return verdict, index, torch.where(verdict == 0, len(self.classes[0]), depth)

    def columns(self, outputs: Outputs, novel: Tensor, foreign: Tensor, tests: Sequence[Test] = ()) -> dict[str, Any]:
        """Those of a table of verdicts. `tests` gives each row its own novel test."""
        is_novel, p_values = self.novel.rejects(novel), self.novel.p_values(novel)
        for row, test in enumerate(tests):
            is_novel[row], p_values[row] = test.rejects(novel[row]), test.p_values(novel[row])
        verdicts: list[str] = []
        answers, nearest, suggestions = [], [], []
        for part in outputs.parts():
            rows = slice(len(verdicts), len(verdicts) + part.count)
            part["logits"] = part.logits
            verdict, index, depth = (own.tolist() for own in self.decide(part, is_novel[rows], foreign[rows]))
            verdicts += [VERDICTS[own] for own in verdict]
            answers += [self.classes[own][:kept] for own, kept in zip(index, depth, strict=True)]
            nearest += [self.classes[own][-1] for own in part.logits.argmax(dim=1).tolist()]
            if self.names and isinstance(self.names.score, ClassNames):
                suggestions += self.names.score.suggestions(part, self.names.state)
        columns: dict[str, Any] = {"verdict": verdicts, "label": ["".join(a[-1:]) for a in answers], "lineage": answers}
        scored = (
            ("novel", self.novel, novel, p_values),
            ("foreign", self.foreign, foreign, self.foreign.p_values(foreign)),
        )
        for role, test, values, chances in scored:
            name = test.fitted.score.name
            name = f"{name}_{role}" if name in (*columns, *_APPENDED) else name
            columns |= {name: values.numpy(), f"{name}_p": chances.numpy()}
        columns |= {"nearest": nearest, "novelty": novel.numpy(), "p_value": p_values.numpy()}
        if self.names:
            columns["suggestion"] = [name * (own == "novel") for name, own in zip(suggestions, verdicts, strict=True)]
        return columns

    def group_columns(self, outputs: Outputs, groups: Tensor, accept: float) -> dict[str, Any]:
        """One row per group. An ancestor is named only if half of the group's pictures would each name it too."""
        assert self.groups
        tests = {0: self.novel} | {
            size: Test(self.novel.fitted, own[-max(1, rejections_allowed(len(own), accept))], own)
            for size, own in self.groups.scores.items()
        }
        means, own_tests = pooled(outputs, groups), [tests[key] for key in self.groups.tables(outputs.features, groups)]
        columns = self.columns(means, self.novel.fitted(means), self.foreign.fitted(means), own_tests)
        below, depths = (own.tolist() for own in self.ancestors.name(outputs.double()))
        named = [columns["lineage"][group] for group in groups.tolist()]
        agrees = [
            self.classes[b][:depth][: len(own)] == own for b, depth, own in zip(below, depths, named, strict=True)
        ]
        for group in (2 * groups.bincount(torch.tensor(agrees).double()) < groups.bincount()).nonzero()[:, 0].tolist():
            if columns["verdict"][group] == "novel":
                columns["label"][group], columns["lineage"][group] = "", ()
        return columns
