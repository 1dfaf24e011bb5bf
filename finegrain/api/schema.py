"""`schema`: files from which editors complete and check recipes and hierarchies."""

from pathlib import Path

from finegrain._util.io import write_json
from finegrain._util.outputs import check_writable, output_file
from finegrain._util.paths import PathLike
from finegrain.data.hierarchy import Hierarchy
from finegrain.study.plan.recipe import Recipe
from finegrain.study.plan.schema import Schema, schema_of

_READ_BEFORE_VALIDATION: dict[str, Schema] = {
    "extends": {"type": ["string", "null"], "description": "A recipe to start from."},
    "compare": {"type": ["array", "string", "null"], "items": {"type": "string"}, "description": "A study's recipes."},
    "grid": {"type": ["object", "null"], "description": "Keys, each with the values to try."},
    "init": {"anyOf": [{"type": ["string", "null"]}, {"$ref": "#"}], "description": "Whose weights to start from."},
}


def schema(out: PathLike = ".") -> tuple[Path, Path]:
    """Write `hierarchy.schema.json` and `recipe.schema.json`. They cover the registered methods and scores too."""
    folder, recipe = Path(out), schema_of(Recipe)
    check_writable(folder)
    recipe["properties"] |= _READ_BEFORE_VALIDATION
    files = folder / "hierarchy.schema.json", folder / "recipe.schema.json"
    for path, described in zip(files, (schema_of(Hierarchy), recipe), strict=True):
        with output_file(path) as scratch:
            write_json(scratch, {"$schema": "http://json-schema.org/draft-07/schema#"} | described)
    return files
