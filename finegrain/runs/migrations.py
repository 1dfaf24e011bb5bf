"""Runs of earlier formats, as today's code reads them. Their files are left as they are."""

from typing import Any

import pandas as pd

from finegrain.runs.info import RunInfo

_MADE_BY_EVALUATION = ("The score '", "The detector ")


def migrated_info(info: Any) -> RunInfo:
    info.setdefault("first_version", info["version"])
    if "warnings" in info and "planning_warnings" not in info:
        info["planning_warnings"] = [text for text in info["warnings"] if not text.startswith(_MADE_BY_EVALUATION)]
    return info


def migrated_verdicts(verdicts: pd.DataFrame, info: RunInfo) -> pd.DataFrame:
    """Format 1 has the novel score under its own name alone."""
    return verdicts if "novelty" in verdicts else verdicts.assign(novelty=verdicts[info["detector"]["novel"]])


def has_cautious_thresholds(info: RunInfo) -> bool:
    """Tell whether a run dates from before format 4, when thresholds were rounded towards accepting."""
    return info.get("first_version", 4) < 4
