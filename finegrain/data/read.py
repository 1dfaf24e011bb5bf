"""The one reader: from the paths that a user names to a set of pictures, with labels or without."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from finegrain._util.errors import Faults, InputError, counted
from finegrain._util.paths import PathLike, several
from finegrain._util.progress import log
from finegrain._util.tables import TABLE_INPUTS, column_key, find_table, read_table, unguarded
from finegrain.data.arguments import picture_set
from finegrain.data.boxes.box import EXTENT, clipped, extent_of
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.boxes.placing import PlacedBoxes, open_boxes
from finegrain.data.boxes.table import box_columns
from finegrain.data.columns import picture_columns
from finegrain.data.domains import TAKEN, days_of, exif_times
from finegrain.data.finding import find_pictures
from finegrain.data.imageset import ADDED, ALIKE, PICKED, SKIPPED, UNLABELLED, ImageSet
from finegrain.data.inspection import COPIES, copy_numbers, inspect
from finegrain.data.labels import BoxOptions, LabelOptions, find_labels
from finegrain.data.lineage import IRRELEVANT
from finegrain.data.pages import warn_of_further_pages
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.base import FileSource, Record, Source
from finegrain.data.sources.labelling import UNNAMED, LabelledFolder, ReviewedTable, is_review
from finegrain.data.sources.table import LabelTable

_ADDED_AS = {"likeness": ALIKE, "doubt": PICKED, "hand": ADDED, "random": ADDED}
_BOX_FILES = (".json", ".yaml", ".yml", ".xml")


def read_labelled(given: PathLike, options: LabelOptions = LabelOptions()) -> ImageSet:  # noqa: B008
    """Read labelled pictures for a new detector, and open each once to check it."""
    labels = find_labels(given, options)
    records = _usable(labels.records, str(given))
    if len(classes := {record.lineage for record in records} - {()}) < 2:
        raise InputError(
            f"{given}: the labels name {counted(len(classes), 'class', 'classes')}, and a detector needs two. "
            "Add more classes."
        )
    source = labels.source
    images = checked(source, records, str(given), options.skip_broken, labels.domains)
    return replace(
        images,
        levels=tuple(labels.levels),
        name=source.root.name if isinstance(source, FileSource) and options.boxes.path else Path(given).resolve().stem,
        group_pattern=labels.group_pattern,
        group_column=source.columns.get("group") if isinstance(source, LabelTable) else None,
    )


def read_more_labels(
    given: PathLike, options: LabelOptions, reading: ReadOptions, held: ImageSet | None
) -> tuple[ImageSet, ImageSet]:
    """Read labels for a detector that exists, and read the pictures as it does.

    Returns the pictures; and those of the examples that it has `held` which the labels name, with their new labels.
    Their files may be gone.
    """
    labels = find_labels(given, options)
    records, source, faults = _usable(labels.records, str(given)), labels.source, Faults()
    rows = {key: row for name in ("id", "hash") for row, key in enumerate(held.column(name) if held else ()) if key}
    pictures, present, relabelled = dict[str, Path | bytes](), list[Record](), dict[int, Record]()
    for record in records:
        file = source.file_of(record.path) if isinstance(source, FileSource) else source.read(record.path)
        is_gone = isinstance(file, Path) and not file.is_file()
        if (row := rows.get(record.stored_hash, rows.get(record.id) if is_gone else None)) is not None:
            relabelled[row] = record
        elif is_gone and not options.skip_broken:
            faults.add(
                f"{given}:{record.line}: there is no picture '{record.id}'. A relative path starts from the table."
            )
        else:
            pictures[record.path] = file
            present.append(record)
    faults.raise_any()
    positions = {path: str(number) for number, path in enumerate(pictures)}
    files = picture_set(list(pictures.values()), reading).sources[""]
    if any(record.box for record in present):
        files = files.model_copy(update={"cropping": reading.cropping or Cropping()})
    present = [record._replace(path=positions[record.path]) for record in present]
    images = checked(files, present, str(given), options.skip_broken, labels.domains, keeps_range=True)
    if not len(images) and not relabelled:
        raise InputError(f"{given}: no picture with a label is left. Label some, as the messages above say.")
    stored = held[list(relabelled)] if held else images[:0]
    return images, stored.relabelled(dict(enumerate(record.lineage for record in relabelled.values())))


def _usable(records: Sequence[Record], at: str) -> list[Record]:
    _report_dropped([record for record in records if record.dropped not in (IRRELEVANT, UNNAMED)], at)
    return [record._replace(dropped="") for record in records if record.dropped in ("", IRRELEVANT)]


def _report_dropped(records: Sequence[Record], at: str) -> None:
    for reason, count in Counter(record.dropped for record in records if record.dropped).items():
        log.warning("%s: %s left out: %s.", at, counted(count, "picture is", "pictures are"), reason)


def checked(
    source: Source,
    records: Sequence[Record],
    at: str,
    skip_broken: bool = False,
    domains: Mapping[str, Mapping[int, str]] = {},
    keeps_range: bool = False,
) -> ImageSet:
    """Open each picture once: refuse or drop broken ones, group copies, and read when each was taken."""
    faults = Faults()
    source, marked, prints = inspect(
        source, records, at, faults, "leave them out with --skip-broken", skip_broken, keeps_range
    )
    faults.raise_any()
    _report_dropped(marked, at)
    kept = [number for number, record in enumerate(marked) if not record.dropped]
    records, prints = [marked[number] for number in kept], prints[kept]
    columns = {
        name: [getattr(record, name) for record in records] for name in ("id", "path", "box", "group", "lineage")
    }
    groups, digests = pd.Series(columns["group"], dtype=object), pd.Series(prints.digests, dtype=object)
    if prints.views.size and records:
        labels = pd.factorize(pd.Series(columns["lineage"]))[0]
        copies = digests.groupby(copy_numbers(prints.within(columns["box"]), labels))
        groups = groups.mask((groups == "") & (copies.transform("size") > 1), COPIES + copies.transform("min"))
    values = {name: [by_line[record.line] for record in records] for name, by_line in domains.items()}
    times = values.pop(TAKEN, None)
    if not times and records and not source.has_vectors and (times := exif_times(source, columns["path"])):
        days = None if values or any(columns["box"]) else days_of(times)
        values |= {"day": days} if days else {}
    names = list(map(source.locate, columns["path"]))
    images = ImageSet.of(
        len(records),
        source,
        **columns | {"group": groups},
        name=names,
        digest=digests,
        taken=times or "",
        added=[_ADDED_AS.get(record.chosen_by, "") for record in records],
    )
    return replace(images, domains=pd.DataFrame(values, dtype=object)).hashed()


def with_irrelevant(
    images: ImageSet, key: str, source: Source, role: str = IRRELEVANT, skip_broken: bool = False
) -> ImageSet:
    """Add all the pictures of another source, as irrelevant or blank ones."""
    source = source.model_copy(update={"value_range": images.reading.value_range})
    records = [record._replace(lineage=(), group="") for record in source.records([])]
    more = checked(source, records, key, skip_broken).without_private_paths()
    return images.joined(replace(more.assign(role=role), domains=pd.DataFrame()).under_source(key))


def irrelevant_folder(folder: PathLike) -> Source:
    if not Path(folder).expanduser().is_dir():
        raise InputError(f"--irrelevant {folder}: there is no such folder. Name a folder of irrelevant pictures.")
    return LabelledFolder(root=Path(folder).expanduser().resolve())


def read_unlabelled(
    given: PathLike | Sequence[PathLike],
    reading: ReadOptions,
    boxes: BoxOptions = BoxOptions(),  # noqa: B008
) -> tuple[ImageSet, PlacedBoxes | None]:
    """Read files, folders or a table of them; or the boxes in them, which are returned too. No picture is opened."""
    if not (paths := list(map(Path, several(given)))):
        raise InputError("Name at least one image, or a folder of images.")
    if boxes.path is not None:
        placed = open_boxes(Path(boxes.path), paths, boxes.min_confidence, boxes.categories)
        return _of_boxes(placed, reading), placed
    boxes.check_unused()
    files, extras, faults = list[Path](), list[pd.DataFrame](), Faults()
    for path in paths:
        with faults.collect():
            found, own = _pictures_at(path)
            files, extras = files + found, [*extras, own]
    faults.raise_any()
    warn_of_further_pages(files)
    columns = pd.concat(extras, ignore_index=True).fillna("")
    return replace(picture_set(files, reading), extras=columns if len(columns.columns) else pd.DataFrame()), None


def read_pool(
    given: PathLike | Sequence[PathLike] | None,
    reading: ReadOptions,
    labelled_boxes: BoxOptions,
    boxes: PathLike | None,
    needs_boxes: bool,
) -> ImageSet | None:
    """Read what `--unlabelled` names. Its `boxes` are chosen by confidence and category, as the labelled ones are."""
    if not given:
        if boxes is not None:
            raise InputError("--unlabelled-boxes: name the frames too, with --unlabelled.")
        return None
    if needs_boxes and boxes is None:
        log.warning("The labelled pictures are boxes. Unless the unlabelled are crops too, give --unlabelled-boxes.")
    chosen = (
        BoxOptions() if boxes is None else BoxOptions(boxes, labelled_boxes.min_confidence, labelled_boxes.categories)
    )
    return read_unlabelled(given, reading, chosen)[0]


def _pictures_at(path: Path) -> tuple[list[Path], pd.DataFrame]:
    """Find the pictures that one path stands for, and a table's own columns for them."""
    if path.is_file() and path.suffix.lower() in (*TABLE_INPUTS, *_BOX_FILES):
        table = None if path.suffix.lower() in _BOX_FILES else find_table(path, "path") or read_table(path, [])
        if table is None or box_columns(table.header):
            raise InputError(f"{path}: this is no picture. If it holds boxes, write: FRAMES --boxes {path}")
        columns = picture_columns(table)
        source = ReviewedTable(root=path.parent, file=Path(path.name), columns=columns)
        own = {name: list(map(unguarded, table.cells(name))) for name in table.header if column_key(name) != "path"}
        return source.files(table), pd.DataFrame(own, range(len(table.rows)), dtype=object)
    if not (found := find_pictures(path) if path.is_dir() else [path] if path.is_file() else []):
        raise InputError(f"{path}: there is no image here. Name image files, or folders that hold some.")
    return found, pd.DataFrame(index=range(len(found)))


