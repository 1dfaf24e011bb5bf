"""The folder that `discover` and `sort` write: a page that opens offline, a table and a summary."""

import base64
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor

from finegrain._util.hashing import digest
from finegrain._util.html import rendered
from finegrain._util.io import write_text
from finegrain._util.outputs import output_folder, write_info
from finegrain._util.tables import write_csv
from finegrain.data.boxes.box import EXTENT, ORIENTED, extent_of
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.imageset import ImageSet
from finegrain.data.sources.given import PictureList
from finegrain.review.pictures import Shown, View, Viewer

MAX_SHOWN = 50_000
UNGROUPED, KNOWN = "ungrouped", "known"
_SCRIPTS = (
    "batch", "sight", "work", "views", "table", "names", "search", "picker", "viewer", "sections", "actions", "main",
)  # fmt: skip


@dataclass(frozen=True)
class Page:
    title: str
    sentences: list[str]
    next_command: str
    images: ImageSet
    """Those that it shows, in their order."""
    facts: pd.DataFrame
    """What its scripts know of each. `place` is a key of `proposals`, `UNGROUPED` or `KNOWN`."""
    points: Tensor
    """Unit vectors that are near where the pictures are alike."""
    proposals: dict[Any, dict[str, Any]]
    """The `ancestor` of each proposed group, and the `remarks` on it."""
    about: dict[str, Any]
    """The `detector`'s key, its `levels` and `classes`, and the names of the `samples`."""
    examples: dict[int, list[bytes]] = field(default_factory=dict)
    """JPEGs, by the position of their class."""
    like: tuple[list[bytes], Tensor] | None = None
    """Outside examples to search by, and their points."""


def write_page(folder: Path, page: Page, tables: dict[str, pd.DataFrame], summary: dict[str, Any]) -> None:
    images, reading, files = page.images, page.images.reading, Path(__file__).parent
    pictures = [
        Shown(Path(cast(PictureList, images.sources[""]).pictures[int(row.path)]), row.box)
        for row in images.table.itertuples()
    ]
    with output_folder(folder) as scratch:
        shutil.copytree(files / "static", scratch / "page", copy_function=shutil.copyfile)
        viewer = Viewer(reading.banner, reading.value_range, reading.cropping or Cropping()).storing_in(scratch)
        views = viewer.views(pictures, (page.facts.place != KNOWN).tolist())
        keys = pd.Series([view.key for view in views], page.facts.index, dtype=object).groupby(
            page.facts.place.astype(str)
        )
        ids = {place: f"p{digest(sorted(keys.get_group(str(place))))[:12]}" for place in page.proposals}
        rows, relative = page.facts.to_dict("records"), _paths_from(folder)
        data = page.about | {
            "folder": _as_text(folder.resolve()),
            "examples": {index: list(map(viewer.stored, jpegs)) for index, jpegs in page.examples.items()},
            "boxColumns": _box_columns(pictures),
            "proposals": [{"id": ids[place]} | proposal for place, proposal in page.proposals.items()],
            "pictures": [
                _picture(
                    facts | {"place": ids.get(facts["place"], facts["place"])}, relative(picture.path), picture, view
                )
                for facts, picture, view in zip(rows, pictures, views, strict=True)
            ],
            "vectors": _packed(page.points),
            "like": page.like
            and {"pictures": list(map(viewer.stored, page.like[0])), "vectors": _packed(page.like[1])},
        }
        texts = {"title": page.title, "sentences": page.sentences, "next_command": page.next_command}
        html = rendered(files / "review.html", data=data, scripts=[f"{name}.js" for name in _SCRIPTS], **texts)
        write_text(scratch / "index.html", html)
        for name, table in tables.items():
            write_csv(scratch / name, table)
        write_info(scratch, "summary", summary)


def _packed(points: Tensor) -> str:
    return base64.b64encode(np.rint(points.numpy() * 127).astype(np.int8).tobytes()).decode()


def _as_text(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()


def _box_columns(pictures: Sequence[Shown]) -> list[str]:
    corners = max((len(picture.box or ()) for picture in pictures), default=0)
    return [*EXTENT, *ORIENTED][: {0: 0, 4: 4, 8: 12}[corners]]


def _paths_from(folder: Path) -> Callable[[Path], Path]:
    @cache
    def from_page(parent: Path) -> Path:
        try:
            return Path(os.path.relpath(parent.resolve(), folder.resolve()))
        except ValueError:  # On Windows, another drive.
            return parent.absolute()

    return lambda path: from_page(path.parent) / path.name


def _picture(facts: dict[Any, Any], path: Path, picture: Shown, view: View) -> dict[str, Any]:
    found = {"key": view.key, "src": view.src, "size": view.size, "isWhole": view.is_whole, "path": _as_text(path)}
    if picture.box:
        box = [*extent_of(picture.box), *(picture.box if len(picture.box) == 8 else ())]
        found |= {"box": box, "frame": view.frame}
    return found | {name: value for name, value in facts.items() if value is not None}
