"""What every dataset layout provides: a list of records, and the bytes of each picture."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self
from unicodedata import normalize

from PIL import Image
from pydantic import SerializerFunctionWrapHandler, field_validator, model_serializer

from finegrain._util.config import Settings
from finegrain._util.errors import InputError
from finegrain._util.hashing import digest, digest_bytes, file_stamp
from finegrain._util.rows import ArrayRows
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.decode import Box, PictureError, Size, ValueRange
from finegrain.data.lineage import Lineage
from finegrain.data.reading import Pixels, ReadOptions

PARTITION_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Record(NamedTuple):
    id: str
    path: str
    """What the source's `read` finds the image by."""
    lineage: Lineage
    partition: str = ""
    """`train`, `val` or `test`, if the source says."""
    group: str = ""
    box: Box | None = None
    dropped: str = ""
    """Why the record cannot be used, if so."""
    attributes: tuple[str, ...] = ()
    line: int = 0
    """Its place in a table, if it comes from one."""
    stored_hash: str = ""
    """The hash of the detector's example that it stands for, if the table says."""
    chosen_by: str = ""
    """On the review page, how it came to be labelled: `random`, `hand`, `doubt` or `likeness`."""


class Source(Settings):
    kind: str
    value_range: tuple[float, float] | None = None
    """The values of 16-bit pictures that become black and white. By default, a split measures them."""

    levels: ClassVar[tuple[str, ...]] = ()
    """The levels that the layout itself names."""
    is_synthetic: ClassVar[bool] = False
    has_vectors: ClassVar[bool] = False
    """Whether it holds embeddings in place of pictures."""
    banner: ClassVar[int] = 0
    """Rows of pixels at the foot of each image that no model may see."""

    @field_validator("value_range")
    @classmethod
    def _rising(cls, ends: ValueRange | None) -> ValueRange | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("write the lowest value and then the highest, as in [0, 4095].")
        return ends

    def __getstate__(self) -> dict[str, Any]:
        """A source goes to a Slurm job without the images that it has opened."""
        state = super().__getstate__()
        return state | {"__dict__": {name: state["__dict__"][name] for name in type(self).model_fields}}

    @abstractmethod
    def records(self, levels: Sequence[str]) -> list[Record]:
        """Every image, labelled at all `levels` or at the last alone. With no levels, labels are optional."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """The encoded image."""

    @abstractmethod
    def stamp(self, path: str) -> str:
        """A cheap text that changes whenever the image does. Raises OSError for a missing one."""

    def vectors_of(self, paths: Sequence[str]) -> ArrayRows:
        raise NotImplementedError

    def attribute_records(self, at: str) -> tuple[list[str], list[Record]]:
        """The names of the attributes, and every image with those that it has."""
        raise InputError(f"{at}: a {self.kind} source has no attributes. Use a celeba or a table source.")

    def digest(self, path: str, content: bytes) -> str:
        """The identity of the image's pixels on any machine."""
        return self.reading.identity(digest_bytes(content))

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.banner, self.value_range)

    def open(self, path: str) -> bytes | Image.Image:
        """Get what is to be decoded. A picture in memory need not be encoded first."""
        return self.read(path)

    def unchanged_content(self, path: str, expected: str) -> bytes:
        """Read the image, and refuse it unless it still has the `expected` digest."""
        try:
            if self.digest(path, content := self.read(path)) != expected:
                raise PictureError("it has changed since it was first read")
        except (PictureError, OSError) as error:
            raise self.unusable(path, error) from error
        return content

    def unusable(self, path: str, reason: object) -> InputError:
        return InputError(
            f"{self.locate(path)}: cannot be used ({reason}). If the data has moved, pass its folder as --data. "
            "Otherwise restore it, or split again."
        )

    def pixels(self, content: bytes, size: Size | None, box: Box | None = None) -> Pixels:
        (pixels,) = self.reading.decode(content, [box], size)
        if isinstance(pixels, PictureError):
            raise pixels
        return pixels

    def locate(self, path: str) -> str:
        """The image, as a message names it."""
        return f"{self.kind}:{path}"

    def level_names(self) -> Sequence[str]:
        return self.levels

    def catalogue(self, levels: Sequence[str], records: Sequence[Record]) -> set[Lineage]:
        """The classes that a hierarchy may name, whether or not this copy has images of them."""
        return {record.lineage for record in records if record.lineage}

    def rooted(self, folder: Path) -> Self:
        """This source with its relative paths taken from `folder`."""
        return self

    def places_under(self, folder: Path) -> list[Self]:
        """This source at each place where its root may lie if it has moved to `folder`, the likeliest first."""
        parts = root.parts[1:] if (root := getattr(self, "root", None)) else ()
        roots = (folder.joinpath(*parts[start:]) for start in range(len(parts) + 1) if parts)
        settings = {name: getattr(self, name) for name in type(self).model_fields}
        return [self.model_validate(settings | {"root": root}) for root in roots if root.exists()]

    def found_in(self, folder: Path, is_given: bool) -> Self:
        """`rooted`. Where the absolute root of a stored file is gone, a folder that the user gave is searched."""
        root = getattr(self, "root", None)
        is_gone = is_given and root and root.is_absolute() and not root.exists()
        moved = [place for place in self.places_under(folder) if place.dump()["root"] != str(folder)] if is_gone else []
        return moved[0] if moved else self.rooted(folder)

    def download(self) -> None:
        """Fetch the data if it is missing and the layout has a public archive."""

    def skips(self, problem: Literal["missing", "broken"]) -> bool:
        return False

    def is_fork_safe(self) -> bool:
        """Tell whether several processes may read it. They would share their position in a file that is open."""
        return False


