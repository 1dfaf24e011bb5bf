"""Stanford Cars (Krause et al., 2013), with the MATLAB files of its development kit."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from finegrain._util.errors import InputError
from finegrain.data.sources.base import FileSource, Record, pick_levels

_ANNOTATIONS = {"train": "cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
_MAKE = re.compile(r"(AM General|Aston Martin|Land Rover|\S+) (.+)")


class StanfordCars(FileSource):
    kind: str = "stanford_cars"
    root: Path = Path("stanford-cars")
    crop: Literal["none", "box"] = "none"

    levels = ("make", "model")

    def records(self, levels: Sequence[str]) -> list[Record]:
        names = self._read("cars_meta.mat", lambda content: [_MAKE.findall(name)[0] for name in content["class_names"]])
        classes = [pick_levels(dict(zip(self.levels, name, strict=True)), levels) for name in names]

        def records_of(partition: str, content: Any) -> list[Record]:
            folder = self._find(f"cars_{partition}/cars_{partition}", f"cars_{partition}").relative_to(self.root)
            records = []
            for row in content["annotations"]:
                left, top, right, bottom = (int(row[f"bbox_{corner}"]) for corner in ("x1", "y1", "x2", "y2"))
                box = (left - 1, top - 1, right, bottom) if self.crop == "box" else None
                path, lineage = (folder / row["fname"]).as_posix(), classes[int(row["class"]) - 1]
                records.append(Record(f"cars_{partition}/{row['fname']}", path, lineage, partition, box=box))
            return records

        return [r for part, file in _ANNOTATIONS.items() for r in self._read(file, partial(records_of, part))]

    def _find(self, *patterns: str) -> Path:
        if not (path := self.find(*patterns)):
            raise self.absent(f"cars_train/, cars_test/, cars_meta.mat, {' and '.join(_ANNOTATIONS.values())}")
        return path

    def _read(self, name: str, parse: Callable[[Any], list[Any]]) -> list[Any]:
        from scipy.io import loadmat  # Slow to import, and only this source needs it.

        path = self._find(name)
        try:
            return parse(loadmat(path, simplify_cells=True))
        except InputError:
            raise
        except Exception as error:  # scipy raises many kinds.
            raise InputError(f"{path}: this is not the official file ({error!r}). Download it again.") from error
