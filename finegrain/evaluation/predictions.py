"""What a model predicts for each evaluated image."""

import pandas as pd
import torch
from torch.nn.functional import one_hot

from finegrain.evaluation.saved import SavedOutputs
from finegrain.measures.table import labelled_rows
from finegrain.splits.manifest import Split


def predictions(split: Split, saved: SavedOutputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label columns of the scores table, and each image's details. `nll` and `brier` are for known images."""
    evaluated = torch.tensor((split.manifest.set != "train").to_numpy())
    outputs, labels = saved.outputs.rows(evaluated), torch.tensor(split.labels())[evaluated]
    table = labelled_rows(split, [split.classes[index] for index in outputs.logits.argmax(dim=1).tolist()])
    log_p = outputs.logits.double().log_softmax(dim=1)
    truth = one_hot(labels.clamp_min(0), len(split.classes))
    details = {
        "confidence": log_p.amax(dim=1).exp(),
        "correct": outputs.logits.argmax(dim=1) == labels,
        "nll": (-log_p * truth).sum(dim=1).masked_fill(labels < 0, torch.nan),
        "brier": (log_p.exp() - truth).square().sum(dim=1).masked_fill(labels < 0, torch.nan),
    }
    if "members" in outputs:
        details["distinct"] = 1 + outputs["members"].argmax(dim=2).sort(dim=1).values.diff(dim=1).count_nonzero(dim=1)
    return table, table[["id", "set"]].assign(**{name: column.numpy() for name, column in details.items()})
