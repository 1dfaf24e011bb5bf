"""What a run's `run.json` holds. A run of scores from elsewhere has only some of it."""

from typing import Any, TypedDict


class ScoreInfo(TypedDict, total=False):
    asked: dict[str, Any]
    """Its settings, with the digest of its code where that can change."""
    used: dict[str, Any]
    """Its settings after tuning."""
    catalogue: str
    part: str
    covered: int
    memory: int
    added: bool
    """Whether `evaluate` asked for it, and not the recipe."""


class RunInfo(TypedDict, total=False):
    version: int
    finegrain: str
    finished: bool
    name: str
    key: str
    """It never changes, and marks the detectors that come from this run."""
    training: str
    """All that decides the weights. Format 1 has only `key`."""
    family: str
    """What the repeats of a recipe over seeds and draws share."""
    released_family: str
    first_version: int
    """The format that the run was started in."""
    """What format 1 has for that."""
    fingerprint: str
    draw: int
    seed: int
    point: str
    """Its place in a grid, which ends its name."""
    init: str | None
    """The family of the run that it started from."""
    report: dict[str, Any]
    plugins: dict[str, str]
    """The file that each name of a user's own came from."""
    method: str
    backbone: str
    pretrained: bool
    precision: str
    inference: str
    weights: str
    """Differs each time that they are trained."""
    outliers: dict[str, Any] | None
    chose_on_val: bool
    chosen_epoch: int
    seconds: float
    network: dict[str, Any]
    cost: dict[str, float]
    versions: dict[str, str]
    hardware: dict[str, Any]
    scores: dict[str, ScoreInfo]
    context: str
    """What every score depends on, beside the model and its own settings."""
    detector: dict[str, Any]
    higher_is_known: bool
    asked: str
    """The digest of all that the last evaluation was asked for."""
    texts: dict[str, str]
    """The digest of each text file, since a cut one may still parse."""
    warnings: list[str]
    planning_warnings: list[str]
    """Those of the warnings that another evaluation would not make again."""
