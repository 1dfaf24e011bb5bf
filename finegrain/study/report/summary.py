"""The few sentences that a study's page opens with."""

import pandas as pd

from finegrain._util.errors import counted
from finegrain.study.report.study import Study

_HELD_OUT = "Held-out classes were kept out of training, so that they can play the unknown."


def summary(study: Study, differences: pd.DataFrame, verdicts: pd.DataFrame) -> list[str]:
    pair = study.main
    measured = {entry: estimate for entry in study.entries if pair and (estimate := entry.get(pair, "auroc"))}
    if not pair or not measured:
        return []
    best, *others = sorted(measured, key=lambda entry: -measured[entry].value)
    task = f"telling {'held-out classes' if study.levels else study.in_words(pair[1])} from known ones"
    low, high = measured[best].interval()
    lead = f"{best.label} did best at {task}, with" if others else f"At {task}, {best.label} has"
    sentences = [_HELD_OUT] if study.levels else []
    sentences.append(
        f"{lead} an AUROC of {measured[best].value:.3f} (95% interval {low:.3f} to {high:.3f}; chance is 0.5)."
    )
    by_level = {level: found.value for level in study.levels if (found := best.get(level, "auroc"))}
    if len(by_level) > 1:
        hardest = min(by_level, key=by_level.__getitem__)
        sentences.append(f"On its hardest level, {study.title(hardest)}, the AUROC is {by_level[hardest]:.3f}.")
    rows = differences[
        (differences.known == pair[0]) & (differences.unknown == pair[1]) & (differences.metric == "auroc")
    ]
    for row in rows[rows.method == best.name].itertuples():
        verdict = "is more than noise" if row.survives else "may be noise"
        sentences.append(
            f"The gain of {best.name} over {row.against} is {row.value:+.3f}, which {verdict}, "
            f"allowing for the {counted(len(rows), 'method')} compared."
        )
    if others and (gap := best.difference(others[0], pair, "auroc")) and others[0] is not study.reference(best):
        verdict = "is more than noise" if gap.p_value() * len(others) < 0.05 else "may be noise"
        sentences.append(f"Next is {others[0].label}, {gap.value:.3f} behind {best.name}, which {verdict}.")
    figures = verdicts[verdicts.method == best.name].set_index(["set", "metric"])
    if ("semantic", "caught") in figures.index:
        accepted, caught = figures.value["test", "accepted"], figures.loc[("semantic", "caught")]
        sentences.append(
            f"The detector of {best.name}, which uses {best.detector_score}, accepts {accepted:.1%} of known test "
            f"images, and catches {caught.value:.0%} of the held-out ones (95% interval {caught.low:.0%} to "
            f"{caught.high:.0%}). Its own AUROC is {figures.value['semantic', 'auroc']:.3f}."
        )
        if best.detector_score != best.headline:
            sentences.append(
                f"So {best.name} appears with two scores. The comparisons rank it by {best.headline}, and its "
                f"detector gives verdicts by {best.detector_score}. Their figures differ, and each table names the "
                "score that it shows."
            )
    return sentences
