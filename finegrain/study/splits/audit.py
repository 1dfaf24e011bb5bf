"""Keeping training apart from evaluation, and proving it on the finished table."""

from collections.abc import Sequence

import pandas as pd

from finegrain._util.errors import RunError, listed
from finegrain.data.inspection import Prints, find_copies
from finegrain.study.splits.manifest import Row

_STAGES = {"train": 0, "val": 1, "tuning": 2}
_TESTED = 3


def _stage(set_name: str) -> int:
    """Each stage chooses something that the later ones are judged with, so none may share their images."""
    return _STAGES.get(set_name, _TESTED)


def find_leaks(rows: Sequence[Row], prints: Prints, near: bool) -> dict[int, tuple[str, str]]:
    """The rows to drop, each with the reason and its cause.

    Where a known image leaks, the training side gives way, so that a published test set stays whole.
    """
    leaks: dict[int, tuple[str, str]] = {}

    def remaining() -> list[tuple[int, Row]]:
        return [(index, row) for index, row in enumerate(rows) if index not in leaks]

    def drop_shared_groups(role: str) -> None:
        last = {
            row.group: row.set
            for _, row in sorted(remaining(), key=lambda item: _stage(item[1].set))
            if row.group and (role == "tuning" or row.role == role)
        }
        for index, row in remaining():
            if row.role == role and _stage(row.set) < _stage(last.get(row.group, row.set)):
                leaks[index] = (f"its group is also evaluated, so it left {row.set}", row.group)

    drop_shared_groups("known")
    learnt = {row.group for _, row in remaining() if row.group and row.set in ("train", "val")}
    for index, row in remaining():
        if row.role != "known" and row.group in learnt:
            leaks[index] = ("its group is in training or validation", row.group)
    drop_shared_groups("tuning")
    for name, stage in _STAGES.items():
        earlier = [index for index, row in remaining() if row.set == name]
        later = [index for index, row in enumerate(rows) if _stage(row.set) > stage and index not in leaks]
        for copy, original in find_copies(prints[earlier], prints[later], near).items():
            leaks[earlier[copy]] = (f"a duplicate of an evaluation image, so it left {name}", rows[later[original]].id)
    # One picture cannot count both as known and as unknown. Two boxes in one scene can.
    prints = prints.within([row.box for row in rows])
    for role, rivals in (("holdout", ("known",)), ("true_ood", ("known", "holdout"))):
        positions = [index for index, row in remaining() if row.role == role]
        others = [index for index, row in remaining() if row.role in rivals and _stage(row.set) == _TESTED]
        for copy, original in find_copies(prints[positions], prints[others], near).items():
            leaks[positions[copy]] = (
                f"a duplicate of an image in {rows[others[original]].set}",
                rows[others[original]].id,
            )
    return leaks


def verify(manifest: pd.DataFrame) -> None:
    """Check the finished table afresh. A failure here is a fault in finegrain, not in the input."""
    stage = manifest.set.map(_stage)
    main = manifest.origin == ""
    crossings = {
        "class": set(manifest.lineage[manifest.role == "known"])
        & set(manifest.lineage[main & (manifest.role != "known")]),
        "tuning class": set(manifest.lineage[manifest.role == "tuning"])
        & set(manifest.lineage[manifest.role == "holdout"]),
    }
    for column in ("id", "group", "digest"):
        stages = stage.groupby(manifest[column]).nunique()
        crossings[column] = set(stages.index[stages > 1]) - {""}
    for what, crossing in crossings.items():
        if crossing:
            raise RunError(f"The audit failed: {what} {listed(sorted(crossing))} is on both sides. Please report this.")
