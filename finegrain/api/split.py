"""`split`, and a split's images for use elsewhere."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from finegrain._util.errors import Faults, InputError
from finegrain._util.hashing import digest
from finegrain._util.io import atomic_path
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output, holds
from finegrain._util.parallel import in_threads
from finegrain._util.paths import PathLike, cache_folder, find_yaml
from finegrain._util.progress import log, progress
from finegrain.data.decode import Size
from finegrain.data.hierarchy import Tree, load_hierarchy
from finegrain.study.splits.build import build_split, survey
from finegrain.study.splits.manifest import Split, read_picture
from finegrain.study.splits.relocation import relocated


def make_split(hierarchy: PathLike, data: PathLike | None, draw: int, download: bool) -> Split:
    faults = Faults()
    with faults.collect():
        file = load_hierarchy(find_yaml(hierarchy, "hierarchies"), data, faults)
        if draw and not file.hierarchy.is_sampled:
            faults.add(f"{file.document.at('holdout')}: the hold-outs are named, so there is one draw. Drop --draw.")
        made = build_split(survey(file, download, faults), draw, faults)
    faults.raise_any()
    for warning in made.warnings:
        log.warning("%s", warning)
    return made


@using_cache()
def split(
    hierarchy: PathLike, out: PathLike, *, data: PathLike | None = None, draw: int = 0, download: bool = False
) -> Split:
    """Make, audit and save the split that a hierarchy describes."""
    faults = Faults()
    with faults.collect():
        check_output(Path(out), "split")
    with faults.collect():
        made = make_split(hierarchy, data, draw, download)
    faults.raise_any()
    with locked(Path(out)):
        check_output(Path(out), "split", made.fingerprint)
        made.save(Path(out), is_output=True)
    return made


def load_split(split: PathLike | Split, *, data: PathLike | None = None) -> Split:
    """The split in a split's or a run's folder. It has `manifest`, `classes`, `fingerprint` and `summary()`.

    `data` is the folder of its pictures, if they have moved.
    """
    if not isinstance(split, Split):
        split = Split.load(Path(split, "split") if holds(Path(split), "run") else Path(split))
    return relocated(split, data)


@using_cache()
def load_dataset(split: PathLike | Split, *, image_size: int | Size | None = None, data: PathLike | None = None) -> Any:
    """A `datasets.DatasetDict` with one part per set: `id`, `image`, `label` (-1 unless known) and `lineage`.

    Banners and boxes are cropped. The pixels are kept losslessly in the cache, so `image_size` saves much space.
    """
    import datasets  # Slow to import, and little else needs it.
    import pyarrow as pa

    split = load_split(split, data=data)
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    if size is not None and min(size) < 1:
        raise InputError(f"image_size is {image_size}. Give a number of pixels, or a height and a width.")
    tree = Tree(split.classes, split.hierarchy.levels)
    label = datasets.ClassLabel(names=[tree.short_name(lineage) for lineage in split.classes])
    labels = [row.nonzero()[0].tolist() for row in split.targets()] if split.is_multi_label else split.labels()
    features = datasets.Features(
        id=datasets.Value("string"),
        image=datasets.Image(),
        label=[label] if split.is_multi_label else label,
        lineage=[datasets.Value("string")],
    )

    def example(row: Any) -> dict[str, Any]:
        stream = io.BytesIO()
        Image.fromarray(read_picture(row, split.sources, size)).save(stream, "PNG", compress_level=1)
        return {
            "id": row.id,
            "image": {"bytes": stream.getvalue(), "path": None},
            "label": row.label,
            "lineage": row.lineage,
        }

    def parts() -> Iterator[tuple[str, Any]]:
        for name, rows in split.manifest.assign(label=labels).groupby("set", sort=False):
            path = cache_folder("datasets") / f"{digest(split.fingerprint, name, size)}.arrow"
            if not path.is_file():
                schema = features.arrow_schema
                with (
                    atomic_path(path) as scratch,
                    pa.ipc.new_stream(str(scratch), schema) as writer,
                    progress(f"Reading {name}", len(rows)) as advance,
                ):
                    for item in in_threads(example, rows.itertuples()):
                        writer.write_batch(pa.RecordBatch.from_pylist([item], schema))
                        advance(1)
            yield name, datasets.Dataset.from_file(str(path))

    return datasets.DatasetDict(parts())