def _of_boxes(placed: PlacedBoxes, reading: ReadOptions) -> ImageSet:
    """Make a row of every box, in the file's order. One that is passed over has neither a verdict nor an error."""
    frames = pd.factorize(pd.Series([box.path or box.annotation.frame for box in placed.boxes], dtype=object))
    images = picture_set(list(frames[1]), reading, frames[0].tolist(), [box.box for box in placed.boxes])
    return replace(images, extras=box_columns_of(placed)).assign(
        role=[UNLABELLED if box.is_wanted else SKIPPED for box in placed.boxes],
        error=[box.error if box.is_wanted else "" for box in placed.boxes],
        group=[placed.file.frames[box.annotation.frame].group for box in placed.boxes],
    )


def box_columns_of(placed: PlacedBoxes) -> pd.DataFrame:
    """Make the columns that say where each box lies, and what its file called it."""
    extents = [
        extent_of(clipped(box.box, *size)) if box.box and (size := placed.size_of(box.path)) else [None] * 4
        for box in placed.boxes
    ]
    return pd.DataFrame(extents, columns=list(EXTENT), dtype="Int64").assign(
        category=[box.annotation.kind for box in placed.boxes],
        confidence=np.array([box.annotation.confidence for box in placed.boxes], dtype=float),
    )


