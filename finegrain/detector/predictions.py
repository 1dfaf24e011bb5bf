"""A detector's verdicts on a set of pictures, and their table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.data.arguments import one_each
from finegrain.data.groups import numbered_groups
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import path_of
from finegrain.detector.objects import find_same
from finegrain.detector.rule import Rule
from finegrain.detector.thresholds import pooled
from finegrain.models.encoder import PROBED
from finegrain.models.outputs import Outputs


@dataclass(frozen=True)
class Predictions:
    """One verdict for each row of `images`. A picture that is broken or passed over has empty texts, and NaNs."""

    images: ImageSet
    outputs: Outputs
    """Of the usable rows alone."""
    table: pd.DataFrame
    is_users: NDArray[np.bool_]
    """Whether the user gave the label, through `add`."""
    rule: Rule

    @property
    def verdict(self) -> pd.Series:
        return self.table.verdict

    @property
    def label(self) -> pd.Series:
        return self.table.label

    @property
    def novelty(self) -> pd.Series:
        return self.table.novelty

    @property
    def p_value(self) -> pd.Series:
        return self.table.p_value

    def probabilities(self, top_k: int) -> tuple[Tensor, Tensor]:
        """For each usable row, the probabilities of the likeliest known classes, and those classes' positions."""
        best = [(part.logits / self.rule.temperature).softmax(dim=1).topk(top_k) for part in self.outputs.parts()]
        return torch.cat([part.values for part in best]), torch.cat([part.indices for part in best])

    def confidences(self) -> NDArray[np.float64]:
        """For formats that want one: a known class's probability, and otherwise 1 less the p-value of the verdict."""
        probability = np.zeros(len(self.table))
        probability[self.images.is_usable] = self.probabilities(1)[0][:, 0].numpy()
        least_p = self.table[[name for name in self.table if name.endswith("_p")]].min(axis=1).to_numpy(np.float64)
        return np.where(self.is_users, 1.0, np.where(self.verdict == "known", probability, 1 - least_p))

    def with_columns(self, columns: pd.DataFrame) -> "Predictions":
        return replace(self, table=self.table.join(columns))

    def to_frame(self) -> pd.DataFrame:
        """Make the table of `finegrain predict`. A column of the user's that has one of its names gets `your_`."""
        usable, (chances, classes) = self.images.is_usable, self.probabilities(min(2, len(self.rule.classes)))
        names = np.array([lineage[-1] for lineage in self.rule.classes], dtype=object)
        last = pd.DataFrame(
            {
                "probability": chances[:, 0],
                "second": names[classes[:, -1].numpy()],
                "second_probability": chances[:, -1],
            },
            np.flatnonzero(usable),
        ).reindex(self.table.index)
        last["second"] = last.second.fillna("").astype(str)
        last["labelled_by"] = np.where(self.is_users, "user", np.where(usable, "detector", ""))
        extras = self.images.extras.rename(
            columns=lambda name: f"your_{name}" if name in (*self.table, *last) else name
        )
        return (self.table.join(extras) if len(extras.columns) else self.table).join(last)


def judge_pictures(rule: Rule, images: ImageSet, outputs: Outputs, examples: ImageSet | None = None) -> Predictions:
    """Give each picture its verdict. `outputs` are of the usable ones, and labels added to `examples` stand."""
    novel = outputs[PROBED] if PROBED in outputs else rule.novel(outputs)
    table = _table(images, rule.columns(outputs, novel, rule.foreign(outputs)))
    return Predictions(
        images, outputs, table, _apply_users_labels(table, np.flatnonzero(images.is_usable), outputs, examples), rule
    )


def judge_groups(
    rule: Rule, images: ImageSet, outputs: Outputs, groups: Any, accept: float, examples: ImageSet | None
) -> Predictions:
    """Give each group one verdict, under the name of its first picture. Broken pictures are left out."""
    names = pd.Series(one_each(groups, len(images)), dtype=object)
    numbers = numbered_groups(names)
    firsts, counts = np.unique(numbers, return_index=True)[1], np.bincount(numbers, images.is_usable).astype(int)
    errors = images.table.error.groupby(numbers).max().where(counts == 0, "")
    leaders = ImageSet.of(len(firsts), name=images.column("name")[firsts], error=errors)
    usable = torch.tensor(numbers[images.is_usable]).unique(return_inverse=True)[1]
    if len(usable):
        table, means = _table(leaders, rule.group_columns(outputs, usable, accept)), pooled(outputs, usable)
    else:
        table, means = judge_pictures(rule, leaders, outputs).table, outputs
    is_users = _apply_users_labels(table, numbers[images.is_usable], outputs, examples)
    return Predictions(leaders, means, table.assign(group=names.iloc[firsts].tolist(), pictures=counts), is_users, rule)


def _apply_users_labels(
    table: pd.DataFrame, rows: NDArray[np.intp], outputs: Outputs, examples: ImageSet | None
) -> NDArray[np.bool_]:
    """Overwrite the verdicts of pictures that came through `add`, and return the mask of their rows.

    `rows` has the table's row for each of the `outputs`. A group whose pictures differ in their labels gets none.
    """
    is_users = np.zeros(len(table), dtype=bool)
    if not examples or not examples.added:
        return is_users
    here, there = find_same(outputs.features, examples.added.features).numpy().T
    labels = pd.DataFrame({"row": rows[here], "lineage": examples.added.column("lineage")[there]})
    if len(labels := labels.drop_duplicates().drop_duplicates("row", keep=False)):
        verdicts = ["known" if lineage else "foreign" for lineage in labels.lineage]
        names = ["".join(lineage[-1:]) for lineage in labels.lineage]
        columns = {"verdict": verdicts, "label": names, "answer": list(map(_in_words, verdicts, names))}
        for name, values in (columns | {"lineage": list(map(path_of, labels.lineage))}).items():
            table.loc[labels.row, name] = values
        is_users[labels.row] = True
    return is_users


def _table(images: ImageSet, columns: dict[str, Any]) -> pd.DataFrame:
    answers = list(map(_in_words, columns["verdict"], columns["label"]))
    start = {"verdict": columns["verdict"], "label": columns["label"], "answer": answers}
    columns = start | columns | {"lineage": list(map(path_of, columns["lineage"]))}
    if not images.is_usable.all():
        for name, values in columns.items():
            columns[name] = np.full(len(images), *((np.nan,) if isinstance(values, np.ndarray) else ("", object)))
            columns[name][images.is_usable] = values
    last = {"suggestion": columns.pop("suggestion")} if "suggestion" in columns else {}
    columns = {"path": images.table.name.tolist()} | columns | {"error": images.table.error.tolist()} | last
    if not len(images):  # pandas would take the empty lists of texts for numbers.
        texts = [name for name, values in columns.items() if not isinstance(values, np.ndarray)]
        columns |= dict.fromkeys(texts, pd.Series(dtype=str))
    return pd.DataFrame(columns)


def _in_words(verdict: str, label: str) -> str:
    if verdict == "novel":
        return f"an unknown {label}" if label else "an unknown class"
    return label if verdict == "known" else "something else altogether"
