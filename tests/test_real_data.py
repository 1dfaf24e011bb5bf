import numpy as np
import pandas as pd
import pytest
import torch
from builders import DATA, needs_data, network_of, sets_of, tiny_recipe, write
from PIL import Image

import finegrain
from finegrain._util.errors import Faults
from finegrain._util.paths import shipped
from finegrain.data.hierarchy import load_hierarchy
from finegrain.data.hierarchy_labels import labelled_records
from finegrain.data.lineage import VERDICTS
from finegrain.methods import METHODS
from finegrain.study.splits.holdouts import choose_holdouts


def holdouts_of(name):
    """On the official label files, which the sample has in full."""
    faults = Faults()
    file = load_hierarchy(shipped("hierarchies")[name], DATA, faults)
    _, tree = labelled_records(file, faults)
    holdouts = choose_holdouts(file, tree, tree, 0, faults)
    faults.raise_any()
    return tree, {leaf[-1]: sets for leaf, sets in holdouts.sets.items()}


@needs_data
def test_the_aircraft_hierarchies_match_the_official_labels_and_the_published_splits():
    tree, held = holdouts_of("fgvc-aircraft")
    assert [len(tree.at_depth(depth)) for depth in (1, 2, 3)] == [30, 70, 100]
    assert held["A340-300"] == ["L2"]
    published = pd.read_csv(DATA / "tables/aircraft-published-splits.csv", dtype=str).set_index("variant")
    for number in range(3):
        assert set(holdouts_of(f"aircraft-mixoe-{number}")[1]) == set(
            published.query(f"mixoe_split_{number} != 'known'").index
        )
    ssb = published.ssb[published.ssb != "known"].replace("medium", "hard")
    assert holdouts_of("aircraft-ssb")[1] == {variant: [name] for variant, name in ssb.items()}


@needs_data
def test_the_aircraft_sample_splits_as_documented(tmp_path):
    split = finegrain.split("aircraft-sample", tmp_path, data=DATA)
    assert split.counts().images.tolist() == [773, 91, 436, 300, 300, 100, 600]
    assert split.fingerprint == "773a115728048df774d9578e3b6b2bc1"