class FileSource(Source):
    """A source whose images are files below `root`."""

    root: Path
    missing: Literal["error", "skip"] = "error"
    broken: Literal["error", "skip"] = "error"

    where_to_get: ClassVar[str] = ""

    def read(self, path: str) -> bytes:
        return self.file_of(path).read_bytes()

    def is_fork_safe(self) -> bool:
        return type(self).read is FileSource.read

    def file_of(self, path: str) -> Path:
        """macOS and other systems spell accents differently, in file names and in the tables that list them."""
        spellings = [] if path.isascii() else [path, *(normalize(form, path) for form in ("NFC", "NFD"))]
        return self.root / next((spelling for spelling in spellings if (self.root / spelling).exists()), path)

    def stamp(self, path: str) -> str:
        return file_stamp(self.file_of(path))

    def locate(self, path: str) -> str:
        return str(self.root / path)

    def rooted(self, folder: Path) -> Self:
        return self.model_copy(update={"root": folder / self.root.expanduser()})

    def skips(self, problem: Literal["missing", "broken"]) -> bool:
        return getattr(self, problem) == "skip"

    def find(self, *patterns: str) -> Path | None:
        """The first match in `root`, or up to two folders below it, since some copies nest the top folder."""
        globs = (self.root.glob("*/" * depth + pattern) for depth in range(3) for pattern in patterns)
        return next((path for matches in globs for path in sorted(matches)), None)

    def absent(self, layout: str) -> InputError:
        return InputError(
            f"{self.root}: expected {layout}. {self.where_to_get}"
            "A relative `root` starts from --data, else $FINEGRAIN_DATA, else the YAML file's folder."
        )


def pick_levels(labels: Mapping[str, str], levels: Sequence[str]) -> Lineage:
    """The labels at `levels`; or the finest one alone, when the hierarchy's tree must supply the rest."""
    if levels and all(level in labels for level in levels):
        return tuple(labels[level] for level in levels)
    return (labels[levels[-1]],) if levels and levels[-1] in labels else tuple(labels.values())[-1:]


def pixel_box(x0: float, y0: float, x1: float, y1: float) -> Box:
    """Whole pixels from two corners in any order."""
    return round(min(x0, x1)), round(min(y0, y1)), round(max(x0, x1)), round(max(y0, y1))


class FrameSource(FileSource):
    cropping: Cropping = Cropping()
    """How a box is cut out. A detector remembers it."""

    @model_serializer(mode="wrap")
    def _without_plain_cropping(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Stored splits and runs are known by their settings, which had no such key."""
        return {key: value for key, value in handler(self).items() if key != "cropping" or self._is_changed}

    @property
    def _is_changed(self) -> bool:
        return self.cropping != Cropping()

    def stamp(self, path: str) -> str:
        return digest(super().stamp(path), self.cropping.dump()) if self._is_changed else super().stamp(path)

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.banner, self.value_range, self.cropping)
