"""A detector's whole folder: the bundle, and the files that are made from it."""

from pathlib import Path

from finegrain.detector.card.page import card_of
from finegrain.detector.storage.bundle import CARD, RECIPE, Bundle
from finegrain.files.yaml import write_document
from finegrain.runtime.atomic import write_text


def write_detector(bundle: Bundle, folder: Path, onnx: bool = False) -> None:
    """The caller holds the folder's lock."""

    def more(scratch: Path) -> None:
        if bundle.estimate:
            write_text(scratch / CARD, card_of(bundle))
        if recipe := (bundle.info.adaptation or {}).get("recipe"):
            write_document(scratch / RECIPE, recipe)
        if onnx:
            from finegrain.detector.storage.onnx import write_onnx

            write_onnx(bundle, scratch)

    bundle.write(folder, more)
