"""A batch's verdicts, with the classes that it proposes and what it says as a whole."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.fitting.fit import fit_data
from finegrain.detector.labels import as_groups
from finegrain.detector.rule.rule import nearest_classes
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.verdicts import picture_verdicts
from finegrain.discovery.clusters import clusters_of
from finegrain.discovery.drift import drift_p, one_per_object, unknown_share


def discovered(bundle: Bundle, batch: EmbeddedBatch, groups: Any) -> pd.DataFrame:
    table, calibration, features = picture_verdicts(bundle.rule, batch), bundle.rule.calibration, batch.outputs.features
    is_sound = (table.error == "").to_numpy()
    sound = table[is_sound]
    is_foreign = (sound.verdict == "foreign").to_numpy()
    # A relative score can be low on a picture that is far from everything.
    p_values = np.where(is_foreign, 0, sound.p_value.to_numpy(np.float64))
    known = fit_data(bundle.embedder, bundle.examples, bundle.info) if bundle.examples else None
    clusters = np.zeros(len(table), dtype=np.int64)
    clusters[is_sound] = clusters_of(features, p_values, is_foreign, known)
    table["cluster"] = pd.Series(clusters, dtype="Int64").mask(clusters == 0)

    numbers = torch.arange(len(table)) if groups is None else as_groups(groups, len(table))[0]
    scale = calibration.groups.scale if calibration.groups else None
    firsts = one_per_object(features, numbers[is_sound.tolist()], scale)
    scores = calibration.comparable(torch.tensor(sound.novelty.to_numpy(np.float64)), nearest_classes(batch.outputs))
    usual = calibration.novel.calibration if calibration.novel.independent is None else calibration.novel.independent
    values = np.where(is_foreign, math.inf, scores.numpy())[firsts]
    table.attrs = {"unknown_share": unknown_share(p_values), "drift_p": drift_p(usual.numpy(), values)}
    return table
