"""`add`, the drift test, groups and doubtful labels, on the runs of a study of one sample. No image is run again.

The batch is a draw's known test images and all its held-out ones.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import finegrain
from finegrain.detector.discovery.drift import drift_p
from finegrain.detector.folds import label_doubts
from finegrain.scores.fit_data import FitData
from finegrain.study.evaluate.outputs import SavedOutputs
from finegrain.study.results.run import OUTPUTS, Run

PICTURES, BATCH, BATCHES = 10, 200, 20


def adding(detector: finegrain.Detector, features: np.ndarray, rows: pd.DataFrame) -> dict[str, float]:
    """Three held-out classes at once."""

    def recognised(judge: finegrain.Detector, part: pd.DataFrame) -> float:
        table = judge.predict(features[part.index])
        return float(np.mean((table.verdict == "known") & (table.label == [own[-1] for own in part.lineage])))

    known, held = rows[rows.set == "test"], rows[rows.set != "test"].sample(frac=1, random_state=0)
    chosen = held[held.name.isin(held.name.unique()[:3])]
    given = chosen.groupby("name").head(PICTURES)
    bigger = detector.add(features[given.index], given.lineage.tolist())
    return {
        "added class recognised": recognised(bigger, chosen.drop(given.index)),
        "old classes lose": recognised(detector, known) - recognised(bigger, known),
    }


def drift(detector: finegrain.Detector, features: np.ndarray, rows: pd.DataFrame) -> dict[str, float]:
    """The test of `discover`, without its clustering."""
    table, rng = detector.predict(features[rows.index]), np.random.default_rng(0)
    values, calibration = (
        table.novelty.mask(table.verdict == "foreign", np.inf),
        detector.rule.calibration.novel.calibration,
    )
    known, held = (values[(rows.set == "test").to_numpy() == side] for side in (True, False))

    def alarms(unknowns: int) -> bool:
        batch = [*rng.choice(known, BATCH - unknowns, replace=False), *rng.choice(held, unknowns, replace=False)]
        return drift_p(calibration.numpy(), np.array(batch)) < 0.05

    return {
        f"drift alarms at {share:.0%}": np.mean([alarms(round(share * BATCH)) for _ in range(BATCHES)])
        for share in (0, 0.1)
    }


def in_threes(detector: finegrain.Detector, features: np.ndarray, rows: pd.DataFrame) -> dict[str, float]:
    """Three separate photographs of one class stand for those of one object."""
    rows = rows.assign(three=rows.name + (rows.groupby("name").cumcount() // 3).astype(str))
    rows = rows[rows.groupby("three").three.transform("size") == 3]
    table = detector.predict(features[rows.index], groups=rows.three)
    is_unknown, is_known = (rows.drop_duplicates("three").set != "test").to_numpy(), table.verdict == "known"
    return {
        "threes: AUROC": roc_auc_score(is_unknown, table.novelty),
        "threes: accepted": is_known[~is_unknown].mean(),
        "threes: caught": 1 - is_known[is_unknown].mean(),
    }


def swapped_labels(run: Run, features: np.ndarray) -> dict[str, float]:
    rng, is_train, classes = np.random.default_rng(0), (run.split.manifest.set == "train").to_numpy(), run.split.classes
    labels = np.array(run.split.labels())[is_train]
    swapped = rng.choice(len(labels), round(0.05 * len(labels)), replace=False)
    labels[swapped] = (labels[swapped] + rng.integers(1, len(classes), len(swapped))) % len(classes)
    known = FitData.of(torch.tensor(features[is_train]), torch.tensor(labels), classes, is_balanced=True)
    doubts = label_doubts(known)
    top = doubts["row"][doubts["doubt"].topk(round(0.1 * len(labels))).indices]
    return {"swapped labels in the top tenth": np.isin(swapped, top).mean()}


def measure(run: Run) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        detector = finegrain.Detector.load(finegrain.export(run, Path(folder, "detector")))
        features, manifest = SavedOutputs.load(run.folder / OUTPUTS).outputs.features.numpy(), run.split.manifest
        rows = manifest[(manifest.set == "test") | (manifest.role == "holdout")]
        rows = rows.assign(name=rows.lineage.map("/".join))
        found = [part(detector, features, rows) for part in (adding, drift, in_threes)]
    return {name: value for part in [*found, swapped_labels(run, features)] for name, value in part.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+", help="the folders that `finegrain run samples/...` wrote")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    for study in arguments.studies:
        runs = [run for run in map(Run.open, study.glob("runs/*/")) if run.info["draw"] < arguments.draws]
        table = pd.DataFrame(map(measure, runs)).agg(["mean", "min", "max"]).T
        print(f"{study.name}, {len(runs)} draws\n{table.round(3).to_string()}\n", flush=True)
