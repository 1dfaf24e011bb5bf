"""`predict`: verdicts on new pictures."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.config.lineage import path_of
from finegrain.detector.bundle import Detector
from finegrain.files.folders import check_writable, read_info
from finegrain.files.pictures import PictureError, find_pictures, in_threads
from finegrain.files.tables import write_csv
from finegrain.inference.inputs import batch_size_for
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.paths import PathLike, several
from finegrain.runtime.progress import log, progress


def predict(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    banner: int | None = None,
    skip_broken: bool = False,
) -> pd.DataFrame:
    """Each image's verdict. `banner` rows are cut off its foot: by default, as many as in training.

    A broken image gets a row with only its `error`. Unless `skip_broken`, it also raises, once `out` is written.
    """
    faults, paths = Faults(), []
    for given in map(Path, several(images)):
        found = list(find_pictures(given)) if given.is_dir() else [given] if given.is_file() else []
        paths += found
        if not found:
            faults.add(f"{given}: there is no image here. Name image files, or folders that hold some.")
    with faults.collect():
        if out is not None:
            _check_table(Path(out))
    with faults.collect():
        loaded = Detector.load(Path(detector))
    faults.raise_any()
    if read_info(Path(detector), "detector").get("trained_on_boxes"):
        log.warning("%s learnt from objects cropped to their boxes. Give it crops like those.", detector)

    def read(path: Path) -> NDArray[np.uint8] | str:
        try:
            return loaded.pixels(path.read_bytes(), banner)
        except (PictureError, OSError) as error:
            return str(error) or type(error).__name__

    pictures, parts, blank = in_threads(read, paths), [], np.zeros((*loaded.model.image_size, 3), np.uint8)
    with progress("Predicting", len(paths)) as advance:
        while batch := list(islice(pictures, batch_size_for(loaded.model.image_size, loaded.network.device))):
            errors = [picture if isinstance(picture, str) else "" for picture in batch]
            parts.append(loaded.judge([blank if isinstance(p, str) else p for p in batch]).assign(error=errors))
            advance(len(batch))
    if not parts:
        raise InputError("Name at least one image, or a folder of images.")
    table = pd.concat(parts, ignore_index=True)
    table.insert(0, "path", [str(path).encode(errors="backslashreplace").decode() for path in paths])
    table.insert(3, "answer", list(map(_in_words, table.itertuples())))
    table["lineage"] = table.lineage.map(path_of)
    broken = table.error != ""
    for column in table.columns[1:-1]:
        table[column] = table[column].mask(broken, np.nan if table[column].dtype == float else "")
    if out is not None:
        write_csv(Path(out), table)
    faults.add(*(f"{row.path}: the image is broken ({row.error})." for row in table[broken].itertuples()))
    if faults.found and not skip_broken:
        written = f"The other verdicts are in {out}. " * (out is not None)
        raise InputError(*faults.found, f"{written}Restore the broken image(s), or pass --skip-broken.")
    for fault in faults.found:
        log.warning("%s", fault)
    return table


def _check_table(path: Path) -> None:
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file for --out, such as verdicts.csv.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not file.read(40).startswith(b"path,verdict,"):
                raise InputError(f"{path}: this file exists, and holds no verdicts. Choose another --out.")


def _in_words(row: Any) -> str:
    if row.verdict == "novel":
        return f"an unknown {row.label}" if row.label else "an unknown class"
    return row.label if row.verdict == "known" else "something else altogether"
