"""How good a detector is: the figures of `estimate.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from finegrain.measures.ranges import Figure

VERSION = 1
_FIGURES = ("accuracy", "accepted", "caught", "auroc", "recognised")
_WITH_POOL = (*_FIGURES, "caught_in_pool")
Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """Each has its `value` and its `interval`, and is None if it could not be measured."""

    accuracy: Figure | None = None
    """The share of known pictures whose nearest class is the right one."""
    accepted: Figure | None = None
    """The share of known pictures that are called known."""
    caught: Figure | None = None
    """The share of a new class's pictures that are not called known, if no pool holds that class."""
    caught_in_pool: Figure | None = None
    """The same for a new class that the unlabelled pictures hold."""
    auroc: Figure | None = None
    recognised: Figure | None = None
    """The share of known pictures that are both accepted and named rightly."""

    def figures(self) -> dict[str, Any]:
        """The measured ones, by name."""
        return {name: figure for name in _WITH_POOL if (figure := getattr(self, name))}

    def to_json(self) -> Json:
        measured = self.figures()
        intervals = {name: list(figure.interval or ()) for name, figure in measured.items()}
        return {name: figure.value for name, figure in measured.items()} | {"intervals": intervals}

    @staticmethod
    def read(data: Mapping[str, Any]) -> dict[str, Any]:
        intervals = data.get("intervals", {})
        return {n: Figure(data[n], tuple(intervals.get(n, ())) or None) for n in _WITH_POOL if data.get(n) is not None}


@dataclass(frozen=True, kw_only=True)
class Branch(Figures):
    """The figures for a whole new branch at one level of the tree."""

    level: str


@dataclass(frozen=True, kw_only=True)
class Across(Figures):
    """The figures for pictures from another day, site or camera."""

    unit: str
    units: int
    is_clearly_lower: bool


@dataclass(frozen=True, kw_only=True)
class Unknowns(Figures):
    """What hiding classes in turn has shown."""

    hidden_classes: int = 0
    new_classes: int = 0
    """How many new classes the ranges are for."""
    curve: Sequence[Sequence[float]] = ()
    """Pairs of the share accepted and the share then caught."""
    caught_by_class: Mapping[str, float] = field(default_factory=dict)
    branches: Sequence[Branch] = ()

    def to_json(self) -> Json:
        return super().to_json() | {name: getattr(self, name) for name in _OF_UNKNOWNS}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Unknowns":
        return Unknowns(**Figures.read(data), **{name: data[name] for name in _OF_UNKNOWNS if name in data})


_OF_UNKNOWNS = ("hidden_classes", "new_classes", "curve", "caught_by_class")


@dataclass(frozen=True)
class ClassFigures:
    name: str
    pictures: int
    objects: int
    judged: int
    """How many pictures its shares come from."""
    accuracy: float | None
    accepted: float | None
    recognised: float | None
    mistaken_for: Mapping[str, float]
    caught: float | None


@dataclass(frozen=True)
class DoubtfulLabel:
    id: str
    hash: str
    label: str
    rival: str
    doubt: float
    """The log-odds of the rival class against the label."""


@dataclass(frozen=True)
class PoolPicture:
    id: str
    hash: str


@dataclass(frozen=True)
class Crowd:
    """Unlabelled pictures that resemble each other and no labelled one: perhaps a new class."""

    pictures: int
    nearest: str
    """The known class that most of them are nearest to."""
    typical: Sequence[PoolPicture]


@dataclass(frozen=True)
class PoolFigures:
    """What the unlabelled pictures seem to hold."""

    pictures: int
    distinct: int = 0
    """Without copies and the later frames of bursts. The shares and the crowds are of these."""
    is_used: bool = False
    is_from_elsewhere: bool = False
    novel: float | None = None
    foreign: float | None = None
    crowds: Sequence[Crowd] = ()
    to_label: Sequence[PoolPicture] = ()
    """If it is from elsewhere: pictures that stand for all that look new."""

    @property
    def shown(self) -> list[PoolPicture]:
        return [*self.to_label, *(picture for crowd in self.crowds for picture in crowd.typical)]

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "PoolFigures":
        def pictures(rows: Sequence[Json]) -> list[PoolPicture]:
            return [PoolPicture(**row) for row in rows]

        crowds = [Crowd(**row | {"typical": pictures(row["typical"])}) for row in data["crowds"]]
        return PoolFigures(**{**data, "crowds": crowds, "to_label": pictures(data["to_label"])})


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate(Figures, dict[str, Any]):
    """How good a detector is. It is also the dictionary of `estimate.json`, which is empty if nothing was measured.

    Examples:
        >>> detector.estimate.caught.value == detector.estimate["caught"]
        True
    """

    accept: float = 0.0
    basis: Literal["examples", "chosen", "calibration", "calibration with new classes"] = "examples"
    """Which pictures the figures come from. `chosen` ones are no fair sample, and their figures are not shown."""
    judged: int = 0
    pictures: int = 0
    objects: int = 0
    grouped: Mapping[str, int] = field(default_factory=dict)
    hidden_classes: int = 0
    new_classes: int = 0
    branches: Sequence[Branch] = ()
    curve: Sequence[Sequence[float]] = ()
    classes: Sequence[ClassFigures] = ()
    doubtful: Sequence[DoubtfulLabel] = ()
    across: Sequence[Across] = ()
    holds_across: str | None = None
    """The unit whose figures lead, since they are clearly lower."""
    alike: Figures | None = None
    """In that case, the figures for pictures taken like the examples."""
    pool: PoolFigures | None = None

    def __post_init__(self) -> None:
        self.update(self.to_json() if self.accuracy else {})

    @property
    def confusion(self) -> dict[str, Mapping[str, float]]:
        """For each class, the classes that it is most often taken for."""
        return {row.name: row.mistaken_for for row in self.classes}

    def to_json(self) -> Json:
        plain = ("accept", "basis", "judged", "pictures", "objects", "hidden_classes", "new_classes", "holds_across")
        return {
            "version": VERSION,
            **dict.fromkeys(_FIGURES) | Figures.to_json(self),
            **{name: getattr(self, name) for name in plain},
            "is_calibrated": self.basis.startswith("calibration"),
            "grouped": dict(self.grouped),
            "branches": [{"level": branch.level} | branch.to_json() for branch in self.branches],
            "curve": list(map(list, self.curve)),
            "classes": list(map(asdict, self.classes)),
            "doubtful": list(map(asdict, self.doubtful)),
            "across": [
                a.to_json() | {"units": a.units, "is_clearly_lower": a.is_clearly_lower, "unit": a.unit}
                for a in self.across
            ],
            **({"alike": dict.fromkeys(_FIGURES) | self.alike.to_json()} if self.alike else {}),
            **({"pool": asdict(self.pool)} if self.pool else {}),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Estimate":
        def parsed(kind: Any, row: Mapping[str, Any]) -> Any:
            return kind(**{own.name: row[own.name] for own in fields(kind) if own.name in row} | Figures.read(row))

        parts = {
            "basis": data.get("basis", "calibration" if data.get("is_calibrated") else "examples"),
            "branches": [parsed(Branch, row) for row in data["branches"]],
            "across": [parsed(Across, row) for row in data["across"]],
            "classes": [ClassFigures(**row) for row in data["classes"]],
            "doubtful": [DoubtfulLabel(**row) for row in data["doubtful"]],
            "alike": parsed(Figures, data["alike"]) if data.get("alike") else None,
            "pool": PoolFigures.from_json(data["pool"]) if data.get("pool") else None,
        }
        return parsed(Estimate, {**data, **parts})
