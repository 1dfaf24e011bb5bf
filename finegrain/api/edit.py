"""`edit`: a detector with other classes, or fewer examples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from finegrain.api.add import opened_for_change
from finegrain.detector.detector import Detector
from finegrain.detector.editing import examples_of
from finegrain.detector.label_files import listed_pictures
from finegrain.files.text import read_text
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike


@using_cache()
def edit(
    detector: PathLike,
    out: PathLike,
    *,
    rename: Mapping[str, str] | None = None,
    remove: str | Sequence[str] = (),
    keep: PathLike | None = None,
    forget: PathLike | None = None,
) -> Detector:
    """Write a new detector, as `Detector.edit` makes it. Its `changes` says what that did.

    `keep` is a text file with one name to a line. `forget` is a folder or a table of pictures, as `add` reads them.
    """
    old = opened_for_change(detector, out)
    lines = None if keep is None else (line.strip() for line in read_text(Path(keep)).splitlines())
    names = None if lines is None else [line.strip('"') for line in lines if line and not line.startswith("#")]
    ids = set(examples_of(old.bundle, str(detector)).table.id) | set(
        old.bundle.site.table.id if old.bundle.site else ()
    )
    pictures = None if forget is None else listed_pictures(Path(forget), old.levels, ids)
    new = old.edit(rename=rename, remove=remove, keep=names, forget=pictures)
    new.save(out)
    return new
