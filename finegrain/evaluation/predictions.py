"""What a model predicts for some rows of a split."""

import pandas as pd

from finegrain.compute.large_tensors import chunks
from finegrain.models.outputs import Outputs
from finegrain.models.task import labels_of, task_of
from finegrain.runs.comparisons import labelled_rows
from finegrain.splits.manifest import Split


def predictions(split: Split, rows: pd.DataFrame, outputs: Outputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label columns of a scores table, and the details of each decision. `rows` keep the manifest's index."""
    task, labels, parts, predicted = task_of(split.is_multi_label), labels_of(split)[rows.index.tolist()], [], []
    for part in chunks(len(rows), len(split.classes)):
        logits = outputs.rows(part).logits.double()
        predicted += task.predicted(logits, split.classes)
        parts.append(pd.DataFrame({name: own.numpy() for name, own in task.decisions(logits, labels[part]).items()}))
    table, details = labelled_rows(rows, predicted), pd.concat(parts, ignore_index=True)
    if "members" in outputs and not split.is_multi_label:
        votes = outputs["members"].argmax(dim=2).sort(dim=1).values
        details["distinct"] = 1 + votes.diff(dim=1).count_nonzero(dim=1).numpy()
    keys = table.loc[table.index.repeat(len(details) // len(table)), ["id", "set"]].reset_index(drop=True)
    return table, pd.concat([keys, details], axis=1)
