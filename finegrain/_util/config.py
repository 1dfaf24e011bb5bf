"""Validated settings, the registries of plug-ins, and overrides from the command line."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from finegrain._util.errors import Faults, InputError, suggest
from finegrain._util.yaml import Document, Keys, Place, nested, parse_override


def _supported(version: int) -> int:
    if version > 1:
        raise ValueError(f"format version {version} is newer than this finegrain reads (1). Upgrade finegrain.")
    return version


def as_list(value: Any) -> Any:
    """Lets a user write one item without brackets."""
    return [value] if isinstance(value, str) else value


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"there is no encoding '{name}'. Write one such as utf-8, cp1251 or shift_jis.") from None
    return name


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Version = Annotated[PositiveInt, AfterValidator(_supported)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(as_list)]


def _error(message: str, loc: Keys, value: Any, kind: str = "value_error") -> InitErrorDetails:
    return {"type": PydanticCustomError(kind, "{message}", {"message": message}), "loc": loc, "input": value}


class Settings(BaseModel):
    """Immutable settings in which an unknown key is an error with a suggestion."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(data)
        except ValidationError as error:
            details = []
            for found in error.errors():
                message = found["msg"]
                if found["type"] == "extra_forbidden" and len(found["loc"]) == 1:
                    message = f"unknown key. {suggest(str(found['loc'][0]), cls.model_fields)}"
                details.append(_error(message, found["loc"], found["input"], found["type"]))
            raise ValidationError.from_exception_data(cls.__name__, details) from None

    def dump(self, *exclude: str) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(exclude))


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], document: Document, faults: Faults) -> S:
    """Settings from a document. Faulty keys go to `faults` and are left out, so that checking can go on."""
    try:
        return kind.model_validate(document.data)
    except ValidationError as error:
        rest = copy.deepcopy(document.data)
        for found in error.errors():
            keys = _keys_in(document.data, found)
            faults.add(f"{document.at(*keys)}: {_describe(found)}")
            _remove(rest, keys)
    try:
        return kind.model_validate(rest)
    except ValidationError:
        raise InputError(*faults.found) from None


def _keys_in(data: Any, error: ErrorDetails) -> Keys:
    """The error's location, without the names that pydantic gives to the branches of a union."""
    keys: list[str | int] = []
    for key in error["loc"]:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and key in range(len(data))):
            keys.append(key)
            data = data[key]  # type: ignore[index]
    return (*keys, error["loc"][-1]) if error["type"] == "missing" else tuple(keys)


def _describe(error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        return "this is required. Add it."
    if error["type"] in ("value_error", "extra_forbidden"):
        return message
    if error["type"] in ("model_type", "dict_type"):
        message = "Input should be `key: value` pairs"
    shown = "nothing" if error["input"] is None else repr(error["input"])[:60]
    return f"{message.replace('Input should', 'this should')}, but got {shown}."


def _remove(data: Any, keys: Keys) -> None:
    while keys and isinstance(keys[-1], int):
        keys = keys[:-1]
    with suppress(LookupError, TypeError):
        for key in keys[:-1]:
            data = data[key]
        del data[keys[-1]]


def typed(value: Any) -> Any:
    """Numbers and booleans from YAML text, for arguments that are passed on to another library."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, str):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
        return {"true": True, "false": False}.get(value.lower(), value)
    return value


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaList = Annotated[list[str], BeforeValidator(split_commas)]


class Registry(Generic[S]):
    """Settings classes by the default of their `tag` field."""

    def __init__(self, what: str, tag: str, *classes: type[S]) -> None:
        self.what, self.tag = what, tag
        self._classes: dict[str, type[S]] = {}
        for cls in classes:
            self.register(cls)

    def register(self, cls: type[S]) -> type[S]:
        name = cls.model_fields[self.tag].default
        if not isinstance(name, str):
            raise InputError(f'{cls.__name__}: give it a name, as in `{self.tag}: str = "mine"`.')
        taken = self._classes.get(name, cls)
        # The same class may come again, as when a notebook cell is run twice.
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise InputError(f"{cls.__name__}: the {self.what} '{name}' exists already. Choose another name.")
        self._classes[name] = cls
        return cls

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __getitem__(self, name: str) -> type[S]:
        return self._classes[name]

    def parse(self, value: Any) -> S:
        """Settings from a bare name, or from a mapping that holds the name."""
        if type(value) in self._classes.values():
            return value
        data = {self.tag: value} if isinstance(value, str) else value
        if not isinstance(data, dict) or not isinstance(name := data.get(self.tag), str):
            raise ValueError(f"write {{{self.tag}: ...}} with one of: {', '.join(self)}.")
        if name not in self._classes:
            raise ValueError(
                f"there is no {self.what} '{name}'. {suggest(name, self)} One of your own needs --plugin FILE.py."
            )
        return self._classes[name].model_validate(data)


Overrides = Mapping[str, Any] | Sequence[str]
"""`{"train.epochs": 4}`, or `["train.epochs=4"]`."""


def override_layers(overrides: Overrides, faults: Faults) -> list[Document]:
    layers = []
    if isinstance(overrides, Mapping):
        for dotted, value in overrides.items():
            plain = str(value) if isinstance(value, Path) else value
            layers.append(nested(dotted.split("."), plain, Place(f"the setting {dotted}")))
    else:
        for assignment in as_list(overrides):
            with faults.collect():
                layers.append(parse_override(assignment))
    return layers
