"""The text files of `id value` lines that research datasets come with."""

import re
from pathlib import Path

from finegrain._util.errors import InputError
from finegrain._util.io import read_text


class Listing:
    """A file of `id value` lines, where the value may hold spaces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, str] = {}
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            match line.strip().split(maxsplit=1):
                case [image, value] if image not in self.values:
                    self.values[image] = value
                case [_, *_]:
                    raise InputError(f"{path}:{number}: expected a new id and its label. Restore the official file.")

    def __getitem__(self, image: str) -> str:
        if image not in self.values:
            raise InputError(f"{self.path}: image {image} is not listed. Restore the official file.")
        return self.values[image]

    def numbers(self, image: str, count: int) -> list[float]:
        cells = self[image].split()
        if len(cells) != count or not all(re.fullmatch(r"-?\d+(\.\d*)?", cell) for cell in cells):
            raise InputError(f"{self.path}: image {image} needs {count} numbers. Restore the official file.")
        return list(map(float, cells))
