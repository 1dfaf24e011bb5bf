"""The rule that turns a model's outputs into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.runs.verdicts import VERDICTS
from finegrain.scores.fitted import Fitted
from finegrain.scores.hierarchical import mass_off_path, node_numbers


@dataclass(frozen=True)
class Test:
    fitted: Fitted
    threshold: Tensor
    """A score above it is rejected."""
    calibration: Tensor
    """The scores of the known calibration images, in rising order."""

    def p_values(self, values: Tensor) -> Tensor:
        """The conformal chance that a known image scores at least this high."""
        as_high = len(self.calibration) - torch.searchsorted(self.calibration, values.contiguous())
        return (1 + as_high.double()) / (1 + len(self.calibration))


@dataclass(frozen=True)
class Rule:
    classes: Sequence[Lineage]
    novel: Test
    foreign: Test
    doubts: Tensor
    """For each level above the leaves, the probability off the path below which an ancestor is named."""

    def decide(self, logits: Tensor, novel: Tensor, foreign: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Positions in `VERDICTS`, and how many names of the predicted lineage the answer keeps."""
        # Written so that a score that is not a number is rejected.
        verdict = torch.where(foreign <= self.foreign.threshold, (~(novel <= self.novel.threshold)).long(), 2)
        is_sure = mass_off_path(logits.double(), nodes)[:, :-1] < self.doubts
        kept = torch.zeros_like(verdict)
        for level in range(len(self.doubts)):
            kept = kept + (is_sure[:, level] & (kept == level)).long()
        return verdict, torch.where(verdict == 0, nodes.shape[1], kept * (verdict == 1))

    def table(self, logits: Tensor, novel: Tensor, foreign: Tensor) -> pd.DataFrame:
        verdicts, depths = self.decide(logits, novel, foreign, node_numbers(self.classes))
        answers = [self.classes[best][:depth] for best, depth in zip(logits.argmax(dim=1), depths, strict=True)]
        columns = {
            "verdict": np.array(VERDICTS)[verdicts.numpy()],
            "label": ["".join(answer[-1:]) for answer in answers],
            "lineage": answers,
        }
        for role, test, values in (("novel", self.novel, novel), ("foreign", self.foreign, foreign)):
            name = test.fitted.score.name
            name = f"{name}_{role}" if name in columns else name
            columns |= {name: values.numpy(), f"{name}_p": test.p_values(values).numpy()}
        return pd.DataFrame(columns)
