"""The folder that `discover` writes: a page that opens offline, the verdicts and a summary."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from finegrain.config.lineage import Lineage, ancestry, path_of, shared_depth
from finegrain.files.folders import write_info
from finegrain.files.tables import write_csv
from finegrain.runtime.atomic import atomic_path, write_text
from finegrain.runtime.hashing import digest, digest_bytes
from finegrain.runtime.progress import progress
from finegrain.runtime.threads import in_threads

MAX_SHOWN = 20_000


@dataclass(frozen=True)
class Reviewed:
    """What the page needs of the detector."""

    key: str
    levels: Sequence[str]
    classes: Sequence[Lineage]
    thumbnail: Callable[[Path], bytes]
    examples_of: Callable[[Lineage], Sequence[bytes]]


def write_review(folder: Path, detector: Reviewed, table: pd.DataFrame, paths: Sequence[Path]) -> None:
    unknown = table[table.cluster.notna() | table.verdict.isin(["novel", "foreign"])]
    ranked = unknown.assign(is_alone=unknown.cluster.isna()).sort_values(
        ["is_alone", "novelty"], ascending=[True, False]
    )
    shown, counts = ranked[:MAX_SHOWN], table.verdict.replace("", "broken").value_counts()
    summary = table.attrs | {
        "pictures": len(table),
        "verdicts": counts.to_dict(),
        "clusters": int(table.cluster.nunique()),
    }
    with atomic_path(folder) as scratch, progress("Making thumbnails", len(shown)) as advance:
        (scratch / "thumbnails").mkdir(parents=True)

        def stored(jpeg: bytes) -> str:
            (scratch / (name := f"thumbnails/{digest_bytes(jpeg)}.jpg")).write_bytes(jpeg)
            return name

        def picture(row: Any) -> dict[str, Any]:
            advance(1)
            path = paths[row.Index]
            return {
                "path": str(path.absolute()).encode(errors="backslashreplace").decode(),
                "src": stored(detector.thumbnail(path)),
                "answer": row.answer,
            }

        groups = [_proposal(detector, rows, stored) for _, rows in shown.groupby("cluster")]
        data = {
            "id": digest(detector.key, shown.path.tolist(), shown.cluster.fillna(0).tolist()),
            "levels": detector.levels,
            "classes": detector.classes,
            "pictures": list(in_threads(picture, shown.itertuples())),
            "places": pd.factorize(shown.cluster, sort=True)[0].tolist(),
            "groups": groups,
        }
        files = Path(__file__).parent
        page = Environment(loader=FileSystemLoader(files), autoescape=True, undefined=StrictUndefined).get_template(
            "review.html"
        )
        write_text(scratch / "index.html", page.render(data=data, summary=summary, left_out=len(ranked) - len(shown)))
        shutil.copyfile(files / "review.js", scratch / "review.js")
        write_csv(scratch / "verdicts.csv", table)
        write_info(scratch, "summary", summary)
        used = {path.name for path in (scratch / "thumbnails").iterdir()}
    for path in (folder / "thumbnails").glob("*.jpg"):
        if path.name not in used and re.fullmatch(r"[0-9a-f]{32}", path.stem):
            path.unlink()


def _proposal(detector: Reviewed, rows: pd.DataFrame, stored: Callable[[bytes], str]) -> dict[str, Any]:
    """What the page says of one proposed class. An ancestor or a name counts if most of its flagged pictures get it."""

    def majority(values: pd.Series) -> str:
        counts = values[rows.verdict == "novel"].value_counts()
        return str(counts.index[0]) if len(counts) and 2 * counts.iloc[0] > counts.sum() else ""

    named, leaf = majority(rows.lineage), rows.nearest.mode()[0]
    ancestor = next((node for known in detector.classes for node in ancestry(known) if path_of(node) == named), ())
    nearest = max((known for known in detector.classes if known[-1] == leaf), key=partial(shared_depth, ancestor))
    return {
        "nearest": nearest,
        "examples": list(map(stored, detector.examples_of(nearest))),
        "ancestor": ancestor,
        "suggestion": majority(rows.suggestion) if "suggestion" in rows else "",
    }
