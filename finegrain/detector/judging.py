"""Running a detector's network on a batch, and the table of verdicts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from torch import Tensor, nn

from finegrain.compute.large_tensors import chunks, joined
from finegrain.config.lineage import path_of
from finegrain.detector.bundle import Bundle
from finegrain.detector.reading import Picture, as_features, as_groups, as_pictures, name_of
from finegrain.images.batches import as_input
from finegrain.inference.inputs import batch_size_for
from finegrain.inference.passes import head_of
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.runtime.threads import in_threads
from finegrain.scores.base import ModelScore

_NOVEL = "novel score"
"""Among the outputs, the values of a score that has to run the model."""
_RUNNING: "WeakKeyDictionary[nn.Module, threading.Lock]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Seen:
    """What a network has made of a batch."""

    names: list[str]
    errors: list[str]
    outputs: Outputs
    """One row per picture that is not broken."""
    pictures: Sequence[Picture] = ()

    def features(self) -> Tensor:
        if broken := [
            f"{name or f'pictures[{n}]'}: the image is broken ({error})."
            for n, (name, error) in enumerate(zip(self.names, self.errors, strict=True))
            if error
        ]:
            raise InputError(*broken, "Restore or remove the broken image(s).")
        return self.outputs.features


def look_at(bundle: Bundle, given: Any, origin: str, advance: Callable[[float], None] = lambda _: None) -> Seen:
    items = list(given) if isinstance(given, Iterator) else given
    if (pictures := as_pictures(items)) is None:
        return _look_at_features(bundle, items, origin)
    if bundle.reader.model.given_width and pictures:
        raise InputError(f"{origin}: it was fitted on embeddings, and cannot read pictures. Pass their embeddings.")
    network, reader, errors = bundle.network, bundle.reader, []
    count = batch_size_for(reader.model.image_size, network.device)
    decoded = in_threads(reader.pixels, pictures, 2 * count) if len(pictures) > 1 else map(reader.pixels, pictures)
    parts = []
    while batch := list(islice(decoded, count)):
        errors += [own if isinstance(own, str) else "" for own in batch]
        if sound := [own for own in batch if not isinstance(own, str)]:
            parts.append(_outputs(bundle, as_input(np.stack(sound), network.device)))
        advance(len(batch))
    parts = parts or [_outputs(bundle, reader.model.blank(1).to(network.device)).rows(slice(0))]
    outputs = parts[0] if len(parts) == 1 else Outputs(joined(parts, errors.count("")))
    return Seen(list(map(name_of, pictures)), errors, outputs, pictures)


def _look_at_features(bundle: Bundle, given: Any, origin: str) -> Seen:
    network, width = bundle.network, bundle.reader.model.given_width
    if not (width or isinstance(network, Classifier)) or isinstance(bundle.rule.novel.fitted.score, ModelScore):
        raise InputError(f"{origin}: its verdicts need more than the features. Pass the pictures.")
    backbone = cast(Backbone, network.backbone)
    features = as_features(given, backbone.width)
    if type(network) is Classifier:
        outputs = Outputs({"features": features}, head_of(network))
    else:
        parts = (
            _outputs(bundle, backbone.as_cached(features[rows].to(network.device))) for rows in chunks(len(features))
        )
        outputs = Outputs(joined(parts, len(features)))
    return Seen([""] * len(features), [""] * len(features), outputs)


def _outputs(bundle: Bundle, inputs: Tensor) -> Outputs:
    network, fitted = bundle.network, bundle.rule.novel.fitted
    # Hooks and dropout passes keep state in the layers, which detectors made by `add` share.
    with _RUNNING.setdefault(network.frozen_trunk() or network, threading.Lock()):
        outputs = Outputs({name: tensor.float().cpu() for name, tensor in network.infer(inputs).items()})
        if probed := fitted.inputs(network, inputs):
            outputs[_NOVEL] = fitted(probed)
    return outputs


def picture_verdicts(bundle: Bundle, seen: Seen) -> pd.DataFrame:
    rule, outputs = bundle.rule, seen.outputs
    novel = outputs[_NOVEL] if _NOVEL in outputs else rule.novel.fitted(outputs)
    return _table({"path": seen.names}, rule.columns(outputs, novel, rule.foreign.fitted(outputs)), seen.errors)


def group_verdicts(bundle: Bundle, seen: Seen, groups: Any, origin: str) -> pd.DataFrame:
    """One row per group, whose `path` is its first picture's. Broken pictures are left out of their groups."""
    if bundle.rule.groups is None:
        raise InputError(
            f"{origin}: it has no thresholds for groups. Export its run again, with a score that does not run the "
            "model: finegrain export RUN --out DETECTOR"
        )
    numbers, names = as_groups(groups, len(seen.names))
    own = pd.DataFrame({"path": seen.names, "error": seen.errors, "sound": [not error for error in seen.errors]})
    firsts = own.groupby(numbers.numpy()).agg({"path": "first", "error": "max", "sound": "sum"})
    if not own.sound.any():
        table = picture_verdicts(bundle, replace(seen, names=firsts.path.tolist(), errors=firsts.error.tolist()))
    else:
        columns = bundle.rule.group_columns(
            seen.outputs, numbers[own.sound.tolist()].unique(return_inverse=True)[1], bundle.about["accept"]
        )
        table = _table({"path": firsts.path.tolist()}, columns, firsts.error.where(firsts.sound == 0, "").tolist())
    return table.assign(group=names, pictures=firsts.sound.tolist())


def _table(first: dict[str, Any], columns: dict[str, Any], errors: Sequence[str]) -> pd.DataFrame:
    answers = list(map(_in_words, columns["verdict"], columns["label"]))
    start = {"verdict": columns["verdict"], "label": columns["label"], "answer": answers}
    columns = start | columns | {"lineage": list(map(path_of, columns["lineage"]))}
    if any(errors):
        is_sound = np.array([not error for error in errors])
        for name, values in columns.items():
            columns[name] = np.full(len(errors), *((np.nan,) if isinstance(values, np.ndarray) else ("", object)))
            columns[name][is_sound] = values
    last = {"suggestion": columns.pop("suggestion")} if "suggestion" in columns else {}
    return pd.DataFrame(first | columns | {"error": errors} | last)


def _in_words(verdict: str, label: str) -> str:
    if verdict == "novel":
        return f"an unknown {label}" if label else "an unknown class"
    return label if verdict == "known" else "something else altogether"
