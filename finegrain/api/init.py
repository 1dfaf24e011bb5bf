"""`init`: a first hierarchy and recipe for a user's own data."""

import json
import os
import re
from collections import Counter
from pathlib import Path

from finegrain.api.schema import schema
from finegrain.config.lineage import Lineage
from finegrain.files.folders import check_writable
from finegrain.files.tables import column_key, read_table
from finegrain.files.text import clean_name
from finegrain.runtime.atomic import write_text
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.paths import PathLike
from finegrain.sources.folder import Folder
from finegrain.sources.table import CORNERS, LabelTable
from finegrain.splits.tree import Tree

_HIERARCHY = """\
# yaml-language-server: $schema=hierarchy.schema.json
# Which images there are, and which classes are kept out of training to play the unknown.
version: 1
name: {name}
source: {source}
# From the top of the tree down: {sizes}.{rename}
levels: {levels}
# `sample` draws at random. To choose yourself, list names instead: [{example}].
# For the model that you finally ship, remove this block, so that it learns every class.
holdout:{holdout}
# Irrelevant pictures, to test whether they can be told from unknown classes.
# true_ood:
#   other: {{kind: folder, root: path/to/other/pictures}}
# Validation images also set the detector's thresholds, which want 39 or more.
val_fraction: 0.15
seed: 0
"""
_RECIPE = """\
# yaml-language-server: $schema=recipe.schema.json
# A frozen pretrained backbone with a linear head: quick, and hard to beat.
#   finegrain run recipe.yaml --out out/first{draws}
version: 1
name: frozen-resnet18
hierarchy: hierarchy.yaml
# hf:facebook/dinov2-small is slower and usually much better. Remove `freeze` to train the backbone too.
model: {{backbone: resnet18, pretrained: true, image_size: [224, 224], freeze: all}}
# `finegrain list` names the other methods and scores. The first score leads the report.
method: baseline
scores: [discriminant, msp, energy, knn]
detector: {{novel: discriminant, foreign: knn, accept: 0.95}}
seed: 0
"""


def init(source: PathLike, out: PathLike = ".") -> tuple[Path, Path]:
    """Write `hierarchy.yaml` and `recipe.yaml` for a folder of class folders, or for a table of labels."""
    data, folder = Path(source).expanduser().resolve(), Path(out)
    files = folder / "hierarchy.yaml", folder / "recipe.yaml"
    check_writable(folder)
    if present := [path for path in files if path.exists()]:
        raise InputError(*(f"{path}: this file exists. Move it away, or choose another --out." for path in present))
    if not data.exists():
        raise InputError(f"{source}: there is no such folder or table. Check the path.")
    root = data if data.is_dir() else data.parent
    is_near = root.is_relative_to(folder.resolve()) and not os.environ.get("FINEGRAIN_DATA")
    place = _quoted((root.relative_to(folder.resolve()) if is_near else root).as_posix())
    if data.is_dir():
        levels, written = _folder_levels(data), f"{{kind: folder, root: {place}}}"
        records = Folder(root=data).records(levels)
    else:
        levels, written = _table_levels(data), f"{{kind: table, root: {place}, file: {_quoted(data.name)}}}"
        records = LabelTable(root=root, file=data).records(levels)
    tree = Tree({tuple(map(clean_name, record.lineage)) for record in records}, levels)
    if len(tree.leaves) < 2:
        raise InputError(f"{source}: it holds one class, and a classifier needs two. Add more classes.")
    counts = _sample_sizes(tree)
    hierarchy = _HIERARCHY.format(
        name=_quoted(data.stem),
        source=written,
        sizes=", ".join(f"{len(tree.at_depth(depth + 1))} at level {depth + 1}" for depth in range(len(levels))),
        rename=" Rename them as you like, here and below." if data.is_dir() else "",
        levels=f"[{', '.join(map(_quoted, levels))}]",
        example=_quoted(tree.leaves[-1][-1]),
        holdout="".join(f"\n  {_quoted(level)}: {{sample: {count}}}" for level, count in counts.items()),
    )
    write_text(files[0], hierarchy)
    write_text(files[1], _RECIPE.format(draws=" --draws 5" if counts else ""))
    schema(folder)
    return files


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"(?!null$)[A-Za-z/][\w./-]*", text) else json.dumps(text, ensure_ascii=False)


def _folder_levels(root: Path) -> list[str]:
    depth = Counter(len(record.lineage) for record in Folder(root=root).records([])).most_common(1)[0][0]
    if not depth:
        raise InputError(f"{root}: its images are in no class folders. Sort them into some, or pass a table of labels.")
    return [f"level{number}" for number in range(1, depth)] + ["class"]


def _table_levels(path: Path) -> list[str]:
    """The longest chain of label columns in which each class lies within one class of the column before."""
    table = read_table(path, ["path"])
    columns = {name: [cells[column_key(name)] for _, cells in table.rows] for name in table.header}
    others = ("path", "split", "group", "id", *CORNERS)
    labels = {
        n: cells
        for n, cells in columns.items()
        if column_key(n) not in others and all(cells) and 1 < len(set(cells)) <= len(cells) / 3
    }
    if not labels:
        raise InputError(
            f"{path}: none of {listed(table.header)} looks like a label. Add a filled column of class names."
        )
    chains: list[list[str]] = []
    for name in sorted(labels, key=lambda name: len(set(labels[name]))):
        fitting = [chain for chain in chains if _nests(labels[chain[-1]], labels[name])]
        chains.append([*max(fitting, key=len, default=[]), name])
    return max(reversed(chains), key=len)


def _nests(coarse: list[str], fine: list[str]) -> bool:
    # A few names may repeat under two parents; two unrelated columns pair up far more freely.
    return len(set(coarse)) < len(set(zip(coarse, fine, strict=True))) <= 1.3 * len(set(fine))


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
