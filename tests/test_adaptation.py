"""The search of `fit --effort standard`, the tuning of `thorough`, and the recipe keys that they choose."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from builders import faults_of, weights_of, write
from PIL import Image, ImageDraw
from stand_ins import tiny_backbones

import finegrain
from finegrain import Detector
from finegrain.data.decode import Framing, decode
from finegrain.data.labels import LabelOptions
from finegrain.data.read import read_labelled
from finegrain.detector.first_fit import choose
from finegrain.detector.fit import fit_data
from finegrain.detector.options import fit_options
from finegrain.detector.search import search
from finegrain.detector.search.budget import plan_tuning
from finegrain.detector.search.merit import Result, usual_unless_beaten
from finegrain.detector.search.probes import at_every_depth
from finegrain.detector.search.thorough import _Trial, random_fifth, unseen_fifth
from finegrain.detector.trials import TrialReader
from finegrain.models.backbones.build import build_backbone
from finegrain.models.features import cached_features, frozen_backbone, pixel_inputs
from finegrain.models.settings import ModelSettings
from finegrain.scores import SCORES
from finegrain.scores.fit_data import FitData
from finegrain.training import tune as tuning

pytestmark = pytest.mark.xdist_group("adaptation")
EVERY = ["class", "patches", "spread", "early_class", "early_patches"]
CLASSES, CPU = 8, torch.device("cpu")


def specimen(kind, rng):
    """Two bands, whose colours tell the kind, somewhere on a large white slide."""
    image, (left, top) = Image.new("RGB", (96, 96), "white"), rng.integers(4, 70, 2).tolist()
    for band, colour in enumerate(np.random.default_rng(kind).integers(40, 200, (2, 3))):
        fill = tuple(rng.normal(colour, 14).clip(0, 230).astype(int).tolist())
        ImageDraw.Draw(image).rectangle([left, top + 8 * band, left + rng.integers(8, 16), top + 8 * band + 7], fill)
    return image


def specimens(kinds, count, seed):
    rng, labels = np.random.default_rng(seed), [kind for kind in kinds for _ in range(count)]
    return [specimen(kind, rng) for kind in labels], labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adaptation")
    for tiny, name in zip(
        tiny_backbones(folder), ("google/siglip-base-patch16-224", "facebook/dinov2-small"), strict=True
    ):
        shutil.copytree(tiny, folder / name)  # transformers prefers a folder to the Hub.
    for number, (image, kind) in enumerate(zip(*specimens(range(CLASSES), 40, 0), strict=True)):
        (folder / f"photos/{kind}").mkdir(parents=True, exist_ok=True)
        image.save(folder / f"photos/{kind}/{number}.png")
    return folder


def backbone_of(name, **keys):
    return frozen_backbone(ModelSettings.model_validate({"backbone": name, "image_size": 32, "freeze": "all"} | keys))


def test_a_cut_network_gives_the_hidden_states_of_its_last_block(folder):
    images, cut = torch.rand(2, 3, 32, 32), backbone_of(f"hf:{folder}/dinov2", depth=3, readout=EVERY).members[0]
    whole = transformers.AutoModel.from_pretrained(folder / "dinov2")
    states = whole(cut.normalise(images), output_hidden_states=True).hidden_states
    tokens, early = whole.layernorm(states[3]), torch.layer_norm(states[2], [16])
    expected = [tokens[:, 0], tokens[:, 1:].mean(dim=1), tokens[:, 1:].std(dim=1, correction=0)]
    expected += [early[:, 0], early[:, 1:].mean(dim=1)]
    torch.testing.assert_close(cut(images), torch.cat(expected, dim=1))
    assert not [name for name in cut.state_dict() if ".3." in name]
    assert "has 4 blocks" in faults_of(backbone_of, f"hf:{folder}/dinov2", depth=5)
    assert "cannot be cut" in faults_of(backbone_of, "resnet_mini", depth=1)


@pytest.mark.parametrize("name", ["dinov2", "siglip", "vit_4m"])
def test_one_pass_gives_what_each_cut_network_gives(folder, name):
    name, images = name if name == "vit_4m" else f"hf:{folder}/{name}", torch.rand(2, 3, 32, 32)
    whole = backbone_of(name, readout=EVERY).members[0]
    at_every_depth(whole, images, [1])  # This must leave the network whole.
    found = at_every_depth(whole, images, [1, 3, None])
    expected = [backbone_of(name, readout=EVERY, depth=depth).members[0](images) for depth in (1, 3, None)]
    torch.testing.assert_close(found, torch.stack(expected, dim=1))


def test_views_make_the_features_the_same_for_a_turned_picture(folder):
    images = torch.rand(2, 3, 32, 32)
    for views, change in {"mirror": images.flip(3), "flips": images.flip(2), "turns": images.rot90(1, (2, 3))}.items():
        plain, averaged = (backbone_of(f"hf:{folder}/dinov2", views=count) for count in ("one", views))
        torch.testing.assert_close(averaged(images), averaged(change))
        assert not torch.allclose(plain(images), plain(change), atol=1e-3)


def test_trimming_and_padding_keep_the_subject_and_its_shape():
    image = Image.new("RGB", (200, 100), (250, 250, 240))
    image.paste("black", (20, 10, 40, 50))

    def extent(**framing):
        pixels = decode(image, (44, 44), framing=Framing(**framing))
        assert pixels[0, 0].tolist() == [250, 250, 240]
        return [int((pixels[:, :, 0] < 128).any(axis=axis).sum()) for axis in (1, 0)]

    assert (extent(), extent(pad=True)) == (pytest.approx([18, 4], abs=1), pytest.approx([9, 4], abs=1))
    assert (extent(trim=True), extent(trim=True, pad=True)) == (pytest.approx([40, 37], abs=1), [40, 20])
    assert decode(Image.new("L", (30_000, 2)), (16, 16), framing=Framing(True, True)).shape == (16, 16, 3)


@pytest.fixture
def small_sizes(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("finegrain.detector.search.candidates._SIZES", (16, 32))


def test_the_search_finds_what_suits_and_saves_it_as_a_recipe(folder, small_sizes, monkeypatch):
    judged, by_class = set(), search.by_class
    monkeypatch.setattr(search, "by_class", lambda trial, labels: judged.update(labels) or by_class(trial, labels))
    detector = finegrain.fit("photos", "standard", set={"model.image_size": 32})
    tried, model = detector.info.adaptation["tried"], detector.encoder.model
    assert (model.trim, model.image_size) == (True, (32, 32))
    assert {"framing", "views", "read-out", "shrinkage", "score"} <= {row["step"] for row in tried}
    assert (len(judged), detector.estimate["hidden_classes"]) == (CLASSES / 2, CLASSES / 2)
    assert "(chosen)" in (folder / "standard/card.html").read_text()
    fresh, labels = specimens(range(CLASSES), 30, 1)
    table = Detector.load("standard").predict(fresh)
    assert (table.nearest == list(map(str, labels))).mean() == pytest.approx(detector.estimate["accuracy"], abs=0.06)
    noise = np.random.default_rng(5).integers(256, size=(70, 90, 3), dtype=np.uint8)
    nothing = [Image.new("RGB", (50, 80), colour) for colour in ("black", "white", "grey")]
    assert set(detector.predict([*nothing, noise]).verdict) == {"foreign"}

    hierarchy = write(folder / "h.yaml", {"source": {"kind": "folder", "root": "photos"}, "levels": ["kind"]})
    run = finegrain.train("standard/recipe.yaml", "run", set={"hierarchy": hierarchy})
    assert not [name for name in weights_of(run) if ".net." in name and "normalise" not in name]
    assert Detector.load(finegrain.export(run, "exported")).encoder.model.in_words() == model.in_words()


def test_a_larger_backbone_sees_fewer_pictures_and_the_winner_sees_none_twice(folder, small_sizes, monkeypatch):
    monkeypatch.setattr(search, "_LATE", 0)
    monkeypatch.setattr(search, "_LARGER_SAMPLE", 64)
    monkeypatch.setenv("FINEGRAIN_CACHE", str(folder / "empty cache"))
    pictures = read_labelled("photos", LabelOptions())
    keys = ["model.image_size=32", "model.trim=true", "model.shape=pad", "model.views=mirror", "model.inference=fp32"]
    choice = choose(pictures, fit_options("standard", keys))
    larger = [row for row in choice.tried if row["step"] == "backbone, on 64 pictures"]
    assert (choice.pictures, len(larger)) == (40 * CLASSES, 3)
    assert sum(row["won"] for row in choice.tried) == 1

    sample, trunk = search.search_sample(pictures.labelled, 64)[0], frozen_backbone(choice.model)
    direct = torch.cat([trunk.frozen_part(b) for b in pixel_inputs(sample, choice.model).batches(CPU)])
    monkeypatch.delattr("finegrain.models.features.decoded_batches")
    kept = torch.cat(list(cached_features(trunk, sample).batches(CPU)))
    torch.testing.assert_close(kept, direct, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("pictures", "size", "depth"), [(200, 32, None), (1500, 16, 3), (50_000, 16, 3)])
def test_a_costly_winner_gets_a_light_copy_that_is_stored_with_it(folder, small_sizes, pictures, size, depth):
    candidates = fit_options("thorough", [f"model.backbone=hf:{folder}/dinov2", "model.inference=fp32"]).candidates
    winner = candidates.changed(candidates.base, image_size=32, views="mirror")
    candidates._costs.update({(winner.backbone, (side, side)): (cost, 4) for side, cost in ((16, 0.25), (32, 1))})
    plan = plan_tuning(candidates, search.Choice(winner, "flips", [], 0, []), pictures, {})
    assert (plan.model.image_size, plan.model.depth, plan.tuning.frozen_blocks) == ((size, size), depth, 0)
    assert plan.tuning.epochs >= 8

    small = frozen_backbone(plan.model.model_copy(update={"views": plan.views})).members[0]
    images, frozen = torch.rand(2, 3, 32, 32), frozen_backbone(winner)
    own = small(torch.nn.functional.interpolate(images, size, mode="area"))
    for other, expected in ((frozen, torch.cat([frozen(images), own], dim=1)), (None, own)):
        trunk = tuning.trunk_with(plan.member, plan.views, other)
        stored = ModelSettings.model_validate(trunk.settings.dump()), json.loads(json.dumps(trunk.architecture()))
        (loaded := build_backbone(*stored).eval()).load_state_dict(trunk.state_dict())
        for each in (trunk, loaded):
            torch.testing.assert_close(each(images), expected)
            assert each.parts == ((frozen.width, small.width) if other else ())


def test_the_learning_rate_falls_with_the_blocks_that_are_tuned_unless_it_is_given():
    member = backbone_of("vit_tiny_patch16_224", pretrained=False).members[0]

    def rate(tuned_blocks, **given):
        return tuning.Tuning(1, 12 - tuned_blocks, "one", given).settings(member, 1, 100).lr

    assert rate(2) == rate(4) == 1e-4
    assert 1e-5 <= rate(12) < rate(8) < 5e-5  # 1e-4 wrecked eight blocks of DINOv2-small.
    assert rate(12, lr=3e-3) == 3e-3


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 0.2), (0.05, 0.9, 1)])
def test_the_usual_score_gives_way_to_a_real_gain_and_seldom_to_noise(gain, least, most):
    rng, changes = np.random.default_rng(0), []
    for _ in range(60):
        figures = rng.uniform(0.6, 0.9, (8, 1)) + rng.normal(0, 0.02, (8, 4)) + [0, 0, 0, gain]
        results = [Result("score", "", place, 0, pd.DataFrame(figures[:, place])) for place in range(4)]
        changes.append(usual_unless_beaten(results).candidate > 0)
    assert least <= np.mean(changes) <= most


@pytest.mark.parametrize(("spread", "score"), [(0, "relative_discriminant"), (0.4, "angular_discriminant")])
def test_tuned_features_get_the_angular_score_where_their_length_is_noise(spread, score):
    rng, labels = np.random.default_rng(0), torch.arange(1600) % 32
    features = torch.tensor(rng.normal(size=(32, 48)))[labels] + torch.tensor(rng.normal(size=(1600, 48)))
    # Without such noise, the hidden classes are made to lie towards known ones, so that only their distance tells.
    features = torch.where((labels[:, None] < 8) & (not spread), 0.4 * features.roll(-8, 0), features)
    features = features * torch.tensor(rng.lognormal(0, spread, (1600, 1)))
    known = FitData.of(features, labels, [(f"{label:02}",) for label in range(32)])
    usual = _Trial.of(TrialReader(known, fit_options("thorough", ()).recipe.detector), labels < 8)
    assert usual.with_best_score(labels < 8).reader.settings.novel.name == score


def test_the_unseen_fifth_sets_a_steadier_threshold_than_a_random_one():
    cases, labels, errors = torch.arange(25).repeat_interleave(24), torch.arange(600) % 6, []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        noise = torch.tensor(rng.normal(size=(600, 5)) * rng.lognormal(0, 0.3, 25)[cases, None])
        features = torch.tensor(rng.normal(size=(6, 5)))[labels] * 9 + noise
        known = FitData.of(features, labels, [(str(label),) for label in range(6)], groups=cases)
        fifths, sizes = (unseen_fifth(known, SCORES.parse("mahalanobis")), random_fifth(known, seed)), noise.norm(dim=1)
        assert all(len(cases[fifth].unique()) == 5 and fifth.sum() == 120 for fifth in fifths)
        errors.append([float((sizes <= sizes[fifth].quantile(0.95)).double().mean()) - 0.95 for fifth in fifths])
    chosen, random = np.abs(errors).mean(axis=0)
    assert chosen < 0.015 and random > 2 * chosen


def test_tuning_never_sees_what_judges_it_and_goes_on_after_a_kill(folder, small_sizes, monkeypatch):
    stages, train = [], tuning.train_network

    def watched(job, *others):
        stages.append(job.train.table)
        if len(stages) == 2:
            raise KeyboardInterrupt
        return train(job, *others)

    monkeypatch.setattr(tuning, "train_network", watched)
    monkeypatch.setattr("finegrain.detector.search.budget._COPY_COST", 0)  # So that the copy has fewer views.
    keys = {"model.backbone": f"hf:{folder}/dinov2", "model.image_size": 16, "model.trim": True, "model.depth": 2}
    # With this read-out, the frozen network leaves much to gain.
    keys |= {"model.readout": ["spread"], "model.views": "mirror", "train.epochs": 9, "train.lr": 3e-3}
    with pytest.raises(KeyboardInterrupt):
        finegrain.fit("photos", "thorough", effort="thorough", set=keys)
    made = finegrain.fit("photos", "thorough", effort="thorough", set=keys)
    (first, _, second), detector = stages, Detector.load("thorough")
    assert "tuned backbone is kept" in detector.info.adaptation["tuning"]
    assert (first.lineage.nunique(), detector.estimate["hidden_classes"]) == (CLASSES - 2, 2)
    assert set(first.id) < set(second.id)
    objects = pd.Series(fit_data(detector.encoder, detector.examples, detector.info).folds.objects.numpy())
    is_learnt = detector.examples.labelled.table.id.isin(second.id).to_numpy()
    unseen = (~objects.isin(objects[is_learnt])).sum()  # A near copy of a learnt picture counts as learnt.
    assert detector.estimate["judged"] == unseen >= 60
    (copy,), model = detector.encoder.network.backbone.members, detector.encoder.model
    published = backbone_of(keys["model.backbone"], depth=2, readout=["spread"])
    images, pictures = torch.rand(2, 3, 16, 16), specimens(range(CLASSES), 1, 5)[0]
    assert (copy.settings.views, detector.embed(pictures)) == ("one", pytest.approx(made.embed(pictures), abs=1e-4))
    assert not torch.allclose(published.members[0](images), copy(images), atol=1e-2)
    assert model.in_words().startswith("tuned dinov2") and "in place of" in detector.info.adaptation["tuning"]
    assert "only inside its detector" in faults_of(frozen_backbone, model)

    changed = detector.add(*specimens([CLASSES], 20, 2)).edit(remove="0")
    for candidate in (detector, changed, changed.calibrate(*specimens(range(1, CLASSES), 20, 3))):
        assert 0.88 < (candidate.predict(specimens(range(1, CLASSES), 40, 4)[0]).verdict == "known").mean() < 1
