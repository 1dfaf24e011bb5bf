"""YAML files, read as plain data that remembers where each value was written.

Every scalar stays text, so `007` and `No` remain names; the settings classes make the numbers.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from finegrain._util.errors import Faults, InputError
from finegrain._util.io import clean_name, read_text, write_text

MAX_BYTES = 4_000_000
MAX_DEPTH = 40
MAX_VALUES = 300_000

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Place:
    label: str
    file: Path | None = None


@dataclass
class Document:
    data: dict[str, Any]
    places: dict[Keys, Place] = field(default_factory=dict)

    def place(self, *keys: str | int) -> Place:
        """Where the value at `keys` was written, or else its nearest parent."""
        while keys and keys not in self.places:
            keys = keys[:-1]
        return self.places[keys]

    def at(self, *keys: str | int) -> str:
        """The start of a message: `mine.yaml:9: holdout.variant`."""
        dotted = ".".join(key for key in keys if isinstance(key, str))
        return self.place(*keys).label + (f": {dotted}" if dotted else "")

    def part(self, *keys: str | int) -> "Document":
        data: Any = self.data
        for key in keys:
            data = data[key]
        inside = {path[len(keys) :]: place for path, place in self.places.items() if path[: len(keys)] == keys}
        return Document(data, {(): self.place(*keys), **inside})

    def without(self, *keys: str) -> "Document":
        return Document({key: value for key, value in self.data.items() if key not in keys}, self.places)

    def overlaid(self, top: "Document") -> "Document":
        """`top` laid over this document. Mappings merge, and anything else is replaced."""
        return Document(_merge(self.data, top.data, nested=False), self.places | top.places)


def _merge(base: Any, top: Any, nested: bool = True) -> Any:
    if not isinstance(top, dict):
        return top
    if isinstance(base, str):
        base = {"name": base}
    if not isinstance(base, dict):
        return top
    # Another method or source starts afresh: the settings of the first would not fit it.
    if nested and any(tag in top and top[tag] != base.get(tag, top[tag]) for tag in ("name", "kind", "extends")):
        return top
    return base | {key: _merge(base.get(key), value) for key, value in top.items()}


def read_document(path: Path) -> Document:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: over {MAX_BYTES:,} bytes. Keep long label lists in a `table` source.")
    reader = _Reader(str(path), path)
    data = reader.read(_without_tabs(read_text(path)), ())
    if not isinstance(data, dict):
        raise InputError(f"{path}:1: expected `key: value` lines. See a shipped example with `finegrain list`.")
    return Document(data, reader.places | {(): Place(str(path), path)})


def _without_tabs(text: str) -> str:
    """Indents of tabs alone have one meaning. Where they mix with spaces they stay, and are refused."""
    if not re.search(r"^\t* +\t*[^\s#]", text, re.MULTILINE):
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    return re.sub(r"^([ \t]*)(.*)", lambda line: line[1] + line[2].replace("\t", " "), text, flags=re.MULTILINE)


def nested(keys: Sequence[str], value: Any, place: Place) -> Document:
    """The document that sets one value."""
    for key in reversed(keys):
        value = {key: value}
    return Document(value, {tuple(keys): place})


def parse_override(assignment: str) -> Document:
    """The document that `--set train.lr=3e-4` stands for."""
    dotted, equals, text = assignment.partition("=")
    keys = tuple(dotted.strip().split("."))
    if not equals or not all(keys):
        raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set train.epochs=4.")
    reader = _Reader(f"--set {assignment}", None)
    document = nested(keys, reader.read(text, keys), Place(reader.label))
    return Document(document.data, reader.places | document.places)


def write_document(path: Path, data: dict[str, Any]) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # Quotes `No` and `007`, so that older readers agree with us.
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 120
    stream = io.StringIO()
    yaml.dump(data, stream)
    write_text(path, stream.getvalue().removeprefix("%YAML 1.1\n---\n"))


def read_back(path: Path) -> dict[str, Any]:
    """What `write_document` wrote, with its numbers as numbers."""
    data: dict[str, Any] = YAML(typ="safe", pure=True).load(_without_tabs(read_text(path)))
    return data


class _Reader:
    def __init__(self, label: str, file: Path | None) -> None:
        self.label, self.file = label, file
        self.places: dict[Keys, Place] = {}
        self.faults = Faults()
        self.values = 0

    def read(self, text: str, keys: Keys) -> Any:
        try:
            depth = 0
            for event in YAML(typ="base", pure=True).parse(text):
                self.values += isinstance(event, NodeEvent)
                depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
                self._check_limits(depth, event)
            self.values = 0
            root = YAML(typ="base", pure=True).compose(text)
        except MarkedYAMLError as error:
            fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Check the indents and quotes."
            raise InputError(f"{self._line(error.problem_mark)}: not valid YAML: {error.problem}. {fix}") from error
        except YAMLError as error:
            raise InputError(f"{self.label}: not valid YAML: {error}. Save it as plain text.") from error
        data = None if root is None else self._convert(root, keys, may_be_null=True)
        self.faults.raise_any()
        return data

    def _line(self, mark: Any) -> str:
        return f"{self.label}:{mark.line + 1}" if self.file else self.label

    def _check_limits(self, depth: int, node: Any) -> None:
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(
                f"{self._line(node.start_mark)}: more than {MAX_DEPTH} levels of nesting or {MAX_VALUES:,} values, "
                "with aliases expanded. Look for an alias that repeats itself."
            )

    def _convert(self, node: Any, keys: Keys, may_be_null: bool = False) -> Any:
        self.values += 1
        self._check_limits(len(keys), node)
        if isinstance(node, ScalarNode):
            is_null = may_be_null and not node.style and node.value in ("", "~", "null")
            return None if is_null else clean_name(node.value)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self.places[(*keys, index)] = Place(self._line(item.start_mark), self.file)
            return [self._convert(item, (*keys, index)) for index, item in enumerate(node.value)]
        data = {}
        for name, (key, value) in self._entries(node, len(keys)).items():
            self.places[(*keys, name)] = Place(self._line(key.start_mark), self.file)
            data[name] = self._convert(value, (*keys, name), may_be_null=True)
        return data

    def _entries(self, node: Any, depth: int) -> dict[str, tuple[Any, Any]]:
        self.values += 1
        self._check_limits(depth, node)
        if not isinstance(node, MappingNode):
            raise InputError(f"{self._line(node.start_mark)}: `<<` merges mappings only. Point it at one.")
        merged: dict[str, tuple[Any, Any]] = {}
        written: dict[str, tuple[Any, Any]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise InputError(f"{self._line(key.start_mark)}: a key must be a name. Put it in quotes.")
            name = clean_name(key.value)
            if name == "<<" and not key.style:
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(parent, depth + 1) | merged
            elif name in written:
                first = written[name][0].start_mark.line + 1
                self.faults.add(f"{self._line(key.start_mark)}: '{name}' is already set on line {first}. Keep one.")
            else:
                written[name] = (key, value)
        return merged | written
