"""What `discover` has found, in words."""

import pandas as pd

_NEARLY_ALL = 0.8


def outcomes_of(table: pd.DataFrame) -> pd.Series:
    """Each row's verdict, or why it has none."""
    failed = "with an error" if "left" in table else "broken"
    return table.verdict.mask(table.verdict == "", "passed over").mask(table.error != "", failed)


def counts_of(table: pd.DataFrame) -> str:
    counts = outcomes_of(table).value_counts()
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "Nothing to judge"


def in_sentences(table: pd.DataFrame) -> list[str]:
    about = table.attrs
    proposed = f"{table.cluster.count():,} are in {table.cluster.nunique():,} proposed class(es)"
    sentences = [f"{counts_of(table)}. {proposed}."]
    if about["has_moved"]:
        guesses = "; ".join(f"perhaps {name}, changed" for name in about["changed_classes"])
        sentences.append(
            "The batch as a whole has moved, as at a new site, camera or season, so no unknown share is given. What "
            f"looks new may be a known class: {guesses}. Label a hundred of these pictures, and run "
            "`finegrain calibrate` on them."
        )
    elif table.verdict.any():
        sentences.append(
            f"The unknown share is about {about['unknown_share']:.0%}, and the drift test gives "
            f"p = {about['drift_p']:.3g}."
        )
        if about["unknown_share"] > _NEARLY_ALL:
            sentences.append(
                "Known classes can look this strange too, if another camera took them. If that may be so, label a "
                "hundred of these pictures, and run `finegrain calibrate` on them."
            )
    return sentences
