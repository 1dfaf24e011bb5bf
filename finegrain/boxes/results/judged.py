"""Boxes with their verdicts, as every writer takes them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from finegrain.boxes.box import clipped, extent_of
from finegrain.boxes.placing import PlacedBox, PlacedBoxes
from finegrain.config.lineage import Lineage, path_of

UNKNOWN = ("novel", "foreign")
LEAST_CONFIDENCE = 0.05
"""Timelapse drops a classification below 0.03."""


class Verdict(NamedTuple):
    verdict: str
    category: str
    """The name of a known class, or `novel` or `foreign`."""
    confidence: float
    answer: str
    nearest: str
    p_value: float

    def details(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "answer": self.answer, "nearest": self.nearest, "p_value": self.p_value}


@dataclass(frozen=True)
class JudgedBoxes:
    placed: PlacedBoxes
    verdicts: Sequence[Verdict | None]
    """One for each box. None if it was passed over, or has an error."""
    categories: dict[str, Lineage]

    def by_frame(self) -> dict[Path, list[tuple[PlacedBox, Verdict | None]]]:
        """Each frame that could be read, with its boxes that have an area."""
        found = defaultdict(list)
        for box, verdict in zip(self.placed.boxes, self.verdicts, strict=True):
            if not box.error:
                found[box.path].append((box, verdict))
        return {path: found[path] for path in self.placed.headers if self.placed.size_of(path)}

    def extent(self, box: PlacedBox) -> tuple[int, int, int, int]:
        size = self.placed.size_of(box.path)
        assert box.box and size
        return extent_of(clipped(box.box, *size))


def category_names(classes: Sequence[Lineage]) -> dict[str, Lineage]:
    """`novel`, `foreign` and the classes. A class whose name is not its alone goes by its whole path."""
    leaves = pd.Series([*UNKNOWN, *(lineage[-1] for lineage in classes)]).value_counts()
    names = {lineage: lineage[-1] if leaves[lineage[-1]] == 1 else path_of(lineage) for lineage in classes}
    known = {f"{name} (known)" if name in UNKNOWN else name: lineage for lineage, name in names.items()}
    return {name: (name,) for name in UNKNOWN} | known


def verdicts_of(table: pd.DataFrame, confidences: Sequence[float], classes: Sequence[Lineage]) -> list[Verdict | None]:
    names = {path_of(lineage): name for name, lineage in list(category_names(classes).items())[len(UNKNOWN) :]}

    def verdict_of(row: Any, confidence: float) -> Verdict:
        category = names[row.lineage] if row.verdict == "known" else row.verdict
        confidence = round(max(float(confidence), LEAST_CONFIDENCE), 4)
        return Verdict(row.verdict, category, confidence, row.answer, row.nearest, round(float(row.p_value), 6))

    rows = zip(table.itertuples(), confidences, strict=True)
    return [verdict_of(row, confidence) if row.verdict else None for row, confidence in rows]


def judged_boxes(placed: PlacedBoxes, table: pd.DataFrame, confidences: Any, classes: Sequence[Lineage]) -> JudgedBoxes:
    return JudgedBoxes(placed, verdicts_of(table, confidences, classes), category_names(classes))
