"""The folder that `discover` writes: a page that opens offline, the verdicts and a summary."""

import re
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from finegrain.config.lineage import ancestry, path_of, shared_depth
from finegrain.detector.bundle import Bundle
from finegrain.detector.reading import name_of
from finegrain.files.folders import write_info
from finegrain.files.tables import write_csv
from finegrain.runtime.atomic import atomic_path, write_text
from finegrain.runtime.hashing import digest, digest_bytes
from finegrain.runtime.progress import progress
from finegrain.runtime.threads import in_threads

MAX_SHOWN = 20_000


def write_review(folder: Path, bundle: Bundle, table: pd.DataFrame, paths: Sequence[Path]) -> None:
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
                "path": name_of(path.absolute()),
                "src": stored(bundle.reader.thumbnail(path)),
                "answer": row.answer,
            }

        groups = [_proposal(bundle, rows, stored) for _, rows in shown.groupby("cluster")]
        data = {
            "id": digest(bundle.about["key"], shown.path.tolist(), shown.cluster.fillna(0).tolist()),
            "levels": bundle.about["levels"],
            "classes": bundle.rule.classes,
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


def _proposal(bundle: Bundle, rows: pd.DataFrame, stored: Callable[[bytes], str]) -> dict[str, Any]:
    """What the page says of one proposed class. An ancestor or a name counts if most of its flagged pictures get it."""

    def majority(values: pd.Series) -> str:
        counts = values[rows.verdict == "novel"].value_counts()
        return str(counts.index[0]) if len(counts) and 2 * counts.iloc[0] > counts.sum() else ""

    named, leaf = majority(rows.lineage), rows.nearest.mode()[0]
    ancestor = next((node for own in bundle.rule.classes for node in ancestry(own) if path_of(node) == named), ())
    nearest = max((own for own in bundle.rule.classes if own[-1] == leaf), key=partial(shared_depth, ancestor))
    return {
        "nearest": nearest,
        "examples": list(map(stored, bundle.thumbnails.get(nearest, []))),
        "ancestor": ancestor,
        "suggestion": majority(rows.suggestion) if "suggestion" in rows else "",
    }
