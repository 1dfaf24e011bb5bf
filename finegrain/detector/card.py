"""`card.html`: one page that needs no other file."""

import base64
from collections.abc import Iterator
from pathlib import Path

from finegrain._util.html import rendered
from finegrain._util.version import __version__
from finegrain.data.lineage import IRRELEVANT
from finegrain.detector.detector import Detector
from finegrain.detector.sentences import advice, in_sentences
from finegrain.detector.thumbnails import DOUBTFUL_SHOWN
from finegrain.detector.trials import FEWEST_JUDGED


def card_of(detector: Detector) -> str:
    estimate, examples, jpegs = detector.estimate, detector.examples, detector.thumbnails.by_hash
    doubtful = [row for row in estimate.doubtful if row.hash in jpegs or not jpegs][:DOUBTFUL_SHOWN]
    shown = [row.hash for row in doubtful] + [row.hash for row in (estimate.pool.shown if estimate.pool else ())]
    return rendered(
        Path(__file__).with_name("card.html"),
        info=detector.info,
        estimate=estimate,
        figures={
            name: figure.value
            for name, figure in estimate.figures().items()
            if not figure.is_vague and estimate.basis != "chosen"
        },
        fewest=FEWEST_JUDGED,
        sentences=in_sentences(estimate),
        advice=list(advice(estimate, bool(examples and (examples.column("role") == IRRELEVANT).any()))),
        classes=sorted(estimate.classes, key=lambda row: 2 if row.judged < FEWEST_JUDGED else row.recognised or 0),
        doubtful=doubtful,
        pictures={key: base64.b64encode(jpegs.get(key, b"")).decode() for key in shown},
        making=list(_making(detector)),
        adaptation=detector.info.adaptation or {},
    )


def _making(detector: Detector) -> Iterator[tuple[str, str]]:
    model, settings, estimate = detector.encoder.model, detector.info.settings, detector.estimate
    yield "Examples", f"{estimate.pictures:,} pictures of {estimate.objects:,} different objects"
    yield "Levels", ", ".join(detector.info.levels)
    yield "Features", f"{model.given_width:,} of your own" if model.given_width else model.in_words()
    yield "Novel score", settings.novel.name
    yield "Foreign score", settings.foreign.name
    yield "Thresholds", f"accept {settings.accept:.1%} of known pictures{', by class' if settings.by_class else ''}"
    for event in detector.info.history:
        yield event.day, f"{event.action}: {event.summary}"
    yield "Written by", f"finegrain {__version__}"
