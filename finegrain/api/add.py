"""`add`: a detector that knows more."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from finegrain.config.lineage import Lineage, path_of
from finegrain.detector.batches import FileBatch
from finegrain.detector.predictor import Detector
from finegrain.detector.refitting import check_can_learn
from finegrain.files.finding import find_pictures
from finegrain.files.folders import check_output
from finegrain.files.tables import column_key, read_table, unguarded
from finegrain.files.text import as_it_looks
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike

IRRELEVANT = "irrelevant"


@using_cache()
def add(detector: PathLike, labels: PathLike, out: PathLike, *, banner: int | None = None) -> Detector:
    """Write a new detector that also knows the labelled pictures. Its `changes` says what that did.

    `labels` is a folder of class folders, or a table with `path` and one column per level. Irrelevant pictures go in a
    folder `irrelevant`, or have `yes` in a column of that name.
    """
    given, folder = Path(labels), Path(out)
    if folder.resolve() == Path(detector).resolve():
        raise InputError(f"{out}: the old detector is never changed. Choose another --out.")
    check_output(folder, "detector")
    bundle = FileBatch(Path(detector), [], banner).load()
    check_can_learn(bundle, str(detector))
    read = _from_folders if given.is_dir() else _from_table
    paths, lineages, groups = zip(*read(given, bundle.about["levels"], bundle.rule.classes), strict=True)
    bigger = Detector(bundle, str(detector)).add(paths, lineages, groups=groups)
    if banner is not None:
        bigger._bundle = replace(bigger._bundle, reader=replace(bigger._bundle.reader, banner=bundle.about["banner"]))
    bigger.save(folder)
    return bigger


Labelled = tuple[Path, Lineage | None, str]


def _placed(names: Lineage, levels: Sequence[str], classes: Sequence[Lineage], at: str) -> Lineage | None:
    """An old class needs only its own name."""
    if [name.casefold() for name in filter(None, names)] == [IRRELEVANT] and not any(
        own[-1] == IRRELEVANT for own in classes
    ):
        return None
    if len(names) == len(levels) and all(names):
        return names
    ending = [as_it_looks(name) for name in dropwhile(lambda name: not name, names)]
    if ending and len(old := [own for own in classes if list(map(as_it_looks, own[-len(ending) :])) == ending]) == 1:
        return old[0]
    raise InputError(
        f"{at}: '{path_of(names)}' is no known class, and a new one needs a name at each level: {'/'.join(levels)}."
    )


def _from_folders(root: Path, levels: Sequence[str], classes: Sequence[Lineage]) -> list[Labelled]:
    if not (paths := find_pictures(root)):
        raise InputError(f"{root}: there is no image here. Sort pictures into folders: {'/'.join(levels)}/any.jpg.")
    faults, lineages = Faults(), {}
    for parent in dict.fromkeys(path.parent for path in paths):
        with faults.collect():
            lineages[parent] = _placed(parent.relative_to(root).parts, levels, classes, str(parent))
    faults.raise_any()
    return [(path, lineages[path.parent], "") for path in paths]


def _from_table(file: Path, levels: Sequence[str], classes: Sequence[Lineage]) -> list[Labelled]:
    table, faults, found = read_table(file, ["path", levels[-1]]), Faults(), dict[Path, Labelled]()
    for line, row in table.rows:
        cells, at = {key: unguarded(cell) for key, cell in row.items()}, f"{file}:{line}"
        written = (
            Path(cells["path"]) if (file.parent / cells["path"]).exists() else Path(cells["path"].replace("\\", "/"))
        )
        with faults.collect():
            if not (path := next((p for p in (file.parent / written, written) if p.is_file()), None)):
                raise InputError(f"{at}: there is no picture '{cells['path']}'. A relative path starts from the table.")
            names = tuple(cells.get(column_key(level), "") for level in levels)
            is_irrelevant = cells.get(IRRELEVANT, "").casefold() in ("yes", "true", "1", "x")
            lineage = None if is_irrelevant else _placed(names, levels, classes, at)
            if found.setdefault(path.resolve(), (path, lineage, cells.get("group", "")))[1] != lineage:
                raise InputError(f"{at}: '{cells['path']}' is listed above with another label. Keep one row.")
    faults.raise_any()
    return list(found.values())
