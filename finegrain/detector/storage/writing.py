"""A detector's whole folder: the bundle, and the files that are made from it."""

from pathlib import Path

import pandas as pd

from finegrain.config.lineage import path_of
from finegrain.detector.card.page import card_of
from finegrain.detector.fitting.examples import Examples
from finegrain.detector.storage.bundle import CARD, DOUBTFUL, RECIPE, Bundle
from finegrain.files.tables import write_csv
from finegrain.files.yaml import write_document
from finegrain.runtime.atomic import write_text


def write_detector(bundle: Bundle, folder: Path, onnx: bool = False) -> None:
    """The caller holds the folder's lock."""

    def more(scratch: Path) -> None:
        if bundle.estimate:
            write_text(scratch / CARD, card_of(bundle))
        if bundle.examples and bundle.estimate.get("doubtful"):
            write_csv(scratch / DOUBTFUL, _doubtful_table(bundle, bundle.examples))
        if recipe := (bundle.info.adaptation or {}).get("recipe"):
            write_document(scratch / RECIPE, recipe)
        if onnx:
            from finegrain.detector.storage.onnx import write_onnx

            write_onnx(bundle, scratch)

    bundle.write(folder, more)


def _doubtful_table(bundle: Bundle, examples: Examples) -> pd.DataFrame:
    """Its level columns hold the present labels, so that `add` changes only what a person has corrected."""
    lineages = {path_of(lineage): lineage for lineage in examples.classes}
    rows = [
        {"path": row["id"], **dict(zip(bundle.info.levels, lineages[row["label"]], strict=True))}
        | {"looks_like": row["rival"], "doubt": round(row["doubt"], 1), "example": row["hash"]}
        for row in bundle.estimate["doubtful"]
    ]
    return pd.DataFrame(rows)
