"""`init`: a first hierarchy and recipe for a user's own data."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from finegrain._util.errors import InputError
from finegrain._util.io import comma_list, write_text
from finegrain._util.outputs import check_writable
from finegrain._util.paths import PathLike, data_folder
from finegrain._util.progress import log
from finegrain.api.schema import schema
from finegrain.data.boxes.yolo import is_data_file
from finegrain.data.hierarchy import Tree
from finegrain.data.labels import BoxOptions, LabelOptions, find_labels
from finegrain.data.lineage import Lineage
from finegrain.data.sources.base import FileSource
from finegrain.data.sources.boxes import Boxes
from finegrain.data.sources.folder import Folder
from finegrain.data.sources.table import LabelTable

_HIERARCHY = """\
# yaml-language-server: $schema=hierarchy.schema.json
# Which images there are, and which classes are kept out of training to play the unknown.
version: 1
name: {name}
source: {source}
# From the top of the tree down: {sizes}.{rename}
levels: {levels}{short}
# `sample` draws at random. To choose yourself, list names instead: [{example}].
# For the model that you finally ship, remove this block, so that it learns every class.
holdout:{holdout}
# Each of several draws holds out other classes, until all have had their turn.
sampling: in_turn
# Irrelevant pictures, to test whether they can be told from unknown classes.
# true_ood:
#   other: {{kind: folder, root: path/to/other/pictures}}
# Validation images also set the detector's thresholds, which want 39 or more.
val_fraction: 0.15
seed: 0
"""
_RECIPE = """\
# yaml-language-server: $schema=recipe.schema.json
# A frozen pretrained backbone with a linear head, which needs no extra.
#   finegrain run recipe.yaml --out out/first{draws}
version: 1
name: frozen-resnet18
hierarchy: hierarchy.yaml
# best.yaml is slower and much better. Remove `freeze` to train the backbone too.
model: {{backbone: resnet18, pretrained: true, image_size: [224, 224], freeze: all}}
# `finegrain list` names the other methods and scores. The first score leads the report.
method: baseline
scores: [discriminant, msp, energy, knn]
detector: {{novel: discriminant, foreign: knn, accept: 0.95}}
seed: 0
"""


_BEST = """\
# yaml-language-server: $schema=recipe.schema.json
# The detector that catches the most unknown classes. It needs the extra `transformers`, and downloads 0.9 GB.
#   finegrain run best.yaml --out out/first{draws}
version: 1
name: best
# bases/fast is four to six times as quick, downloads 88 MB, and catches fewer.
extends: bases/best
hierarchy: hierarchy.yaml
"""
_SHORT = """
# Some pictures lack a name. `pad` keeps a class that ends early, and leaves out a picture that is known only to an
# ancestor of other classes. `skip` leaves out both.
short_lineages: pad"""


def init(
    source: PathLike, out: PathLike = ".", *, levels: str | Sequence[str] | None = None, boxes: PathLike | None = None
) -> tuple[Path, Path]:
    """Write `hierarchy.yaml`, `recipe.yaml` and `best.yaml` for your own data. Returns the first two files.

    Args:
        source: Class folders, a table of labels, or a detection dataset's YAML, JSON or folder.
        out: The folder to write into.
        levels: The label columns, or names for the depths of the folders, from the top.
        boxes: A file or folder of labelled boxes. `source` is then the folder of their frames.
    """
    names = comma_list(levels)
    data, folder = Path(source).expanduser().resolve(), Path(out)
    files = folder / "hierarchy.yaml", folder / "recipe.yaml"
    check_writable(folder)
    if present := [path for path in (*files, folder / "best.yaml") if path.exists()]:
        raise InputError(*(f"{path}: this file exists. Move it away, or choose another --out." for path in present))
    if not data.exists() or (data.suffix.lower() in (".yaml", ".yml") and not is_data_file(data)):
        raise InputError(f"{source}: there is no such folder or table. Check the path.")
    labels = find_labels(data, LabelOptions(names, boxes=BoxOptions(boxes)))
    found, levels = labels.source, labels.levels
    assert isinstance(found, FileSource)
    if labels.has_short_lineages:
        log.warning("Some pictures lack a name at some level. See `short_lineages` in the hierarchy.")
    tree = Tree({record.lineage for record in labels.records if not record.dropped}, levels)
    if len(tree.leaves) < 2:
        raise InputError(f"{source}: it holds one class, and a classifier needs two. Add more classes.")
    counts = _sample_sizes(tree)
    hierarchy = _HIERARCHY.format(
        name=_quoted(found.root.name if isinstance(found, Boxes) else data.stem),
        source=_source_line(found, folder),
        short=_SHORT if labels.has_short_lineages else "",
        sizes=", ".join(f"{len(tree.at_depth(depth + 1))} at level {depth + 1}" for depth in range(len(levels))),
        rename=" Rename them as you like, here and below." if data.is_dir() else "",
        levels=f"[{', '.join(map(_quoted, levels))}]",
        example=_quoted(tree.leaves[-1][-1]),
        holdout="".join(f"\n  {_quoted(level)}: {{sample: {count}}}" for level, count in counts.items()),
    )
    write_text(files[0], hierarchy)
    write_text(files[1], _RECIPE.format(draws=" --draws 5" if counts else ""))
    write_text(folder / "best.yaml", _BEST.format(draws=" --draws 5" if counts else ""))
    schema(folder)
    return files


def _source_line(source: FileSource, folder: Path) -> str:
    """Write the source as a hierarchy has it."""
    keys = {"kind": source.kind, "root": _quoted(_relative_root(source.root, folder).as_posix())}
    if isinstance(source, Boxes):
        keys["boxes"] = _quoted(Path(os.path.relpath(source.boxes, source.root)).as_posix())
        keys |= {"cropping": "{turn: true}"} if source.cropping.turn else {}
    elif isinstance(source, LabelTable) and isinstance(source.file, Path):
        columns = ", ".join(f"{role}: {_quoted(header)}" for role, header in source.columns.items())
        keys |= {"file": _quoted(source.file.name)} | ({"columns": f"{{{columns}}}"} if columns else {})
    elif isinstance(source, Folder) and source.not_levels:
        keys["not_levels"] = str(source.not_levels)
    return f"{{{', '.join(f'{key}: {value}' for key, value in keys.items())}}}"


def _relative_root(root: Path, folder: Path) -> Path:
    """From where a hierarchy's paths start, so that it moves with its pictures."""
    try:
        return Path(os.path.relpath(root, data_folder(None, folder / "hierarchy.yaml")))
    except ValueError:  # On Windows, another drive.
        return root


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"(?!null$)([A-Za-z/]|\.\./)[\w./-]*", text) else json.dumps(text, ensure_ascii=False)


def _sample_sizes(tree: Tree) -> dict[str, int]:
    """About a sixth of each level, as far as one way to draw them is sure to exist."""
    trained: set[Lineage] = set(tree.leaves)
    counts: Counter[int] = Counter()
    for depth in range(len(tree.levels), 0, -1):
        nodes = sorted(tree.at_depth(depth), key=lambda node: len(tree.below[node]))
        for node in nodes:
            leaves = set(tree.below[node])
            keeps_sibling = trained.intersection(tree.below[node[:-1]]) - leaves
            if (
                counts[depth] < max(1, len(nodes) // 6)
                and leaves <= trained
                and keeps_sibling
                and len(trained - leaves) >= 2
            ):
                trained -= leaves
                counts[depth] += 1
    return {tree.levels[depth - 1]: counts[depth] for depth in sorted(counts) if counts[depth]}
