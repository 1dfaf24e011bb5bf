"""Two CPU processes over gloo, beside one."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from builders import OUTLIERS, TINY, coloured, photo_folder, scorer_of, tiny_recipe, weights_of, write

import finegrain
from finegrain.study.evaluate.outputs import SavedOutputs
from finegrain.study.results.run import Run
from finegrain.study.run.reopen import stored_recipe

pytestmark = pytest.mark.xdist_group("processes")

# Without batch norm, dividing a batch changes nothing but the rounding.
PLAIN = {"backbone": "test_vit", "pretrained": False, "image_size": 32}
SGD = {"epochs": 2, "optimizer": "sgd", "lr": 0.05, "warmup": 0.2, "clip_norm": 1, "batch_size": 13}
EXACT = {
    "plain": {"model": PLAIN, "train": SGD},
    "hdr": {"model": PLAIN | {"freeze": "all"}, "train": SGD, "method": {"name": "hdr", "floor": 1e3}},
    "duq": {"model": PLAIN | {"freeze": "all"}, "train": SGD, "method": "duq"},
    "ensemble": {"model": PLAIN, "train": SGD, "method": {"name": "ensemble", "members": 2}},
    "lbfgs": {"model": PLAIN | {"freeze": "all"}, "train": {"weight_decay": 0.1}},
}
OTHERS = {
    "sngp": {"method": "sngp", "model": {"backbone": "resnet_mini", "image_size": 16, "head": {"random_features": 32}}},
    "diverges": {"train": {"epochs": 2, "lr": 1e30, "optimizer": "sgd"}},
    "ternary": {"method": "ternary_mixoe", "outliers": OUTLIERS, "init": "base.yaml", "shift": {"images": 3}},
}
SCRIPT = """
import json, os, sys
from pathlib import Path
import finegrain
from finegrain.study.evaluate import outputs as saved
from finegrain.api import run as running
from finegrain.data.imageset import ImageSet

folder, seen, messages, outputs_of = Path(sys.argv[1]), [], [], saved.outputs_of

def counting(network, inputs):
    sizes = []
    with network.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0]))):
        outputs = outputs_of(network, inputs)
    seen.append(sum(sizes))
    return outputs

saved.outputs_of, running.write_report = counting, lambda runs, *_: (folder / "reported").write_text(str(len(runs)))
for recipes in ([folder / f"{name}.yaml" for name in sys.argv[2:]], folder / "search.yaml", folder / "small.yaml"):
    try:
        finegrain.run(recipes, folder / "two")
    except (finegrain.RunError, finegrain.InputError) as error:
        messages.append(str(error))
decoded, ids = ImageSet.decoded, []
ImageSet.decoded = lambda self, size, *others: (size and ids.extend(self.table.id)) or decoded(self, size, *others)
finegrain.predict(folder / "detector", folder / "new", folder / "verdicts.csv")
judged, ids = ids, []
finegrain.fit(folder / "photos", folder / "fitted", effort="quick", set=json.loads((folder / "keys.json").read_text()))
embedded = [name for name in ids if "divided" in name]
told = {"seen": seen, "messages": messages, "judged": judged, "embedded": embedded}
(folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(told))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, trained):
    folder = tmp_path_factory.mktemp("processes")
    finegrain.export(trained, folder / "detector"), photo_folder(folder / "new", [("any",)], 15)
    write(folder / "keys.json", TINY)
    for name, colour in {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200)}.items():
        coloured(folder / "photos" / name, "divided{n}.png", colour, 10)
    refused = {"search": {"method": "split_ensemble"}, "small": {"train": {"batch_size": 3}}}
    for name, keys in (EXACT | OTHERS | refused | {"base": {}}).items():
        tiny_recipe(folder, file=f"{name}.yaml", **keys)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*launcher, write(folder / "script.py", SCRIPT), folder, *EXACT, *OTHERS], check=True, timeout=400)
    return folder


def told(folder):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", EXACT)
def test_two_processes_follow_the_schedule_and_reach_the_weights_of_one(folder, name):
    two, one = Run.open(folder / "two/runs" / name), finegrain.train(folder / f"{name}.yaml", folder / f"one-{name}")
    assert (two.info["hardware"]["processes"], one.info["hardware"]["processes"]) == (2, 1)
    assert two.history.lr.tolist() == one.history.lr.tolist()
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (two, one)), rtol=1e-3)
    torch.testing.assert_close(weights_of(two), weights_of(one), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["sngp", "ternary"])
def test_every_image_is_scored_once_and_in_its_place(folder, name):
    run = Run.open(folder / "two/runs" / name)
    for first, second in zip(*(rank["seen"] for rank in told(folder)), strict=True):
        assert (first + second, abs(first - second) <= 1) == (len(run.split.manifest), True)
    scorer, recipe = scorer_of(run), stored_recipe(run)
    alone = SavedOutputs.compute(scorer.model[0](), run.split, recipe.model)
    torch.testing.assert_close(dict(scorer.saved.outputs), dict(alone.outputs), rtol=1e-3, atol=1e-4)


def test_sngps_precision_covers_the_images_of_both_processes(folder):
    scorer = scorer_of(Run.open(folder / "two/runs/sngp"))
    head = scorer.model[0]().head
    waves = head.random_features(scorer.known.train.features.float()).double().numpy()
    root = head.root[0].double().numpy()
    assert root @ root.T == pytest.approx(np.linalg.inv(np.eye(32) + waves.T @ waves), abs=1e-4)


def test_both_processes_hear_of_a_failed_or_refused_run(folder):
    for rank in told(folder):
        failed, search, small = rank["messages"]
        assert "diverges failed" in failed and "the loss is not finite" in failed
        assert "would give each process another network" in search
        assert "2 processes divide each batch" in small
    assert (folder / "reported").read_text() == str(len(EXACT | OTHERS) - 1)


def test_predict_divides_the_pictures(folder):
    alone, shares = finegrain.predict(folder / "detector", folder / "new"), [rank["judged"] for rank in told(folder)]
    assert (list(map(len, shares)), sorted(sum(shares, []))) == ([8, 7], sorted(alone.path))
    together = pd.read_csv(folder / "verdicts.csv")
    assert (together.path.tolist(), together.answer.tolist()) == (alone.path.tolist(), alone.answer.tolist())


def test_fit_divides_the_pictures(folder):
    first, second = (rank["embedded"] for rank in told(folder))
    assert (len(first), len(second), len({*first, *second})) == (15, 15, 30)
    alone = finegrain.fit(folder / "photos", folder / "fitted-alone", effort="quick", set=TINY)
    together = finegrain.Detector.load(folder / "fitted")
    pd.testing.assert_frame_equal(together.predict(folder / "new"), alone.predict(folder / "new"))
