"""The table of verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.config.lineage import path_of
from finegrain.detector.embedder import NOVEL, EmbeddedBatch
from finegrain.detector.fitting.examples import Examples
from finegrain.detector.fitting.objects import find_same
from finegrain.detector.labels import as_groups
from finegrain.detector.rule.groups import pooled
from finegrain.detector.rule.rule import Rule
from finegrain.models.outputs import Outputs


def picture_verdicts(rule: Rule, batch: EmbeddedBatch) -> pd.DataFrame:
    outputs = batch.outputs
    novel = outputs[NOVEL] if NOVEL in outputs else rule.novel(outputs)
    return _table(batch.names, rule.columns(outputs, novel, rule.foreign(outputs)), batch.errors)


def group_verdicts(rule: Rule, batch: EmbeddedBatch, groups: Any, accept: float) -> tuple[pd.DataFrame, Tensor]:
    """One row per group, whose `path` is its first picture's; and their features. Broken pictures are left out."""
    numbers, names = as_groups(groups, len(batch.names))
    pictures = pd.DataFrame({"path": batch.names, "error": batch.errors, "sound": [not e for e in batch.errors]})
    firsts = pictures.groupby(numbers.numpy()).agg({"path": "first", "error": "max", "sound": "sum"})
    features = batch.outputs.features
    if not pictures.sound.any():
        table = picture_verdicts(rule, replace(batch, names=firsts.path.tolist(), errors=firsts.error.tolist()))
    else:
        sound_groups = numbers[pictures.sound.tolist()].unique(return_inverse=True)[1]
        features = pooled(Outputs(features=features), sound_groups).features
        columns = rule.group_columns(batch.outputs, sound_groups, accept)
        table = _table(firsts.path.tolist(), columns, firsts.error.where(firsts.sound == 0, "").tolist())
    return table.assign(group=names, pictures=firsts.sound.tolist()), features


def with_users_labels(
    table: pd.DataFrame, features: Tensor, examples: Examples | None, rows: NDArray[np.intp] | None = None
) -> pd.DataFrame:
    """Give the pictures that came through `add` the user's label, and say so in the column `labelled_by`.

    `rows` has the table's row for each of the `features`. A group whose pictures differ in their labels gets none.
    """
    table = table.assign(labelled_by=np.where(table.error == "", "detector", ""))
    if not examples or not examples.added:
        return table
    here, there = find_same(features, examples.added.features).numpy().T
    rows = np.flatnonzero(table.error == "") if rows is None else rows
    labels = pd.DataFrame({"row": rows[here], "lineage": examples.added.table.lineage.to_numpy()[there]})
    labels = labels.drop_duplicates().drop_duplicates("row", keep=False)
    if len(labels):
        verdicts = ["known" if lineage else "foreign" for lineage in labels.lineage]
        names = ["".join(lineage[-1:]) for lineage in labels.lineage]
        columns = {"verdict": verdicts, "label": names, "answer": list(map(_in_words, verdicts, names))}
        for name, values in (columns | {"lineage": list(map(path_of, labels.lineage)), "labelled_by": "user"}).items():
            table.loc[labels.row, name] = values
    return table


def confidences(table: pd.DataFrame, batch: EmbeddedBatch) -> NDArray[np.float64]:
    """For formats that want one: a known class's probability, and otherwise 1 less the p-value of the verdict."""
    is_sound, found = (table.error == "").to_numpy(), np.zeros(len(table))
    if is_sound.any():
        found[is_sound] = torch.cat([part.logits.softmax(dim=1).amax(dim=1) for part in batch.outputs.parts()]).numpy()
    least_p = table[[name for name in table if name.endswith("_p")]].min(axis=1).to_numpy(np.float64)
    return np.where(table.labelled_by == "user", 1.0, np.where(table.verdict == "known", found, 1 - least_p))


def _table(paths: Sequence[str], columns: dict[str, Any], errors: Sequence[str]) -> pd.DataFrame:
    answers = list(map(_in_words, columns["verdict"], columns["label"]))
    start = {"verdict": columns["verdict"], "label": columns["label"], "answer": answers}
    columns = start | columns | {"lineage": list(map(path_of, columns["lineage"]))}
    if any(errors):
        is_sound = np.array([not error for error in errors])
        for name, values in columns.items():
            columns[name] = np.full(len(errors), *((np.nan,) if isinstance(values, np.ndarray) else ("", object)))
            columns[name][is_sound] = values
    last = {"suggestion": columns.pop("suggestion")} if "suggestion" in columns else {}
    columns = {"path": paths} | columns | {"error": errors} | last
    if not len(errors):  # pandas would take the empty lists of texts for numbers.
        texts = [name for name, values in columns.items() if not isinstance(values, np.ndarray)]
        columns |= dict.fromkeys(texts, pd.Series(dtype=str))
    return pd.DataFrame(columns)


def _in_words(verdict: str, label: str) -> str:
    if verdict == "novel":
        return f"an unknown {label}" if label else "an unknown class"
    return label if verdict == "known" else "something else altogether"
