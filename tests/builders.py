"""Small inputs for the tests."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import finegrain
from finegrain._util.tensors import load_tensors
from finegrain.data.loader import Batch
from finegrain.models.build import Blueprint
from finegrain.models.settings import ModelSettings
from finegrain.study.evaluate.evaluate import open_scorer
from finegrain.study.run.reopen import reopen

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real samples are not beside the checkout")

TINY = {"model.backbone": "resnet_mini", "model.image_size": 16, "model.inference": "fp32"}
OUTLIERS = {"kind": "silhouettes", "subject": "outliers", "per_class": 8}
TREE = {"A": {"A1": ["a", "b"], "A2": ["c", "d"]}, "B": {"B1": ["e", "f"], "B2": ["g"]}, "C": {"C1": ["h"]}}
LEAVES = [(top, mid, leaf) for top in TREE for mid in TREE[top] for leaf in TREE[top][mid]]
LEVELS = ["maker", "family", "variant"]


def write(path, data):
    """Text as it is, and anything else as JSON, which is YAML too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data, indent=1), encoding="utf-8")
    return path


def picture(path=None, size=(48, 36), seed=None):
    """A smooth random picture, which differs from that of any other name or seed."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()) if seed is None else seed)
    image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size, Image.Resampling.BICUBIC)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return image


def coloured(folder, name, colour, count, spread=0):
    """Noisy pictures of about one colour. `name` holds `{n}`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join([*folder.parts[-2:], name]).encode()))
    paths = [folder / name.format(n=number) for number in range(count)]
    for path in paths:
        Image.fromarray(rng.normal(rng.normal(colour, spread), 25, (16, 16, 3)).clip(0, 255).astype("uint8")).save(path)
    return paths


def photo_folder(root, leaves=LEAVES, count=10):
    for leaf in leaves:
        for number in range(count):
            picture(root.joinpath(*leaf, f"{number}.png"))
    return {"kind": "folder", "root": str(root)}


def make_split(folder, source, **keys):
    path = write(folder / "hierarchy.yaml", {"source": source, "levels": LEVELS} | keys)
    return finegrain.split(path, folder / f"split{len(list(folder.glob('split*')))}")


def faults_of(call, *arguments, **options):
    with pytest.raises(finegrain.InputError) as raised:
        call(*arguments, **options)
    return str(raised.value)


def sets_of(split):
    return {name: set(part.lineage) for name, part in split.manifest.groupby("set")}


def tiny_recipe(folder, hierarchy=None, file="recipe.yaml", **keys):
    tiny = {
        "source": {"kind": "silhouettes", "per_class": 10},
        "exclude": ["Gull", "Kite", "Talon", {"every": "Plank 400"}, "Swift 400", "Delta 400", "Moth 200", "Moth 400"],
        "holdout": {"maker": ["Moth"], "family": ["Plank 200"], "variant": ["Swift 100A", "Delta 200C"]},
        "true_ood": {"shapes": {"kind": "silhouettes", "subject": "foreign", "per_class": 8}},
        "val_fraction": 0.25,
    }
    write(folder / "tiny.yaml", tiny | (hierarchy or {}))
    recipe = {
        "hierarchy": "tiny.yaml",
        "model": {"backbone": "resnet_mini", "image_size": 16},
        "train": {"epochs": 2},
    }
    return write(folder / file, recipe | keys)


def weights_of(run):
    return load_tensors(Path(run) / "model.safetensors")[0]


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def network_of(method, classes=LEAVES, stored=None, **model):
    torch.manual_seed(0)
    settings = ModelSettings.model_validate({"backbone": "resnet_mini", "image_size": 16, "pretrained": False} | model)
    return method.build(Blueprint(settings, classes, stored))


def random_batch(count=8, classes=8, size=16, outliers=0):
    generator = torch.Generator().manual_seed(1)
    images = torch.rand(count + outliers, 3, size, size, generator=generator)
    return Batch(images[:count], torch.eye(classes)[torch.arange(count) % classes], images[count:])


def scorer_of(run):
    return open_scorer(run, *reopen(run))[0]
