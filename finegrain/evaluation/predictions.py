"""What a model predicts for some rows of a split."""

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from finegrain.measures.table import labelled_rows
from finegrain.models.network import Outputs
from finegrain.splits.manifest import Split


def predictions(split: Split, rows: pd.DataFrame, outputs: Outputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label columns of a scores table, and the details of each decision. `rows` keep the manifest's index.

    A softmax decides once per image. A multi-label model decides once per attribute, and predicts no class.
    """
    logits, targets = outputs.logits.double(), torch.tensor(split.targets()[rows.index]).double()
    if split.is_multi_label:
        table, details = labelled_rows(rows, [()] * len(rows)), _per_attribute(logits, targets)
        keys = table.loc[table.index.repeat(logits.shape[1]), ["id", "set"]].reset_index(drop=True)
    else:
        table = labelled_rows(rows, [split.classes[index] for index in logits.argmax(dim=1).tolist()])
        keys, details = table[["id", "set"]], _per_image(logits, targets)
        if "members" in outputs:
            details["distinct"] = 1 + outputs["members"].argmax(dim=2).sort(dim=1).values.diff(dim=1).count_nonzero(
                dim=1
            )
    return table, keys.assign(**{name: column.numpy() for name, column in details.items()})


def _per_image(logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    log_p, is_unknown = logits.log_softmax(dim=1), targets.sum(dim=1) == 0
    return {
        "confidence": log_p.amax(dim=1).exp(),
        "correct": targets.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0] == 1,
        "nll": (-log_p * targets).sum(dim=1).masked_fill(is_unknown, torch.nan),
        "brier": (log_p.exp() - targets).square().sum(dim=1).masked_fill(is_unknown, torch.nan),
    }


def _per_attribute(logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    logits, targets = logits.flatten(), targets.flatten()
    return {
        "confidence": logits.abs().sigmoid(),
        "correct": (logits > 0) == targets.bool(),
        "nll": binary_cross_entropy_with_logits(logits, targets, reduction="none"),
        "brier": (logits.sigmoid() - targets).square(),
    }
