"""JSON Schemas of settings, as users write them."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from finegrain._util.config import Registry, Settings
from finegrain.data.sources import SOURCES
from finegrain.methods import METHODS
from finegrain.models.heads import HEADS
from finegrain.scores import SCORES
from finegrain.study.splits.outliers import Outliers

Schema = dict[str, Any]

_REGISTRIES: dict[str, Registry[Any]] = {"Method": METHODS, "Score": SCORES, "Source": SOURCES, "HeadSettings": HEADS}
_NAME: Schema = {"type": ["string", "number", "boolean"]}  # An editor takes 747 for a number.


def schema_of(settings: type[Settings]) -> Schema:
    """Whole in itself, with no references."""
    generator = _Generator()
    generator.root = settings
    found = generator.generate(settings.__pydantic_core_schema__)
    definitions = found.pop("$defs", {})

    def inlined(value: Any) -> Any:
        if isinstance(value, dict):
            rest = {key: inlined(item) for key, item in value.items() if key != "$ref"}
            return inlined(definitions[value["$ref"].rpartition("/")[2]]) | rest if "$ref" in value else rest
        return list(map(inlined, value)) if isinstance(value, list) else value

    return inlined(found)


def _one_of(registry: Registry[Any], **further: Schema) -> Schema:
    members = [schema_of(registry[name]) for name in registry]
    for name, member in zip(registry, members, strict=True):
        member["properties"] |= {registry.tag: {"const": name}} | further
    return {"anyOf": [{"enum": list(registry)}, *members]}


class _Generator(GenerateJsonSchema):
    """Describes what users write, which allows short forms, and leaves keys to the recipe that it extends."""

    root: type[Settings]

    def model_schema(self, schema: Any) -> Schema:
        kind = schema["cls"]
        if kind is Outliers:
            return _one_of(SOURCES, exclude={"anyOf": [_NAME, {"type": "array", "items": _NAME}]})
        if kind is not self.root and kind.__name__ in _REGISTRIES:
            registry = _REGISTRIES[kind.__name__]
            is_nested = issubclass(self.root, kind)  # The parts of `combined`, whose schema would never end.
            return {"anyOf": [{"enum": list(registry)}, {"type": "object"}]} if is_nested else _one_of(registry)
        return super().model_schema(schema)

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        return dict(_NAME)

    def function_before_schema(self, schema: Any) -> Schema:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if isinstance(getattr(function, "__self__", None), Registry | type):
            return inner
        return {"anyOf": [inner, _NAME, *([inner["items"]] if "items" in inner else [])]}

    def tagged_union_schema(self, schema: Any) -> Schema:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def tuple_schema(self, schema: Any) -> Schema:
        found = super().tuple_schema(schema)
        return found | {"items": found.pop("prefixItems")[0]}
