"""CelebA (Liu et al., 2015), in the official layout or Kaggle's, labelled by attribute rules."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from finegrain._util.config import Names
from finegrain._util.errors import InputError, suggest
from finegrain._util.io import read_text
from finegrain._util.progress import log
from finegrain.data.lineage import Lineage
from finegrain.data.sources.base import FileSource, Record, pick_levels

_PARTITIONS = {"0": "train", "1": "val", "2": "test"}


class CelebA(FileSource):
    kind: str = "celeba"
    root: Path = Path("celeba")
    rules: dict[str, dict[str, Names]] = {}
    """For each level, its classes and the attributes (or `not Attribute`) they require. The first match wins."""

    where_to_get = "Get the aligned images from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or Kaggle. "

    def level_names(self) -> Sequence[str]:
        return list(self.rules)

    def records(self, levels: Sequence[str]) -> list[Record]:
        if levels and not self.rules:
            raise InputError(
                f"{self.root}: CelebA has no classes of its own. Add `rules`, as the shipped `celeba` does."
            )

        def labelled(face: Record) -> Record:
            labels = {level: _first_match(rules, face.attributes) for level, rules in self.rules.items()}
            if not all(labels.values()):
                return face._replace(attributes=(), dropped="matches no rule")
            return face._replace(attributes=(), lineage=pick_levels(labels, levels))

        return list(map(labelled, self._faces(is_partitioned=bool(levels))[1]))

    def attribute_records(self, at: str) -> tuple[list[str], list[Record]]:
        return self._faces(is_partitioned=True)

    def _faces(self, is_partitioned: bool) -> tuple[list[str], list[Record]]:
        attribute_file = self.find("list_attr_celeba.txt", "list_attr_celeba.csv")
        images = self.find("img_align_celeba/img_align_celeba", "img_align_celeba")
        if not attribute_file or not images:
            raise self.absent("img_align_celeba/*.jpg, list_attr_celeba.txt (or .csv) and identity_CelebA.txt")
        names, faces = self._attributes(attribute_file)
        partitions = _column(self.find("list_eval_partition.txt", "list_eval_partition.csv"), faces)
        identities = _column(self.find("identity_CelebA.txt"), faces)
        if is_partitioned and not identities:
            log.warning(
                "%s has no identity_CelebA.txt, so a person may be on both sides of any partition that is drawn. "
                "Add that file from the official download.",
                self.root,
            )
        folder = images.relative_to(self.root).as_posix()
        return names, [
            Record(
                file,
                f"{folder}/{file}",
                (),
                _PARTITIONS.get(partitions.get(file, ""), ""),
                identities.get(file, ""),
                attributes=present,
            )
            for file, present in faces.items()
        ]

    def catalogue(self, levels: Sequence[str], records: Sequence[Record]) -> set[Lineage]:
        return {
            pick_levels(dict(zip(self.rules, names, strict=True)), levels) for names in product(*self.rules.values())
        }

    def _attributes(self, path: Path) -> tuple[list[str], dict[str, tuple[str, ...]]]:
        """The attributes that each face has. The count on the first line is often wrong, and is not used."""
        rows = [(line, cells) for line, cells in _rows(path) if len(cells) > 1 or not cells[0].isdecimal()]
        names = [name for name in rows[0][1] if name != "image_id"] if rows else []
        required = {
            need.removeprefix("not ") for rules in self.rules.values() for rule in rules.values() for need in rule
        }
        if unknown := sorted(required.difference(names)):
            raise InputError(
                *(
                    f"{path}: `rules` uses '{name}', which is no attribute here. {suggest(name, names)}"
                    for name in unknown
                )
            )
        faces = {}
        for line, (file, *values) in rows[1:]:
            if len(values) != len(names) or not set(values) <= {"1", "-1"} or file in faces:
                raise InputError(
                    f"{path}:{line}: expected a new file name and {len(names)} values of 1 or -1. Correct it."
                )
            faces[file] = tuple(name for name, value in zip(names, values, strict=True) if value == "1")
        return names, faces


def _first_match(rules: dict[str, list[str]], attributes: tuple[str, ...]) -> str:
    def holds(need: str) -> bool:
        return need.removeprefix("not ") not in attributes if need.startswith("not ") else need in attributes

    return next((name for name, needs in rules.items() if all(map(holds, needs))), "")


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    lines = enumerate(read_text(path).splitlines(), start=1)
    return [(number, re.split(r"[\s,]+", line.strip())) for number, line in lines if line.strip()]


def _column(path: Path | None, faces: dict[str, tuple[str, ...]]) -> dict[str, str]:
    if path is None:
        return {}
    values = {cells[0]: cells[1] for _, cells in _rows(path) if len(cells) == 2}
    if absent := next((file for file in faces if file not in values), None):
        raise InputError(f"{path}: {absent} is not listed. Restore the official file.")
    return values
