"""What a model predicts for some rows of a split."""

import pandas as pd
from torch import Tensor

from finegrain.compute.large_tensors import chunks, joined
from finegrain.config.lineage import Lineage
from finegrain.models.outputs import Outputs
from finegrain.models.task import labels_of, task_of
from finegrain.runs.comparisons import labelled_rows
from finegrain.splits.manifest import Split


def predictions(split: Split, rows: pd.DataFrame, outputs: Outputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label columns of a scores table, and the details of each decision. `rows` keep the manifest's index."""
    task, labels, predicted = task_of(split.is_multi_label), labels_of(split)[rows.index.tolist()], list[Lineage]()

    def decisions(part: slice) -> dict[str, Tensor]:
        logits = outputs.rows(part).logits.double()
        predicted.extend(task.predicted(logits, split.classes))
        return task.decisions(logits, labels[part])

    found = joined(map(decisions, chunks(len(rows), len(split.classes))), labels.numel())
    table, details = (
        labelled_rows(rows, predicted),
        pd.DataFrame({name: column.numpy() for name, column in found.items()}),
    )
    if "members" in outputs and not split.is_multi_label:
        votes = outputs["members"].argmax(dim=2).sort(dim=1).values
        details["distinct"] = 1 + votes.diff(dim=1).count_nonzero(dim=1).numpy()
    keys = table.loc[table.index.repeat(len(details) // len(table)), ["id", "set"]].reset_index(drop=True)
    return table, pd.concat([keys, details], axis=1)
