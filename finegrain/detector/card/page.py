"""`card.html`: one page that needs no other file."""

import base64
from collections.abc import Iterator
from pathlib import Path

from finegrain.detector.card.sentences import advice, in_sentences, is_supported
from finegrain.detector.fitting.estimate import FEWEST_JUDGED, FIGURES
from finegrain.detector.fitting.examples import BLANK
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.storage.thumbnails import DOUBTFUL_SHOWN
from finegrain.files.html import rendered
from finegrain.runtime.version import __version__


def card_of(bundle: Bundle) -> str:
    estimate, examples = bundle.estimate, bundle.examples
    has_irrelevant = bool(examples and (examples.irrelevant.texts("role") != BLANK).any())
    jpegs, doubtful = bundle.thumbnails.by_hash, estimate["doubtful"][:DOUBTFUL_SHOWN]
    return rendered(
        Path(__file__).with_name("card.html"),
        info=bundle.info,
        estimate=estimate,
        figures={name: estimate[name] if is_supported(estimate, name) else None for name in FIGURES},
        fewest=FEWEST_JUDGED,
        doubtful=doubtful,
        sentences=in_sentences(estimate),
        advice=list(advice(estimate, has_irrelevant)),
        classes=sorted(estimate["classes"], key=lambda row: 2 if row["judged"] < FEWEST_JUDGED else row["recognised"]),
        pictures={row["hash"]: base64.b64encode(jpegs.get(row["hash"], b"")).decode() for row in doubtful},
        making=list(_making(bundle)),
        adaptation=bundle.info.adaptation or {},
    )


def _making(bundle: Bundle) -> Iterator[tuple[str, str]]:
    model, settings, estimate = bundle.embedder.reader.model, bundle.info.settings, bundle.estimate
    yield "Examples", f"{estimate['pictures']:,} pictures of {estimate['objects']:,} different objects"
    yield "Levels", ", ".join(bundle.info.levels)
    yield "Features", f"{model.given_width:,} of your own" if model.given_width else model.in_words()
    yield "Novel score", settings.novel.name
    yield "Foreign score", settings.foreign.name
    yield "Thresholds", f"accept {settings.accept:.1%} of known pictures{', by class' if settings.by_class else ''}"
    for event in bundle.info.history:
        yield event.day, f"{event.action}: {event.summary}"
    yield "Written by", f"finegrain {__version__}"