@needs_data
def test_resized_copies_of_real_photographs_are_found_and_nothing_else(tmp_path):
    from PIL import Image

    photographs = sorted((DATA / "fgvc-aircraft-2013b").rglob("*.jpg"))
    manifest = finegrain.split("aircraft-sample", tmp_path / "split", data=DATA).manifest
    evaluated = set(manifest.id[manifest.set != "train"])
    (tmp_path / "pool").mkdir()
    for number, path in enumerate(photographs[::10]):
        image = Image.open(path).convert("RGB")
        image.resize((256, 256) if number % 2 else (image.width // 3, image.height // 3)).save(
            tmp_path / "pool" / path.name, quality=70
        )
    copies = sum(path.stem in evaluated for path in photographs[::10])
    keys = {"hierarchy": "aircraft-sample", "method": "oe", "model": {"backbone": "resnet_mini", "image_size": 16}}
    recipe = write(tmp_path / "r.yaml", keys | {"outliers": {"kind": "folder", "root": str(tmp_path / "pool")}})
    assert f"Outliers: {200 - copies} kept + {copies} dropped" in finegrain.check(recipe, data=DATA)


@needs_data
def test_the_celeba_sample_keeps_each_person_on_one_side(tmp_path):
    split = finegrain.split("celeba-sample", tmp_path, data=DATA)
    sets, faces = sets_of(split), split.manifest[split.manifest.role != "true_ood"]
    assert [{lineage[n] for lineage in sets[f"L{n + 1}"]} for n in range(3)] == [{"Eyeglasses"}, {"Bald"}, {"Mustache"}]
    is_learnt = faces.set.isin(["train", "val"])
    assert set(faces.group[is_learnt]).isdisjoint(faces.group[~is_learnt])


@pytest.fixture(scope="module")
def dinov2():
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    except OSError:
        pytest.skip("facebook/dinov2-small cannot be downloaded here")


def test_dinov2_gives_its_class_token_at_a_non_square_size(dinov2):
    settings = {"backbone": "hf:facebook/dinov2-small", "pretrained": True, "image_size": [42, 70]}
    images = torch.rand(2, 3, 42, 70)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    expected = dinov2((images - mean) / std).last_hidden_state[:, 0]
    assert torch.allclose(
        network_of(METHODS.parse("baseline"), **settings).eval()(images).features, expected, atol=1e-4
    )
    branched = METHODS.parse({"name": "split_ensemble", "groups": 2, "branch": "encoder.layer.11"})
    assert torch.allclose(network_of(branched, **settings).eval()(images).features, expected.repeat(1, 2), atol=1e-4)


def test_a_frozen_dinov2_detector_loads_without_the_hub(dinov2, tmp_path, monkeypatch):
    from finegrain.models.backbones import huggingface

    model = {"backbone": "hf:facebook/dinov2-small", "image_size": [28, 42], "freeze": "all"}
    run = finegrain.train(tiny_recipe(tmp_path, model=model, train={}, scores=["knn"]), tmp_path / "run")
    assert (run.folder / "model.safetensors").stat().st_size < 1e6
    detector = finegrain.export(run, tmp_path / "detector")
    monkeypatch.setattr(huggingface, "from_hub", None)
    (tmp_path / "a.bmp").write_bytes(run.split.hierarchy.source.read(run.scores.id[0]))
    verdict = finegrain.predict(detector, tmp_path / "a.bmp")
    assert verdict.knn[0] == pytest.approx(run.scores.knn[0], rel=1e-3)


@needs_data
def test_the_onnx_graph_gives_the_verdicts_of_predict_on_photographs(dinov2, tmp_path):
    import onnxruntime

    source = {"kind": "fgvc_aircraft", "root": str(DATA / "fgvc-aircraft-2013b"), "missing": "skip"}
    write(tmp_path / "few.yaml", {"source": source, "train_per_class": 8, "images_per_set": 8, "duplicates": "exact"})
    model = {"backbone": "resnet18", "image_size": [48, 64]}
    recipe = write(tmp_path / "r.yaml", {"extends": "bases/best", "hierarchy": "few.yaml", "model": model})
    out = finegrain.export(finegrain.train(recipe, tmp_path / "run"), tmp_path / "detector", onnx=True, accept=0.6)
    files = sorted(DATA.glob("fgvc-aircraft-2013b/data/images/*"))[::16] + sorted(DATA.glob("food-101/**/*.jpg"))[::12]
    session, table = onnxruntime.InferenceSession(out / "pictures.onnx"), finegrain.predict(out, files)
    found = [session.run(None, {"pictures": np.asarray(Image.open(file).convert("RGB"))[None]}) for file in files]
    assert [VERDICTS[own[0][0]] for own in found] == table.verdict.tolist()
    assert [own[3][0] for own in found] == pytest.approx(table.novelty.tolist(), abs=1e-3 * table.novelty.std())
    assert table.verdict.value_counts().iloc[1] > 20


@needs_data
@pytest.mark.parametrize(("name", "known"), [("birds-sample", 50), ("cars-sample", 66), ("aircraft-sample-whole", 20)])
def test_each_sample_has_its_classes_and_every_level(tmp_path, name, known):
    split = finegrain.split(name, tmp_path, data=DATA)
    assert split.manifest.lineage[split.manifest.role != "true_ood"].nunique() == known
    assert len(split.sets("holdout")) == len(split.hierarchy.levels)


@needs_data
def test_dinov2_names_real_plankton_and_catches_kinds_that_it_never_saw():
    table = pd.read_csv(DATA / "plankton-large/labels.csv").sample(frac=1, random_state=0)
    table = table.assign(path=[DATA / "plankton-large" / path for path in table.path])
    kinds, place = sorted(set(table.kind))[::3], table.groupby("kind").cumcount()
    is_known, is_new = table.kind.isin(kinds[::2]), table.kind.isin(kinds[1::2])
    train, known, new = (
        table[rows] for rows in (is_known & (place < 25), is_known & place.between(25, 39), is_new & (place < 12))
    )
    detector = finegrain.Detector.fit(
        train.path.tolist(), train.kind.tolist(), effort="quick", set={"model.image_size": 112}
    )
    ours, others = detector.predict(known.path.tolist()), detector.predict(new.path.tolist())
    figures = (
        (ours.nearest == known.kind.to_numpy()).mean(),
        (ours.verdict == "known").mean(),
        (others.verdict != "known").mean(),
    )
    assert figures[0] > 0.9 and figures[1] > 0.88 and figures[2] > 0.25, figures