def read_listed(path: Path, reading: ReadOptions, ids: Container[str]) -> ImageSet:
    """Read a folder or a table of pictures, whatever their labels. One of the `ids`, or a lost one, goes by name."""
    if path.is_dir():
        return read_unlabelled(path, reading)[0]
    table = find_table(path, "path") or read_table(path, [])
    source = ReviewedTable(
        root=path.parent, file=Path(path.name), columns=picture_columns(table) | box_columns(table.header)
    )
    records = source.records([])
    if is_review(table):  # It lists every picture of the page.
        reviewed = {line for line, row in table.rows if row.get("review") not in ("predicted", "unlabelled", "grouped")}
        records = [record for record in records if record.line in reviewed]
    is_named = [record.id in ids or not source.file_of(record.path).is_file() for record in records]
    pairs = list(zip(records, is_named, strict=True))
    pictures = [record.id if by_name else source.file_of(record.path) for record, by_name in pairs]
    return picture_set(pictures, reading, boxes=[None if by_name else record.box for record, by_name in pairs])


def report_broken(images: ImageSet, placed: PlacedBoxes | None, written: str, skip: bool) -> None:
    """Raise or warn, after the other pictures have been judged. `written` says where their verdicts are."""
    is_broken = images.column("error") != ""
    if placed:  # A box with no area or no frame is ordinary in box files, and nobody can mend it.
        is_broken &= np.array([box.is_broken or not box.error for box in placed.boxes], dtype=bool)
    rows = images.table[is_broken].itertuples()
    what = "this frame cannot be used" if placed else "the image is broken"
    faults = list(dict.fromkeys(f"{row.name}: {what} ({row.error})." for row in rows))
    if faults and not skip:
        raise InputError(*faults, f"{written}Restore them, or pass --skip-broken.")
    for fault in faults:
        log.warning("%s", fault)
