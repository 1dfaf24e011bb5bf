"""Verdicts as class folders of links to the pictures."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from finegrain._util.errors import InputError
from finegrain._util.io import atomic_path
from finegrain._util.outputs import check_writable
from finegrain.data.lineage import Lineage, ancestry, path_of


def check_folders(out: Path) -> None:
    """People move the links to correct them, so an earlier folder is never replaced."""
    check_writable(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: this is not an empty folder. Choose another --out, or delete it.")


def write_folders(out: Path, verdicts: pd.DataFrame, classes: Sequence[Lineage]) -> None:
    """A known picture goes under its lineage, and any other under `_novel` or `_foreign`."""
    nodes = {path_of(node): node for lineage in classes for node in (*ancestry(lineage), lineage)}
    with atomic_path(out) as scratch:
        scratch.mkdir()
        for number, row in enumerate(verdicts[verdicts.verdict != ""].itertuples()):
            names = [f"_{row.verdict}"] * (row.verdict != "known") + list(nodes.get(row.lineage, ()))
            folder, picture = scratch.joinpath(*map(_as_folder, names)), Path(row.path).absolute()
            folder.mkdir(parents=True, exist_ok=True)
            link = folder / (
                f"{picture.stem}-{number}{picture.suffix}" if os.path.lexists(folder / picture.name) else picture.name
            )
            link.symlink_to(picture)


def _as_folder(name: str) -> str:
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|\.$', "_", name)
