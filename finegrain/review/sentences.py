"""What `discover` has found, in words."""

import math

import pandas as pd

from finegrain._util.errors import counted

_NEARLY_ALL, _DRIFTED = 0.7, 0.05


def outcomes_of(table: pd.DataFrame) -> pd.Series:
    """Each row's verdict, or why it has none."""
    failed = "with an error" if "left" in table else "broken"
    return table.verdict.mask(table.verdict == "", "passed over").mask(table.error != "", failed)


def counts_of(table: pd.DataFrame) -> str:
    counts = outcomes_of(table).value_counts()
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "Nothing to judge"


def _unknown_share(share: float, proposed: int, drift_p: float) -> str:
    if share > 0:
        percent = f"{math.floor(100 * share)}%" if share >= 0.01 else f"{math.floor(10_000 * share) / 100:g}%"
        return f"At least {percent} of this batch is of unknown classes. Close relatives hide well, so it may be more."
    if proposed:
        return "No proposal is clear enough to rule out chance, so look at each before you trust it."
    if drift_p < _DRIFTED:
        return "The batch looks more unusual than the training pictures, though no unknown class stands out."
    return "The batch looks like the training pictures. A few unknown pictures may still hide in it."


def in_sentences(table: pd.DataFrame) -> list[str]:
    about = table.attrs
    proposed = (
        f"{table.cluster.count():,} are in {counted(table.cluster.nunique(), 'proposed class', 'proposed classes')}"
    )
    sentences = [f"{counts_of(table)}. {proposed}."]
    if about["has_moved"]:
        guesses = "; ".join(f"perhaps {name}, changed" for name in about["changed_classes"])
        sentences.append(
            "The batch as a whole has moved, as at a new site, camera or season, so no unknown share is given. What "
            f"looks new may be a known class: {guesses}. Label a hundred of these pictures, and run "
            "finegrain calibrate on them."
        )
    elif table.verdict.any():
        sentences.append(_unknown_share(about["unknown_share"], table.cluster.count(), about["drift_p"]))
        if about["unknown_share"] > _NEARLY_ALL:
            sentences.append(
                "Known classes can look this strange too, if another camera took them. If that may be so, label a "
                "hundred of these pictures, and run finegrain calibrate on them."
            )
    return sentences
