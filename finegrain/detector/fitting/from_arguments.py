"""A first detector from what `Detector.fit` is passed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from finegrain.compute.large_tensors import separate_copy
from finegrain.config.lineage import IRRELEVANT as IRRELEVANT_SOURCE
from finegrain.config.lineage import Lineage, default_levels
from finegrain.detector.fitting.examples import IRRELEVANT, Examples, row_hashes
from finegrain.detector.fitting.from_pictures import fit_features, fit_pictures
from finegrain.detector.fitting.options import FitOptions
from finegrain.detector.inputs import as_features, as_pictures, column_names
from finegrain.detector.labels import as_group_names, as_lineages
from finegrain.detector.storage.bundle import Bundle
from finegrain.files.text import comma_list
from finegrain.runtime.errors import InputError
from finegrain.runtime.locks import using_cache
from finegrain.sources.given import GivenPictures
from finegrain.splits.labelled import labelled_pictures
from finegrain.splits.spellings import with_known_spelling


def fit_given(
    given: Any, lineages: Any, groups: Any, levels: Sequence[str] | None, irrelevant: Any, options: FitOptions
) -> Bundle:
    levels = comma_list(levels)
    is_grey_stack = isinstance(given, np.ndarray) and given.ndim == 3  # One picture alone could not be fitted on.
    pictures = as_pictures(list(given) if is_grey_stack else given, may_be_grey=False)
    features = as_features(given) if pictures is None else torch.empty(len(pictures), 0)
    labels = with_known_spelling(as_lineages(lineages, len(features), len(levels) if levels else None))
    if len(set(labels)) < 2:
        raise InputError(f"lineages: they name {len(set(labels))} class(es), and a detector needs two.")
    names, levels = as_group_names(groups, len(labels)), levels or default_levels(len(labels[0]))
    if pictures is not None:
        return _of_pictures(GivenPictures(pictures=pictures), labels, names, levels, irrelevant, options)
    examples, columns = (
        Examples.of(separate_copy(features), labels, hash=row_hashes(features), group=names),
        column_names(given),
    )
    if irrelevant is not None:
        rows = as_features(irrelevant, features.shape[1], columns)
        examples = examples.joined(Examples.of(rows, [IRRELEVANT] * len(rows), hash=row_hashes(rows)))
    return fit_features(examples, levels, options, columns)


@using_cache()
def _of_pictures(
    source: GivenPictures,
    labels: Sequence[Lineage],
    groups: Sequence[str],
    levels: Sequence[str],
    irrelevant: Any,
    options: FitOptions,
) -> Bundle:
    rows = zip(source.records([]), labels, groups, strict=True)
    records = [record._replace(lineage=lineage, group=group) for record, lineage, group in rows]
    pictures = labelled_pictures(source, records, levels, "Detector.fit")
    if irrelevant is not None:
        if (marked := as_pictures(irrelevant, may_be_grey=True)) is None:
            raise InputError("irrelevant: the others are pictures, and these are features. Pass pictures.")
        pictures = pictures.with_irrelevant(IRRELEVANT_SOURCE, GivenPictures(pictures=marked))
    return fit_pictures(pictures, options)
