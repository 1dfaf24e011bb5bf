"""Finding a stored split's pictures after their folder has moved."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.parallel import in_threads
from finegrain._util.paths import PathLike, data_folder
from finegrain.data.sources.base import Source
from finegrain.study.splits.manifest import Split


def relocated(split: Split, data: PathLike | None) -> Split:
    """The split, reading from `data`; or from $FINEGRAIN_DATA where its own folders are gone."""
    if not (data or os.environ.get("FINEGRAIN_DATA")):
        return split
    sources = {}
    for origin, source in split.sources.items():
        rows, root = (
            split.manifest[split.manifest.origin == origin].drop_duplicates("path"),
            getattr(source, "root", None),
        )
        if root is None or rows.empty or (not data and root.exists()):
            continue
        places = [*source.places_under(data_folder(data, None)), source]
        some = rows[:: max(1, len(rows) // 8)]
        found = next((place for place in places if len(_differing(place, some)) < len(some)), None)
        if found is None and data:
            raise InputError(f"{data}: the pictures of {root} are not here. Pass the folder that holds '{root.name}'.")
        if found and data and (differing := _differing(found, rows)):
            raise InputError(
                f"{data}: {counted(len(differing), 'picture is', 'pictures are')} missing or not those of the split: "
                f"{listed(map(found.locate, differing), 3)}. Restore them, or split again."
            )
        sources[origin] = found or source
    main = sources.pop("", split.hierarchy.source)
    changes = {"source": main, "true_ood": split.hierarchy.true_ood | sources}
    return replace(split, hierarchy=split.hierarchy.model_copy(update=changes))


def _differing(source: Source, rows: pd.DataFrame) -> list[str]:
    def is_same(row: Any) -> bool:
        try:
            return bool(source.digest(row.path, source.read(row.path)) == row.digest)
        except (OSError, ValueError):
            return False

    return [path for path, same in zip(rows.path, in_threads(is_same, rows.itertuples()), strict=True) if not same]
