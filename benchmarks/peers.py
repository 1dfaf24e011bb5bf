"""pytorch-ood's detectors on DINOv2-small's output, over the draws of `fit.py`.

    python benchmarks/peers.py DATA plankton chromosomes

Each gets the threshold that accepts 95% of the known test pictures, which no detector in use could know.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from embedded import pictures_of
from fit import divided
from pytorch_ood import detector as peers
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from finegrain.detector.options import fit_options
from finegrain.models.features import frozen_backbone, frozen_features


def one_draw(features: torch.Tensor, table: pd.DataFrame, draw: int) -> list[dict]:
    is_held, is_test = (side.to_numpy(copy=True) for side in divided(table, draw))
    train, test, is_unknown = features[~is_held & ~is_test], features[is_test], is_held[is_test]
    labels, classes = pd.factorize(table.lineage[~is_held & ~is_test])
    head = LogisticRegression(max_iter=2000).fit(train, labels)
    weight, bias = (torch.tensor(part).float() for part in (head.coef_, head.intercept_))
    logits, on_logits = test @ weight.T + bias, (peers.MaxSoftmax, peers.MaxLogit, peers.EnergyBased, peers.GEN)
    scores = {kind.__name__: kind(None).predict_logits(logits) for kind in on_logits}
    fitted = [
        peers.Mahalanobis(None),
        peers.RMD(None),
        peers.KNN(None),
        peers.ViM(None, train.shape[1] // 2, weight, bias),
    ]
    for detector in fitted:
        detector.fit_features(train, torch.tensor(labels))
        scores[type(detector).__name__] = detector.predict_features(test)
    accuracy = np.mean(classes[logits.argmax(dim=1).numpy()][~is_unknown] == table.lineage[is_test & ~is_held])
    return [
        {
            "detector": name,
            "accuracy": accuracy,
            "auroc": roc_auc_score(is_unknown, values),
            "caught": float((values[is_unknown] > values[~is_unknown].quantile(0.95)).float().mean()),
        }
        for name, values in scores.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("hierarchies", nargs="+")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    trunk = frozen_backbone(fit_options("quick", arguments.set).recipe.model)
    for name in arguments.hierarchies:
        pictures = pictures_of(arguments.data, name)
        features = frozen_features(trunk, pictures)
        rows = [row for draw in range(arguments.draws) for row in one_draw(features, pictures.table, draw)]
        print(name, pd.DataFrame(rows).groupby("detector").mean().round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
