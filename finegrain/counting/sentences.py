"""What a table of counts rests on, in words."""

import pandas as pd

from finegrain._util.errors import counted

_FEW_CHECKS = 30


def in_sentences(table: pd.DataFrame, unit: str = "picture") -> list[str]:
    samples = table.drop_duplicates("sample")
    plural = f"{unit}es" if unit.endswith("x") else f"{unit}s"
    lines = [f"Counted {counted(samples.total.sum(), unit, plural)} in {counted(len(samples), 'sample')}."]
    if not samples.checked.any():
        lines.append(
            "No picture was checked. The estimates correct for each sample's own mix of classes, and assume that its "
            "pictures were taken like the labelled ones. At a new site or with another camera, give --checked."
        )
    else:
        lines.append(f"The estimates rest on {counted(samples.checked.sum(), 'check')}, taken to be a random draw.")
        if few := int(((samples.checked < _FEW_CHECKS) & (samples.checked < samples.total)).sum()):
            lines.append(
                f"{counted(few, 'sample has', 'samples have')} under {_FEW_CHECKS} checks. There the intervals assume "
                "that the detector errs about as often as in the checked pictures."
            )
    if doubtful := int(((table.counted > 0) & (table.low == 0)).sum()):
        lines.append(f"{doubtful:,} of the plain counts above zero cannot be told from zero: see the column presence.")
    if more := int(samples.checks_to_halve.median()):
        lines.append(f"About {more:,} more checks in a sample would halve its intervals.")
    return lines
