"""The work that the device tests do. `device_jobs.py JOBS.json` does it on a real GPU."""

import json
import sys
import traceback
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import torch

import finegrain
from finegrain.detector.search import thorough
from finegrain.models import cost
from finegrain.models.features import frozen_backbone

cost.measure_latency = partial(cost.measure_latency, seconds=0)


def tune(backbone, folder):
    """A search, both stages of a tuning, and a detector that is stored and grows."""
    pictures, labels = torch.randint(255, (208, 8, 8, 3)).byte().numpy(), list(range(8)) * 26
    keys = {"backbone": backbone, "image_size": 16, "depth": 1, "views": "mirror", "readout": ["class", "spread"]}
    keys = {"model": keys | {"shrinkage": 0.2}, "train": {"epochs": 2, "batch_size": 64}, "detector": {"novel": "knn"}}
    merits = iter([0.5, 0.9, 0.6])  # So that the copy is kept beside the frozen backbone, though it learns only noise.
    with patch.object(thorough, "by_class", lambda *_: pd.DataFrame([[next(merits)] * 2])):
        detector = finegrain.Detector.fit(pictures, labels, effort="thorough", set=keys)
    assert "tuned backbone is kept" in detector.info.adaptation["tuning"]
    frozen, tuned = (member.net.state_dict() for member in detector.encoder.network.backbone.members)
    published = frozen_backbone(detector.encoder.model.model_copy(update={"backbone": backbone})).members[0]
    kept = [
        all(torch.equal(own[name].cpu(), weight.cpu()) for name, weight in published.net.state_dict().items())
        for own in (frozen, tuned)
    ]
    assert kept == [True, False]
    finegrain.Detector.load(detector.save(folder)).add(pictures[:3] // 2, ["new"] * 3).predict(pictures[:2])
    return SimpleNamespace(info={"scores": []})


def do(job, folder, device):
    if job.get("own_model"):
        split = finegrain.load_split(folder.parent / job["own_model"] / "split")
        layers = torch.nn.Flatten(), torch.nn.Linear(192, 8), torch.nn.ReLU(), torch.nn.Linear(8, len(split.classes))
        model = torch.nn.Sequential(*layers).to(device)
        return finegrain.evaluate_model(model, split, folder, image_size=8, scores=["knn", "vim", "odin"])
    if job.get("tunes"):
        return tune(job["tunes"], folder)
    run = finegrain.train(job["recipe"], folder)
    detector = finegrain.Detector.load(finegrain.export(run, folder.with_suffix(".detector")))
    assert detector.predict(pictures := torch.randint(255, (3, 20, 20, 3)).byte().numpy()).verdict.all()
    if job.get("adds"):
        detector.add(pictures, [["new"] * 3] * 3).discover(pictures)
    return run


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


if __name__ == "__main__":
    file, found = Path(sys.argv[1]), {}
    for name, job in json.loads(file.read_text()).items():
        before, scores, refused = allocations(), [], []
        try:
            scores = list(do(job, file.parent / name, "cuda").info["scores"])
        except Exception:
            refused.append(traceback.format_exc(-7))
        found[name] = {"refused": refused, "operations": allocations() - before, "scores": scores}
    file.write_text(json.dumps(found))
