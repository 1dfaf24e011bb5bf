"""`list`: what ships."""

import builtins
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finegrain._util.config import as_list
from finegrain._util.errors import InputError, suggest
from finegrain._util.io import write_text
from finegrain._util.paths import PathLike, Shelf, shelf_folder, shipped
from finegrain._util.yaml import read_document

_SHELVES: tuple[Shelf, ...] = ("hierarchies", "recipes")


def list(name: str | None = None, *, copy: PathLike | None = None) -> str:
    """Describe all that ships, or give the text of one file. `copy` puts it, and those it needs, in a folder."""
    if name is None:
        if copy is not None:
            raise InputError("--copy: name what to copy, as in `finegrain list quickstart --copy mine`.")
        return _catalogue()
    wanted = name.removesuffix(".yaml")
    found = [
        (shelf, path) for shelf in _SHELVES for key, path in shipped(shelf).items() if wanted in (key, f"{shelf}/{key}")
    ]
    if not found:
        raise InputError(
            f"Nothing named '{name}' ships. {suggest(name, [key for s in _SHELVES for key in shipped(s)])}"
        )
    if copy is None:
        return "\n".join(
            f"# {shelf}/{wanted.removeprefix(f'{shelf}/')}.yaml\n{path.read_text('utf-8')}" for shelf, path in found
        )
    return _copy({link for shelf, path in found for link in _needed(shelf, path)}, Path(copy))


def _catalogue() -> str:
    from finegrain.methods import METHODS  # These load torch, which printing one file does without.
    from finegrain.scores import SCORES

    lines = []
    for shelf in _SHELVES:
        width = max(map(len, shipped(shelf)))
        firsts = {key: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for key, path in shipped(shelf).items()}
        lines += [f"{shelf.capitalize()}:", *(f"  {key:{width}}  {first}" for key, first in firsts.items()), ""]
    named = (("Methods", METHODS), ("Scores", SCORES))
    return "\n".join(
        lines + [textwrap.fill(f"{title}: {', '.join(names)}", 110, subsequent_indent="  ") for title, names in named]
    )


def _needed(shelf: Shelf, path: Path) -> Iterator[tuple[Shelf, Path]]:
    yield shelf, path.resolve()
    data: dict[str, Any] = read_document(path).data if shelf == "recipes" else {}
    for reference in (*as_list(data.get("extends") or []), *as_list(data.get("init") or []), *data.get("compare", [])):
        yield from _needed("recipes", path.parent / reference)
    if "hierarchy" in data:
        yield "hierarchies", shipped("hierarchies")[data["hierarchy"]]


def _copy(files: set[tuple[Shelf, Path]], folder: Path) -> str:
    texts = {}
    for shelf, path in sorted(files):
        inside, text = path.relative_to(shelf_folder(shelf).resolve()), path.read_text("utf-8")
        if hierarchy := read_document(path).data.get(
            "hierarchy"
        ):  # The copy must follow edits to the copied hierarchy.
            beside = "../" * len(inside.parts) + f"hierarchies/{hierarchy}.yaml"
            text = text.replace(f"\nhierarchy: {hierarchy}", f"\nhierarchy: {beside}")
        texts[folder / shelf / inside] = text
    changed: builtins.list[Path] = [p for p, text in texts.items() if p.exists() and p.read_bytes() != text.encode()]
    if changed:
        raise InputError(*(f"{path}: this file exists and differs. Copy into another folder." for path in changed))
    for path, text in texts.items():
        write_text(path, text)
    return "\n".join(f"Wrote {path}" for path in texts)
