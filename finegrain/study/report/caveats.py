"""What a reader must know before quoting a study's numbers."""

from finegrain._util.errors import listed
from finegrain.study.report.study import UNLABELLED_MARK, Study


def caveats(study: Study) -> list[str]:
    split, entries, notes = study.split, study.entries, []
    if any(source.is_synthetic for source in split.sources.values()):
        notes.append(
            "The data is synthetic. These numbers show how finegrain works, and say nothing about real images."
        )
    if study.has_catalogue:
        notes.append(
            "This is another protocol: these scores were given a catalogue that names the held-out classes. Never rank "
            "them against results without one."
        )
    if any(entry.name.endswith(UNLABELLED_MARK) for entry in entries):
        notes.append(
            f"‡ has seen {len(split.unlabelled):,} unlabelled pictures, those of the held-out classes among them: in "
            "training, or through the score walk. None of them is tested. The other methods had no such help."
        )
    if len(study.tried):
        notes.append("Each draw chose a method's settings from its grid, on the tuning hold-outs alone.")
    if split.is_multi_label:
        notes.append(
            f"The task is multi-label: accuracy and calibration are over the decisions on {len(split.classes)} "
            "attributes."
        )
    if not study.levels:
        notes.append("No class is held out, so nothing here measures how unseen relatives of the known classes fare.")
    elif untuned := [e.name for e in entries if not all(r.comparisons.can_tune(r.run.scores) for r in e.repeats)]:
        whose = "" if len(untuned) == len(entries) else f" for {listed(untuned)}"
        notes.append(
            f"There are no tuning hold-outs{whose}, so each method stands with the first score that it lists. Any "
            "ranking of methods or scores here was read off the test sets, and flatters its winner."
        )
    else:
        notes.append("Each run stands with the score that was best on its tuning hold-outs. No test set chose it.")
    if pretrained := dict.fromkeys(run.info["backbone"] for run in study.runs if run.info.get("pretrained")):
        notes.append(f"The pretrained {listed(pretrained)} may have seen the held-out classes and the true-OOD images.")
    if outside := [entry.name for entry in entries if "backbone" not in entry.first.info]:
        notes.append(f"{listed(outside)} was made elsewhere. finegrain cannot check that it learnt from `train` alone.")
    if any(entry.draws != entries[0].draws for entry in entries):
        notes.append("The methods were run on different hold-out draws. Compare them by their paired differences only.")
    if any(len(entry.draws) > 1 for entry in entries):
        notes.append(
            "The draws reuse one dataset's images and classes, so more of them steady the means but add no data."
        )
    if len(entries) > 1 and (single := [entry.name for entry in entries if len(entry.repeats) == 1]):
        who = "Each method" if len(single) == len(entries) else listed(single)
        notes.append(f"{who} ran once, so the intervals leave out the noise of training. Repeat with --seeds.")
    for entry in entries:
        if partial := {name for r in entry.repeats for name in r.names} - set(entry.scores):
            notes.append(
                f"{listed(sorted(partial))} is left out for '{entry.name}': some repeats lack it, or set it otherwise."
            )
    warned: dict[str, dict[str, None]] = {}
    for entry in entries:
        for warning in (warning for repeat in entry.repeats for warning in repeat.run.warnings()):
            warned.setdefault(warning, {})[entry.name] = None
    return notes + [
        text if len(names) == len(entries) else f"{listed(names)}: {text}" for text, names in warned.items()
    ]
