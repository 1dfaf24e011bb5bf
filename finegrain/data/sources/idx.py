"""The IDX files of MNIST and its kin."""

import gzip
import io
import math
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from finegrain._util.config import Names
from finegrain._util.errors import InputError
from finegrain.data.sources.base import FileSource, Record

_PREFIXES = {"train": "train", "test": "t10k"}


class Idx(FileSource):
    kind: str = "idx"
    classes: Names = []
    """The name of each label, from 0 up. By default its number."""

    where_to_get = "Fashion-MNIST's are at https://github.com/zalandoresearch/fashion-mnist. "

    def records(self, levels: Sequence[str]) -> list[Record]:
        records = []
        for partition in _PREFIXES:
            file = self._file(partition, "labels-idx1")
            labels = _read(file, 1).tolist()
            if len(labels) != len(self._images[partition]):
                raise InputError(f"{file}: it has more or fewer labels than there are images. Download both again.")
            names = self.classes or list(map(str, range(256)))
            if max(labels, default=0) >= len(names):
                raise InputError(f"{file}: its labels go up to {max(labels)}. Name each of them in `classes`.")
            paths = (f"{partition}/{row:05}" for row in range(len(labels)))
            records += [
                Record(path, path, (names[label],), partition) for path, label in zip(paths, labels, strict=True)
            ]
        return records

    def read(self, path: str) -> bytes:
        partition, row = path.split("/")
        stream = io.BytesIO()
        Image.fromarray(self._images[partition][int(row)]).save(stream, "PPM")
        return stream.getvalue()

    def stamp(self, path: str) -> str:
        return f"{self._stamps[path.partition('/')[0]]}|{path}"

    def _file(self, partition: str, content: str) -> Path:
        name = f"{_PREFIXES[partition]}-{content}-ubyte"
        if not (file := self.find(name, f"{name}.gz")):
            raise self.absent("{train,t10k}-{images-idx3,labels-idx1}-ubyte.gz")
        return file

    @cached_property
    def _images(self) -> dict[str, NDArray[np.uint8]]:
        return {partition: _read(self._file(partition, "images-idx3"), 3) for partition in _PREFIXES}

    @cached_property
    def _stamps(self) -> dict[str, str]:
        files = {partition: self._file(partition, "images-idx3") for partition in _PREFIXES}
        return {partition: FileSource.stamp(self, str(file.absolute())) for partition, file in files.items()}


def _read(path: Path, dimensions: int) -> NDArray[np.uint8]:
    content, start = path.read_bytes(), 4 + 4 * dimensions
    try:
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    except (OSError, EOFError, zlib.error):
        content = b""
    shape = [int.from_bytes(content[place : place + 4]) for place in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) != start + math.prod(shape):
        raise InputError(f"{path}: this is not a whole IDX file of bytes. Download it again.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
